from rig.parse_once import bundled_files_are_parsed_once  # noqa: F401

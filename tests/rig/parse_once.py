"""Hundreds of commands run in one process here, and parsing the bundled files for each would take most of the time."""

import pytest

from gpuenv._catalog.database import Database, curated, measured

_ROOT = Database().root
_parsed = {}


def parsers():
    load_records, load_framework = measured.load_records, curated.load_framework

    def records(folder, name):
        if folder != _ROOT / "measured":
            return load_records(folder, name)
        if name not in _parsed:
            _parsed[name] = load_records(folder, name)
        return _parsed[name]

    def framework(file, lookup, extending=None):
        if extending:
            return load_framework(file, lookup, extending)
        if file not in _parsed or _parsed[file].base:  # a companion's rows follow its base, which a site may change
            _parsed[file] = load_framework(file, lookup)
        return _parsed[file]

    return [(measured, "load_records", records), (curated, "load_framework", framework)]


@pytest.fixture(autouse=True)
def bundled_files_are_parsed_once(monkeypatch):
    for patch in parsers():
        monkeypatch.setattr(*patch)

"""Rewrite matrices/released.json, by which `--as-of` plans, from the upload times that pip's index states.

python scripts/release_days.py
"""

from __future__ import annotations

import json
import re
from contextlib import closing
from pathlib import Path

from packaging.version import Version

from gpuenv._base.http import HttpClient
from gpuenv._base.index_config import pip_settings, user_indexes
from gpuenv._base.simple_index import list_files
from gpuenv._catalog.database import Database


def main() -> None:
    database, index, found = Database(), user_indexes()[0], {}
    with closing(HttpClient(pip_settings())) as client:
        for framework in map(database.framework, database.names):
            known = {Version(build.version) for build in framework.builds}
            days: dict[Version, str] = {}
            packages = {framework.name, *(build.package for build in framework.builds if build.source == "pypi")}
            for package in () if framework.library else packages:
                for link in list_files(client, index, package):
                    found_version = re.search(r"-(\d[\d.]*\d)(-|\.tar\.gz$)", link.filename)
                    if found_version and link.uploaded:
                        version = Version(found_version[1])
                        days[version] = min(days.get(version, "9"), link.uploaded[:10])
            if days:
                found[framework.name] = {str(version): days[version] for version in sorted(days) if version in known}
    rows = ",\n".join(f"{json.dumps(name)}: {json.dumps(days)}" for name, days in found.items())
    path = Path(__file__).parent.parent / "matrices" / "released.json"
    path.write_text(f'{{"schema": 1, "frameworks": {{\n{rows}\n}}}}\n', encoding="utf-8")


if __name__ == "__main__":
    main()

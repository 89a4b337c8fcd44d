"""Taking secrets out of the addresses that installers record in an environment.

From there they would go on into listings and packed environments.
"""

from __future__ import annotations

import base64
import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path

from gpuenv._base.atomic import replace_file
from gpuenv._base.conda_records import HISTORY, record_paths
from gpuenv._base.credentials import anonymous, variables_in, without_known_secrets
from gpuenv._base.prefix import site_packages
from gpuenv._core.lock import Package
from gpuenv._environment.inventory import distributions_in

# In quotes in a record; in the history, after a + or - and before the :: of a package.
_CONDA_ADDRESS = re.compile(r'(?<=["+-])https?://[^"\s]+?(?=::|["\s])')


def forget_conda_secrets(prefix: Path) -> None:
    """Strip the credentials from conda's records and history, in which mamba writes whole addresses."""
    for path in (*record_paths(prefix), prefix / HISTORY):
        text = _CONDA_ADDRESS.sub(lambda address: anonymous(address[0]), path.read_text(encoding="utf-8"))
        replace_file(path, without_known_secrets(text).encode())


def forget_wheel_secrets(prefix: Path, packages: Sequence[Package]) -> None:
    """Record the locked addresses, with their placeholders, where the installer has put the ones that it used."""
    addresses = {}
    for package in packages:
        if variables_in(package.url):
            addresses[package.name] = package.source.location.address if package.source else package.url
    if not addresses:
        return
    for site in site_packages(prefix):
        for installed in distributions_in(site):
            if installed.name in addresses and installed.info and installed.direct_url.url:
                _set_recorded_address(installed.info, addresses[installed.name])


def _set_recorded_address(info: Path, address: str) -> None:
    """Change the address in a dist-info's `direct_url.json`, and that file's row in its `RECORD`."""
    path = info / "direct_url.json"
    data = json.dumps({**json.loads(path.read_bytes()), "url": address}).encode()
    replace_file(path, data)
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    name = f"{info.name}/{path.name}"
    record = (info / "RECORD").read_text("utf-8")
    record = re.sub(rf"(?m)^{re.escape(name)},.*$", f"{name},sha256={digest},{len(data)}", record)
    replace_file(info / "RECORD", record.encode())

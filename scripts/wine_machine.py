"""A Windows machine for check_windows.py: wine, conda-forge's Windows Python and conda, and a stand-in driver."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gpuenv._base.uv import uv_command

ROOT = Path(__file__).resolve().parent.parent
PYTHON = "3.13"
TOOLS = ("wine", "wineserver", "x86_64-w64-mingw32-gcc", "micromamba")
# Rust programs, such as uv, take their random numbers from a library that wine 8 lacks.
_PRNG = """
char SystemFunction036(void *, unsigned long);
int ProcessPrng(void *data, unsigned long long size) { return SystemFunction036(data, size); }
"""
_GPU = ['-DGPUS={"Tesla T4", 7, 5, 15360, 0},', "-DINIT=0", '-DDRIVER="581.57"', "-DCUDA=13000", "-Dpause()=sleep(9)"]


def dos(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


def compile_dll(path: Path, source: str, *flags: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["x86_64-w64-mingw32-gcc", "-shared", "-o", str(path), "-xc", "-", *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return path


class Machine:
    """Made in `folder` on first use, and kept there."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.base = folder, folder / "base"
        self.python, self.site = self.base / "python.exe", self.base / "Lib" / "site-packages"
        self.system32 = folder / "wine" / "drive_c" / "windows" / "system32"
        self.env = {
            "HOME": str(folder),
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "WINEPREFIX": str(folder / "wine"),
            "WINEDEBUG": "-all",
            # Python's _wmi module calls what wine lacks, and Python does without it.
            "WINEDLLOVERRIDES": "_wmi.pyd,mscoree,mshtml,winedbg.exe,winemenubuilder.exe=;ucrtbase=n,b;nvcuda=n",
            "WINEPATH": f"{dos(self.base)};{dos(self.base / 'Library' / 'bin')}",
        }
        (folder / "wine").mkdir(exist_ok=True)
        # Started apart, so that wine's background programs hold no pipe of ours. They end after two idle minutes.
        for command in (["wineserver", "-p120"], ["wine", "winecfg", "-v", "win10"]):
            subprocess.run(command, env=self.env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        if not (folder / "ready").exists():
            self._make()
        self._install_gpuenv()

    def _make(self) -> None:
        shutil.rmtree(self.base, ignore_errors=True)
        where = ["--prefix", str(self.base), "--platform=win-64", "--override-channels", "--channel=conda-forge"]
        env = {**os.environ, "CONDA_OVERRIDE_WIN": "10", "CONDA_PKGS_DIRS": str(self.folder / "pkgs")}
        subprocess.run(["micromamba", "create", "-qy", *where, f"python={PYTHON}", "conda", "pip"], env=env, check=True)
        compile_dll(self.system32 / "bcryptprimitives.dll", _PRNG, "-ladvapi32")
        (self.folder / "ready").touch()

    def _install_gpuenv(self) -> None:
        """From a wheel of this checkout."""
        with tempfile.TemporaryDirectory() as folder:
            for name in ("solver", "matrices"):
                shutil.copytree(ROOT / name, Path(folder, name), ignore=shutil.ignore_patterns("*.egg-info"))
            for name in ("pyproject.toml", "README.md"):
                shutil.copy(ROOT / name, folder)
            build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir=dist"]
            subprocess.run(build, cwd=folder, check=True, capture_output=True)
            target = ["--python-platform=windows", f"--python-version={PYTHON}", f"--target={self.site}"]
            wheel = next(Path(folder, "dist").glob("*.whl"))
            install = uv_command("pip", "install", "-q", "--reinstall-package=conda-gpuenv", *target, wheel)
            subprocess.run(install, check=True)
        # wine 8 lacks this call, and shutil does without it.
        (self.site / "wine.pth").write_text("import _winapi; vars(_winapi).pop('CopyFile2', None)\n")
        shutil.copy(self.site / "bin" / "uv.exe", self.base / "Scripts")

    def driver(self, *names: str) -> None:
        """Leave just these of nvml and nvcuda, which report one T4."""
        source = (ROOT / "tests" / "rig" / "standin_driver.c").read_text()
        for name, flags in (("nvml", ["-DNVML"]), ("nvcuda", [])):
            (self.system32 / f"{name}.dll").unlink(missing_ok=True)
            if name in names:
                compile_dll(self.system32 / f"{name}.dll", source, *_GPU, *flags)

    def packages(self) -> Iterator[tuple[dict[str, Any], Path]]:
        """The record and the archive of each conda package of the base."""
        for path in self.folder.glob("pkgs/**/info/repodata_record.json"):
            record = json.loads(path.read_bytes())
            fields = {key: value for key, value in record.items() if key not in ("url", "channel")}
            yield fields, path.parent.parent.with_name(record["fn"])

    def run(
        self, *command: str | Path, env: Mapping[str, str] | None = None, cwd: Path | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        merged = {**self.env, **(env or {})}
        return subprocess.run(["wine", *command], env=merged, cwd=cwd, input=b"", capture_output=True, timeout=900)

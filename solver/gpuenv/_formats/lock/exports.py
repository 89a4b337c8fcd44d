"""A lock in the forms that other tools take. Pure."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpuenv._base.credentials import variables_in
from gpuenv._base.errors import InputError
from gpuenv._core.lock import Lock, Package, dependencies_first
from gpuenv._core.model import Finding
from gpuenv._core.runtime_requirements import TOOLKIT_FOLDER, RuntimeRequirements

HEADER = "# Exported by gpuenv"
_PREFIX, _TOOLKIT = "/opt/env", "/opt/env/cuda"
_ARCHITECTURES = {"linux-64": "amd64", "linux-aarch64": "arm64"}


@dataclass(frozen=True)
class Export:
    text: str
    findings: tuple[Finding, ...] = ()


def _export(lines: Sequence[str], *caveats: str) -> Export:
    findings = tuple(Finding("export-partial", "warning", text) for text in caveats if text)
    return Export("\n".join([*lines, ""]), findings)


def _secrets(packages: Sequence[Package]) -> list[str]:
    """Return the variables that stand for secrets in the packages' addresses."""
    return variables_in(" ".join(package.url for package in packages))


def _secrets_caveat(packages: Sequence[Package], how: str = "Set them where you install") -> str:
    variables = _secrets(packages)
    if not variables:
        return ""
    return f"Some addresses take a secret from these variables: {', '.join(variables)}. {how}."


def _shell_words(words: Sequence[str]) -> str:
    """Quote words for a shell, but let it fill in their placeholders."""
    return " ".join(re.sub(r"\$\{\w+\}", lambda found: f"""'"{found[0]}"'""", shlex.quote(word)) for word in words)


def _hashed(packages: Sequence[Package]) -> list[str]:
    return [f"{p.name} @ {p.url} --hash=sha256:{p.sha256}" for p in sorted(packages, key=lambda p: p.name)]


def _conda_lines(lock: Lock) -> list[str]:
    return ["@EXPLICIT", *(f"{p.url}#{p.sha256 or p.md5}" for p in dependencies_first(lock.of("conda")))]


def _build_arguments(package: Package) -> list[str]:
    """For pip install --no-deps."""
    assert package.source
    location = package.source.location
    digest = f"{'&' if '#' in package.url else '#'}sha256={package.sha256}" if package.sha256 else ""
    what = location.address if location.kind == "folder" else f"{package.name} @ {package.url}{digest}"
    return [*["--no-build-isolation"] * bool(package.source.against), *["-e"] * location.editable, what]


def _built_last(lock: Lock) -> list[Package]:
    """What a hashed list cannot hold: it has no hash, or its build needs the rest to be there."""
    found = (p for p in lock.packages if p.source and (p.source.against or not p.sha256))
    return sorted(found, key=lambda p: (bool(p.source and p.source.against), p.name))


def _unset(needs: Sequence[RuntimeRequirements]) -> str:
    is_needed = any(found.toolkit or found.modules for found in needs)
    return "The frameworks also need paths that only create --file and the Dockerfile set up." if is_needed else ""


def requirements(lock: Lock, needs: Sequence[RuntimeRequirements]) -> Export:
    if not lock.of("pip"):
        raise InputError("The lock has no PyPI packages.", "Export it as explicit, or lock with --venv.")
    last = _built_last(lock)
    lines = [f"{HEADER} for {lock.platform} and Python {lock.python}. Install it with:"]
    lines += ["#   pip install --no-deps --require-hashes -r THIS_FILE"]
    lines += [f"#   pip install --no-deps {_shell_words(_build_arguments(package))}" for package in last]
    lines += _hashed([package for package in lock.of("pip") if package not in last])
    # Python and pip alone come with any environment.
    has_conda = any(p.depends_on("python") and p.name not in ("pip", "setuptools", "wheel") for p in lock.of("conda"))
    return _export(
        lines,
        "The lock's conda packages must be there first: export them as explicit." if has_conda else "",
        f"Run the header's further commands for {', '.join(p.name for p in last)}." if last else "",
        _secrets_caveat(lock.of("pip")),
        _unset(needs),
    )


def explicit(lock: Lock, needs: Sequence[RuntimeRequirements]) -> Export:
    if lock.is_venv:
        raise InputError("The lock has no conda packages.", "Export it as requirements.")
    lines = [f"{HEADER}. Install it with: conda create --name NAME --file THIS_FILE", f"# platform: {lock.platform}"]
    wheels = len(lock.of("pip"))
    rest = f"This list cannot hold the lock's {wheels} PyPI packages: export those as requirements." if wheels else ""
    return _export([*lines, *_conda_lines(lock)], rest, _secrets_caveat(lock.of("conda")), _unset(needs))


def _run(*commands: str) -> str:
    """Write a RUN step. The secrets that it needs are mounted, so that they are no part of the image's history."""
    addresses = " ".join(re.findall(r"https?://\S+", " ".join(commands)))
    mounts = [f"--mount=type=secret,id={name},env={name} " for name in variables_in(addresses)]
    return "RUN " + "".join(mounts) + " \\\n && ".join(commands)


def _listing(lines: Sequence[str], path: str) -> str:
    return " \\\n    ".join(["printf '%s\\n'", *map(shlex.quote, lines), f"> {path}"])


def _cuda_steps(lock: Lock, needs: Sequence[RuntimeRequirements]) -> Iterator[str]:
    """What activation does in an environment that gpuenv makes."""
    site = f"{_PREFIX}/lib/python{lock.python}/site-packages"
    if any(found.toolkit for found in needs):
        wheels = f'for part in {site}/nvidia/*/*/; do [ ! -d "$part" ] || cp -rsf "${{part%/}}" {_TOOLKIT}/; done'
        conda = (
            f"ln -sf {_PREFIX}/lib/lib[cn][uv]* {_TOOLKIT}/lib/ && ln -sf {_PREFIX}/lib/*.bc {_TOOLKIT}/nvvm/libdevice/"
        )
        has_toolkit = any(package.key == ("conda", "cudatoolkit") for package in lock.packages)
        yield _run(f"mkdir -p {_TOOLKIT}/lib {_TOOLKIT}/nvvm/libdevice", *([conda] if has_toolkit else []), wheels)
        yield f"ENV LD_LIBRARY_PATH={_TOOLKIT}/lib"
        variables = {name: text.replace(TOOLKIT_FOLDER, _TOOLKIT) for n in needs for name, text in n.variables.items()}
        yield from (f'ENV {name}="{value}"' for name, value in variables.items())
    for name, real in {name: real for found in needs for name, real in found.modules.items()}.items():
        yield _run(_listing([f"from {real} import *", f"from {real} import __version__"], f"{site}/{name}.py"))


def dockerfile(lock: Lock, needs: Sequence[RuntimeRequirements]) -> Export:
    """Nothing is solved and no GPU is asked for while it builds."""
    if lock.platform not in _ARCHITECTURES:
        raise InputError(f"A Dockerfile takes a lock for Linux, and this is for {lock.platform}.")
    base = f"python:{lock.python}-slim" if lock.is_venv else "mambaorg/micromamba:latest"
    lines = [f"{HEADER}. It builds without a GPU. Run it with: docker run --gpus all IMAGE", f"ARG BASE={base}"]
    lines += [f"FROM --platform=linux/{_ARCHITECTURES[lock.platform]} ${{BASE}}", "USER root"]
    last, sources = _built_last(lock), [package.source for package in lock.packages if package.source]
    tools = ["git"] * any(s.location.kind == "git" for s in sources) + ["build-essential"] * bool(sources)
    if tools:
        install = f"apt-get install --yes --no-install-recommends {' '.join(tools)}"
        lines.append(_run("apt-get update", install, "rm -rf /var/lib/apt/lists/*"))
    if lock.is_venv:
        lines.append(_run(f"python -m venv {_PREFIX}"))
    else:
        create = f"micromamba create --yes --prefix {_PREFIX} --file /tmp/explicit.txt"
        lines.append(_run(_listing(_conda_lines(lock), "/tmp/explicit.txt"), create, "micromamba clean --all --yes"))
        # The packages' own scripts tell their frameworks where CUDA is.
        scripts = f'for s in {_PREFIX}/etc/conda/activate.d/*.sh; do [ ! -f "$s" ] || . "$s"; done; exec "$@"'
        lines.append(f"ENTRYPOINT {json.dumps(['/bin/bash', '-c', scripts, 'activate'])}")
    lines.append(f"ENV PATH={_PREFIX}/bin:$PATH {'VIRTUAL_ENV' if lock.is_venv else 'CONDA_PREFIX'}={_PREFIX}")
    pip = "python -m pip install --no-cache-dir --no-deps"
    if listed := _hashed([package for package in lock.of("pip") if package not in last]):
        lines.append(
            _run(_listing(listed, "/tmp/requirements.txt"), f"{pip} --require-hashes -r /tmp/requirements.txt")
        )
    lines += _cuda_steps(lock, needs)
    folders = [source.location.address for source in sources if source.location.kind == "folder"]
    lines += (
        ["WORKDIR /project", "# List environments, such as .venv*, in .dockerignore.", "COPY . ."] if folders else []
    )
    lines += (_run(f"{pip} {_shell_words(_build_arguments(package))}") for package in last)
    lines += ["ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility", 'CMD ["python"]']
    outside = [folder for folder in folders if not f"{folder}/".startswith("./")]
    outside += [package.name for package in lock.packages if package.url.startswith(("file:", "git+file:"))]
    has_tools = lock.request and (lock.request.build_tools or lock.request.from_source)
    return _export(
        lines,
        f"The build cannot reach what lies outside the lock's folder: {', '.join(outside)}." if outside else "",
        _secrets_caveat(lock.packages, "Give each with --secret id=NAME. The installers record them in the image"),
        "The variables of the build tools are not set: gpuenv toolchain prints them." if has_tools else "",
    )

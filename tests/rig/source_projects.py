"""Tiny projects with a build backend of their own, so that building them needs nothing from an index."""

import subprocess

_BACKEND = """
import os, zipfile
{imports}
STEM, REQUIRES = "{name}-{version}", {requires!r}
METADATA = "Metadata-Version: 2.1\\nName: {name}\\nVersion: {version}\\n"
METADATA += "".join(f"Requires-Dist: {{line}}\\n" for line in REQUIRES)

def _wheel(folder, files):
    files[f"{{STEM}}.dist-info/METADATA"] = METADATA
    files[f"{{STEM}}.dist-info/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files[f"{{STEM}}.dist-info/RECORD"] = "".join(f"{{path}},,\\n" for path in [*files, f"{{STEM}}.dist-info/RECORD"])
    with zipfile.ZipFile(os.path.join(folder, f"{{STEM}}-py3-none-any.whl"), "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
    return f"{{STEM}}-py3-none-any.whl"

def build_wheel(folder, *_, **__):
    against = f"AGAINST = {{torch.__version__!r}}\\n" if "torch" in globals() else ""
    return _wheel(folder, {{"{name}.py": open("{name}.py").read() + against}})

def build_editable(folder, *_, **__):
    return _wheel(folder, {{"{name}.pth": os.getcwd()}})
"""


def project(name, version, requires=(), build=(), stated="pyproject", code=""):
    """`stated` is where the requirements can be read: pyproject, egg-info, or nowhere but by running the backend."""
    imports = "\n".join(f"import {module}" for module in build)
    system = f'[build-system]\nrequires = {list(build)!r}\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    table = f'[project]\nname = "{name}"\nversion = "{version}"\ndependencies = {list(requires)!r}\n'
    files = {
        "backend.py": _BACKEND.format(name=name, version=version, requires=list(requires), imports=imports),
        "pyproject.toml": system + table * (stated == "pyproject"),
        f"{name}.py": f"VERSION = {version!r}\n{code}",
    }
    if stated == "egg-info":
        files["PKG-INFO"] = files[f"{name}.egg-info/PKG-INFO"] = (
            f"Metadata-Version: 1.1\nName: {name}\nVersion: {version}\n"
        )
        files[f"{name}.egg-info/requires.txt"] = "\n".join([*requires, "", "[never]", "nothing-such"])
    return files


def write(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)


def commit(folder, files):
    write(folder, files)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init", "-q", "-b", "main"], ["add", "."], ["commit", "-q", "-m", "change"]):
        subprocess.run([*git, *words], check=True)
    return subprocess.run([*git, "rev-parse", "HEAD"], check=True, capture_output=True, text=True).stdout.strip()

"""A real venv with stand-in frameworks and really compiled libraries, for calling `verify` directly."""

import subprocess
import venv
from pathlib import Path

from gpuenv._core.lock import Lock
from gpuenv._core.model import Capability, Gpu, Host
from gpuenv._core.request import FrameworkSpec, Request
from gpuenv._environment.verify.assess import verify
from rig.world import torch_code

T4 = Gpu("Tesla T4", Capability(7, 5))
GPU, NO_GPU = Host("linux-64", gpus=(T4,)), Host("linux-64")
FRAMEWORKS = ("onnxruntime", "tensorrt", "torch", "torchvision")


def lock_for(*frameworks, cpu=False, pip=()):
    request = Request(tuple(map(FrameworkSpec, frameworks)), cpu=cpu, pip=pip)
    return Lock("linux-64", "3.13", (), request=request, hosts=(GPU,))


def codes(proof):
    return [(finding.code, finding.severity) for finding in proof.findings]


def compile_library(path, needs=(), runpath=None, old_style=False, source="int nothing;"):
    path.parent.mkdir(parents=True, exist_ok=True)
    flags = [f"-Wl,-soname,{path.name},--no-as-needed,--{'disable' if old_style else 'enable'}-new-dtags", *needs]
    flags += [f"-Wl,-rpath,{runpath}"] if runpath else []
    subprocess.run(["cc", "-shared", "-fPIC", "-o", path, *flags, "-xc", "-"], input=source, text=True, check=True)
    return path


class Environment:
    def __init__(self, prefix):
        venv.create(prefix, symlinks=True)
        self.prefix, self.site = prefix, next(prefix.glob("lib/*/site-packages"))

    def write(self, name, text):
        (self.site / name).parent.mkdir(parents=True, exist_ok=True)
        (self.site / name).write_text(text)

    def torch(self, cuda="12.6"):
        self.write("torch/__init__.py", torch_code("90.1.0", cuda))

    def standin(self, name):
        self.write(f"{name}/__init__.py", Path(__file__).with_name(f"standin_{name}.py").read_text())
        self.write("numpy.py", "def array(values, kind): return values")

    def install(self, name, files, requires=()):
        """Add a distribution. A file whose text is None is listed, and left for the caller to write."""
        for path, text in files.items():
            if text is not None:
                self.write(path, text)
        info = f"{name.replace('-', '_')}-1.0.dist-info"
        lines = [f"Name: {name}", "Version: 1.0", *(f"Requires-Dist: {other}" for other in requires)]
        self.write(f"{info}/METADATA", "\n".join(lines))
        self.write(f"{info}/RECORD", "".join(f"{path},,\n" for path in files))

    def verify(self, host, lock=None, gpu_packages=()):
        return verify(self.prefix, host, FRAMEWORKS, lock, lambda text: None, gpu_packages=gpu_packages)

"""Tiny environments and machines on disk, laid out as the real packages lay them out."""

import json
from pathlib import Path

from gpuenv._catalog.database import Database
from rig.gpu_binaries import elf, fat_binary

DATABASE = Database()

CUDNN_PARTS = ("graph", "ops", "cnn", "adv", "heuristic", "engines_precompiled", "engines_runtime_compiled")
CUDA_12 = {
    "cuda_runtime": ["libcudart.so.12"],
    "cublas": ["libcublas.so.12", "libcublasLt.so.12"],
    "cufft": ["libcufft.so.11"],
    "cusolver": ["libcusolver.so.11"],
    "cusparse": ["libcusparse.so.12"],
}
TORCH_PATH = ":".join([*(f"$ORIGIN/../../nvidia/{name}/lib" for name in (*CUDA_12, "cudnn", "nccl")), "$ORIGIN"])
ORT_NEEDS = ["libcublas.so.12", "libcudart.so.12", "libcudnn.so.9"]


def write(folder, files):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        path.chmod(0o755)
    return Path(folder)


def cudnn_files(folder="nvidia/cudnn/lib", padding=0):
    names = ["libcudnn.so.9", *(f"libcudnn_{part}.so.9" for part in CUDNN_PARTS)]
    return {f"{folder}/{name}": elf([bytes(padding)], soname=name, runpath="$ORIGIN") for name in names}


class Env:
    def __init__(self, prefix, kind="venv"):
        self.prefix, self.site = prefix, prefix / "lib/python3.12/site-packages"
        self.site.mkdir(parents=True)
        write(prefix, {"bin/python": elf(rpath="$ORIGIN/../lib" if kind == "conda" else None)})
        if kind == "conda":
            self.conda("python", "3.12.4", "h0_0", {})
        else:
            write(prefix, {"pyvenv.cfg": "home = /nowhere/bin\nversion = 3.12.4\n"})
        if kind != "uv":
            self.wheel("pip", "25.0", {})

    def wheel(self, name, version, files, requires=(), site=None):
        info = f"{name.replace('-', '_')}-{version}.dist-info"
        metadata = f"Name: {name}\nVersion: {version}\n" + "".join(f"Requires-Dist: {line}\n" for line in requires)
        record = "".join(f"{path},,{len(content)}\n" for path, content in files.items())
        write(site or self.site, {**files, f"{info}/METADATA": metadata, f"{info}/RECORD": record})
        return self

    def conda(self, name, version, build, files):
        paths = [{"_path": path, "size_in_bytes": len(content)} for path, content in files.items()]
        record = {"name": name, "version": version, "build": build, "channel": "conda-forge", "files": list(files)}
        record = json.dumps({**record, "paths_data": {"paths": paths}})
        write(self.prefix, {**files, f"conda-meta/{name}-{version}-{build}.json": record})
        return self

    def cuda(self, cudnn="9.5.1.17", without=()):
        for folder, names in CUDA_12.items():
            files = {f"nvidia/{folder}/lib/{name}": elf(soname=name, defines=["cublasCreate"]) for name in names}
            if folder not in without:
                self.wheel(f"nvidia-{folder.replace('_', '-')}-cu12", "12.8.1", files)
        return self.wheel("nvidia-cudnn-cu12", cudnn, cudnn_files()) if cudnn else self

    def torch(self, version="2.7.1", cuda="12.6", targets="50 60 70 75 80 86 90", uses=(), site=None):
        needed = ["libcudart.so.12", "libcublas.so.12", "libcudnn.so.9"]
        gpu = elf([fat_binary(targets)] * 3, needed, rpath=TORCH_PATH, uses=uses)
        files = {
            "torch/__init__.py": "",
            "torch/version.py": f"cuda = {cuda!r}\n",
            "torch/_C.cpython-312-x86_64-linux-gnu.so": elf(needed=["libc10.so"], rpath="$ORIGIN/lib"),
            "torch/lib/libc10.so": elf(soname="libc10.so", defines=["_ZN3c104NewsEv"]),
            **({"torch/lib/libtorch_cuda.so": gpu} if cuda else {}),
        }
        return self.wheel("torch", version, files, ["nvidia-cublas-cu12==12.6.4.1"] if cuda else [], site)

    def onnxruntime(self, version="1.26.0", gpu=True, needs=ORT_NEEDS, init=""):
        files = {
            "onnxruntime/__init__.py": init,
            "onnxruntime/capi/onnxruntime_pybind11_state.so": elf([bytes(8 * gpu)]),
            **({"onnxruntime/capi/libonnxruntime_providers_cuda.so": elf(needed=needs)} if gpu else {}),
        }
        return self.wheel("onnxruntime-gpu" if gpu else "onnxruntime", version, files)

    def tensorflow(self):
        path = ":".join(f"$ORIGIN/../nvidia/{name}/lib" for name in (*CUDA_12, "cudnn"))
        files = {"tensorflow/__init__.py": "", "tensorflow/libtensorflow_framework.so.2": elf(runpath=path)}
        return self.wheel("tensorflow", "2.19.1", files)


def text_of(finding):
    effects = (effect.message for effect in finding.consequences)
    return "\n".join([finding.message, *finding.evidence, *effects, finding.fix or ""])


def graver(findings):
    return [(finding.code, finding.severity) for finding in findings if finding.severity != "info"]

"""The calls into NVIDIA's driver. This file runs as a script in a child process and imports nothing of gpuenv.

Its argument is a JSON request. Each fact is printed as soon as it is known, so that a crash loses only the rest.
"""

from __future__ import annotations

import ctypes
import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

MARK = "gpuenv-probe "  # the libraries print too
_CAPABILITY_ATTRIBUTES = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR in cuda.h


def _say(**facts: object) -> None:
    print(f"\n{MARK}{json.dumps(facts)}", flush=True)


def _load(candidates: list[str]) -> tuple[ctypes.CDLL, str] | None:
    """The first library that loads, and the file behind it, whose name on Linux holds the driver's version."""
    for candidate in candidates:
        try:
            library = ctypes.CDLL(candidate)
        except OSError:
            continue
        stem = "/" + os.path.basename(candidate).removesuffix(".1")
        with suppress(OSError), open("/proc/self/maps", errors="replace") as maps:
            return library, next((line[line.index("/") :].strip() for line in maps if stem in line), candidate)
        return library, candidate
    return None


def _cuda_version(library: ctypes.CDLL) -> int | None:
    version = ctypes.c_int()
    with suppress(AttributeError):
        if library.cuDriverGetVersion(ctypes.byref(version)) == 0:
            return version.value
    return None


def _nvml(request: dict[str, Any]) -> None:
    if not (loaded := _load(request["nvml"])):
        return
    sys.path.append(request["bindings"])
    import pynvml

    pynvml.nvmlLib = loaded[0]  # pynvml's own search lacks WSL2's folder
    _say(library=loaded[1])

    def ask(call: Callable[..., Any], *arguments: object) -> Any:
        """Old drivers lack some calls, and some devices refuse others. Under WSL2, driver 555 garbles the name."""
        with suppress(pynvml.NVMLError, UnicodeDecodeError):
            return call(*arguments)
        return None

    try:
        pynvml.nvmlInit()
        _say(driver=ask(pynvml.nvmlSystemGetDriverVersion), cuda=ask(pynvml.nvmlSystemGetCudaDriverVersion))
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        _say(error=error.value)
        return
    for index in range(count):
        try:
            device = pynvml.nvmlDeviceGetHandleByIndex(index)
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_NO_PERMISSION:  # a GPU that belongs to another job
                _say(error=error.value)
            continue
        name, memory = ask(pynvml.nvmlDeviceGetName, device), ask(pynvml.nvmlDeviceGetMemoryInfo, device)
        _say(gpu=[name, ask(pynvml.nvmlDeviceGetCudaComputeCapability, device), memory and memory.total])
        if (mode := ask(pynvml.nvmlDeviceGetMigMode, device)) and mode[0]:
            places = range(ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, device) or 0)
            _say(slices=sum(ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, device, i) is not None for i in places))
    # Frameworks load libcuda, not NVML. Its version costs no cuInit and shows whether it is the same driver's.
    if loaded := _load(request["cuda"]):
        _say(libcuda=_cuda_version(loaded[0]))


def _cuda(request: dict[str, Any]) -> None:
    if not (loaded := _load(request["cuda"])):
        return
    library = loaded[0]
    _say(library=loaded[1], cuda=_cuda_version(library))

    def ask(function: str, kind: Any, *arguments: object) -> Any:
        result = kind()
        call = getattr(library, function, None)
        return result.value if call and call(ctypes.byref(result), *arguments) == 0 else None

    if error := library.cuInit(0):
        _say(error=error)
        return
    for index in range(ask("cuDeviceGetCount", ctypes.c_int) or 0):
        if (device := ask("cuDeviceGet", ctypes.c_int, index)) is None:
            continue
        name = ask("cuDeviceGetName", ctypes.c_char * 256, 256, device)
        capability = [ask("cuDeviceGetAttribute", ctypes.c_int, number, device) for number in _CAPABILITY_ATTRIBUTES]
        memory = ask("cuDeviceTotalMem_v2", ctypes.c_size_t, device)
        _say(gpu=[name and name.decode(errors="replace"), None if None in capability else capability, memory])


def _kernel(request: dict[str, Any]) -> None:
    """The kernel module fills these files by asking the GPU, so reading them can hang like any other call."""
    for path in request["files"]:
        with suppress(OSError), open(path, errors="replace") as file:
            fields = {key: value.strip() for key, _, value in (line.partition(":") for line in file)}
            model = fields.get("Model")
            _say(gpu=[None if model == "Unknown" else model, None, None])


def _main() -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    request = json.loads(sys.argv[1])
    # Bindings or a library that lack what we need are no fault of the driver's: the next probe takes over.
    with suppress(ImportError, AttributeError):
        {"nvml": _nvml, "cuda": _cuda, "kernel": _kernel}[request["probe"]](request)
    os._exit(0)  # skip the libraries' exit handlers, which are slow


if __name__ == "__main__":
    _main()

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


def _report(**facts: object) -> None:
    """Print facts for the parent, on a line of their own."""
    print(f"\n{MARK}{json.dumps(facts)}", flush=True)


def _load(candidates: list[str]) -> tuple[ctypes.CDLL, str] | None:
    """Return the first library that loads, and the file behind it, whose name on Linux holds the driver's version."""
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
    """Return the CUDA version of a driver library, such as 12040. The call needs no cuInit."""
    version = ctypes.c_int()
    with suppress(AttributeError):
        if library.cuDriverGetVersion(ctypes.byref(version)) == 0:
            return version.value
    return None


def _probe_nvml(request: dict[str, Any]) -> None:
    """Report the driver and each GPU as NVML sees them."""
    loaded = _load(request["nvml"])
    if not loaded:
        return
    library, path = loaded
    sys.path.append(request["bindings"])
    import pynvml  # it can be found only now

    pynvml.nvmlLib = library  # pynvml's own search lacks WSL2's folder
    _report(library=path)

    def ask(call: Callable[..., Any], *arguments: object) -> Any:
        """Return the answer to a call, or None.

        Old drivers lack some calls, and some devices refuse others. Under WSL2, driver 555 garbles the name.
        """
        with suppress(pynvml.NVMLError, UnicodeDecodeError):
            return call(*arguments)
        return None

    try:
        pynvml.nvmlInit()
        _report(driver=ask(pynvml.nvmlSystemGetDriverVersion), cuda=ask(pynvml.nvmlSystemGetCudaDriverVersion))
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        _report(error=error.value)
        return
    for index in range(count):
        try:
            device = pynvml.nvmlDeviceGetHandleByIndex(index)
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_NO_PERMISSION:  # a GPU that belongs to another job
                _report(error=error.value)
            continue
        name = ask(pynvml.nvmlDeviceGetName, device)
        memory = ask(pynvml.nvmlDeviceGetMemoryInfo, device)
        capability = ask(pynvml.nvmlDeviceGetCudaComputeCapability, device)
        _report(gpu=[name, capability, memory.total if memory else None])
        mig_modes = ask(pynvml.nvmlDeviceGetMigMode, device)  # the current one, and the pending one
        if mig_modes and mig_modes[0]:
            slots = range(ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, device) or 0)
            instances = [ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, device, slot) for slot in slots]
            _report(slices=sum(instance is not None for instance in instances))
    # Frameworks load libcuda, not NVML. Its version costs no cuInit and shows whether it is the same driver's.
    if loaded := _load(request["cuda"]):
        _report(libcuda=_cuda_version(loaded[0]))


def _probe_cuda(request: dict[str, Any]) -> None:
    """Report each GPU as the CUDA driver API sees it."""
    loaded = _load(request["cuda"])
    if not loaded:
        return
    library, path = loaded
    _report(library=path, cuda=_cuda_version(library))

    def ask(function: str, kind: Any, *arguments: object) -> Any:
        """Call a function whose first argument receives a value of type `kind`; return that, or None."""
        result = kind()
        call = getattr(library, function, None)
        return result.value if call and call(ctypes.byref(result), *arguments) == 0 else None

    if error := library.cuInit(0):
        _report(error=error)
        return
    for index in range(ask("cuDeviceGetCount", ctypes.c_int) or 0):
        if (device := ask("cuDeviceGet", ctypes.c_int, index)) is None:
            continue
        name = ask("cuDeviceGetName", ctypes.c_char * 256, 256, device)
        capability = [ask("cuDeviceGetAttribute", ctypes.c_int, number, device) for number in _CAPABILITY_ATTRIBUTES]
        memory = ask("cuDeviceTotalMem_v2", ctypes.c_size_t, device)
        text = name.decode(errors="replace") if name else None
        _report(gpu=[text, None if None in capability else capability, memory])


def _probe_kernel(request: dict[str, Any]) -> None:
    """Report the GPUs' names in the kernel module's files. It fills them by asking the GPU, so this can hang too."""
    for path in request["files"]:
        with suppress(OSError), open(path, errors="replace") as file:
            fields = {key: value.strip() for key, _, value in (line.partition(":") for line in file)}
            model = fields.get("Model")
            _report(gpu=[None if model == "Unknown" else model, None, None])


def _main() -> None:
    """Run the requested probe, with core dumps turned off."""
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    request = json.loads(sys.argv[1])
    # Bindings or a library that lack what we need are no fault of the driver's: the next probe takes over.
    with suppress(ImportError, AttributeError):
        {"nvml": _probe_nvml, "cuda": _probe_cuda, "kernel": _probe_kernel}[request["probe"]](request)
    os._exit(0)  # skip the libraries' exit handlers, which are slow


if __name__ == "__main__":
    _main()

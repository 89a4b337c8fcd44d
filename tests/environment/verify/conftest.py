import pytest

from environment.verify.verify_rig import Environment, compile_library

# One T4, whose memory is the host's.
_DRIVER = """
#include <stdlib.h>
#include <string.h>
int cuInit(int flags) { return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, "Tesla T4"); return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) { *value = which == 75 ? 7 : 5; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return 0; }
int cuCtxSetCurrent(void *context) { return 0; }
int cuCtxSynchronize(void) { return 0; }
int cuMemAlloc_v2(void **address, size_t size) { *address = malloc(size); return 0; }
int cuMemFree_v2(void *address) { free(address); return 0; }
int cuMemcpyHtoD_v2(void *to, void *from, size_t size) { memcpy(to, from, size); return 0; }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) { memcpy(to, from, size); return 0; }
"""


@pytest.fixture
def env(tmp_path, monkeypatch):
    monkeypatch.setenv("TINY_GPUS", "ok")
    for name in ("CUDA_VISIBLE_DEVICES", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)
    return Environment(tmp_path / "env")


@pytest.fixture
def driver(tmp_path, monkeypatch):
    folder = compile_library(tmp_path / "driver" / "libcuda.so.1", source=_DRIVER).parent
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder), prepend=":")

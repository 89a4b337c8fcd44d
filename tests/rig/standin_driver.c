/* Stand-ins for libnvidia-ml.so.1 (with -DNVML) and libcuda.so.1. host_rig.py sets the macros. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct gpu { const char *name; int major, minor; unsigned long long mib; int error; };
static struct gpu gpus[] = {GPUS {0}};
#define COUNT (sizeof gpus / sizeof *gpus - 1)

static int hang(void) { for (;;) pause(); }
static int crash(void) { return raise(SIGSEGV); }
static int warn_stub(void) { puts("libnvidia-ml.so in GDK package is a stub library"); fflush(stdout); return 9; }

#ifdef NVML

int nvmlInitWithFlags(unsigned flags) { return INIT; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { strncpy(text, DRIVER, size); return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = COUNT; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct gpu **gpu) { *gpu = gpus + index; return (*gpu)->error; }
int nvmlDeviceGetName(struct gpu *gpu, char *text, unsigned size) { strncpy(text, gpu->name, size); return 0; }
int nvmlDeviceGetMemoryInfo(struct gpu *gpu, unsigned long long *total) {
    *total = gpu->mib << 20;
    return gpu->mib ? 0 : 3;
}
#ifdef SLICES
int nvmlDeviceGetMigMode(struct gpu *gpu, unsigned *now, unsigned *pending) { *now = *pending = 1; return 0; }
int nvmlDeviceGetMaxMigDeviceCount(struct gpu *gpu, unsigned *count) { *count = 7; return 0; }
int nvmlDeviceGetMigDeviceHandleByIndex(struct gpu *gpu, unsigned index, struct gpu **slice) {
    *slice = gpu;
    return index < SLICES ? 0 : 6;
}
#endif
#ifndef OLD
int nvmlSystemGetCudaDriverVersion(int *version) { *version = CUDA; return 0; }
int nvmlDeviceGetCudaComputeCapability(struct gpu *gpu, int *major, int *minor) {
    *major = gpu->major;
    *minor = gpu->minor;
    return 0;
}
#endif

#else

int cuInit(unsigned flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    int error = INIT;
    return error ? error : (COUNT == 0 || (visible && !*visible)) ? 100 : 0;
}
int cuDriverGetVersion(int *version) { *version = CUDA; return CUDA ? 0 : 34; }
int cuDeviceGetCount(int *count) { *count = COUNT; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *text, int size, int device) { strncpy(text, gpus[device].name, size); return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    *value = attribute == 75 ? gpus[device].major : gpus[device].minor;
    return attribute != 75 && attribute != 76;
}
#ifndef OLD
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = gpus[device].mib << 20; return 0; }
#endif

#endif

/* Device memory for test programs, from a real driver or a stand-in. -DHIP chooses HIP, and otherwise it is CUDA's driver
 * API. The driver is loaded by `gpu_start`, as a program may do after MPI_Init. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum memory { DEVICE, POOL, VIRTUAL, MANAGED, PINNED, HOST, MEMORIES };

static void *gpu_library;
static int gpu_count;

#define GPU_NAME(function) #function
#define GPU_FUNCTION(function) ((__typeof__(function) *)dlsym(gpu_library, GPU_NAME(function)))
#define GPU(function, ...) \
    do { \
        int code_ = GPU_FUNCTION(function)(__VA_ARGS__); \
        if (code_) fprintf(stderr, "%s:%d: %s gave %d\n", __FILE__, __LINE__, #function, code_), exit(1); \
    } while (0)

#ifdef HIP
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>

static inline void gpu_load(void) { gpu_library = dlopen("libamdhip64.so", RTLD_NOW); }
static inline void gpu_init(void) { GPU(hipGetDeviceCount, &gpu_count); }
static inline void gpu_use(int device) { GPU(hipSetDevice, device % gpu_count); }
static inline int gpu_current(void) { int device; GPU(hipGetDevice, &device); return device; }
static inline void gpu_copy(void *to, const void *from, size_t size) {
    GPU(hipMemcpy, to, from, size, hipMemcpyDefault);
    GPU(hipDeviceSynchronize);
}

/* HIP 5 has no virtual-memory API, so a pool stands for it. */
static inline void *gpu_allocate(enum memory kind, size_t size) {
    void *address = kind == HOST ? malloc(size) : 0;
    if (kind == DEVICE) GPU(hipMalloc, &address, size);
    if (kind == POOL || kind == VIRTUAL) GPU(hipMallocAsync, &address, size, 0);
    if (kind == MANAGED) GPU(hipMallocManaged, &address, size, hipMemAttachGlobal);
    if (kind == PINNED) GPU(hipHostMalloc, &address, size, 0);
    GPU(hipDeviceSynchronize);
    return address;
}

static inline void gpu_free(enum memory kind, void *address, size_t size) {
    if (kind == HOST) free(address);
    else if (kind == PINNED) GPU(hipHostFree, address);
    else GPU(hipFree, address);
}
#else
#include <cuda.h>

static inline void gpu_load(void) { gpu_library = dlopen("libcuda.so.1", RTLD_NOW); }
static inline void gpu_init(void) { GPU(cuInit, 0); GPU(cuDeviceGetCount, &gpu_count); }
static inline void gpu_use(int device) {
    CUcontext context;
    GPU(cuDevicePrimaryCtxRetain, &context, device % gpu_count);
    GPU(cuCtxSetCurrent, context);
}
/* -1 if the thread has no context. */
static inline int gpu_current(void) { CUdevice device; return GPU_FUNCTION(cuCtxGetDevice)(&device) ? -1 : device; }
static inline void gpu_copy(void *to, const void *from, size_t size) {
    GPU(cuMemcpy, (CUdeviceptr)to, (CUdeviceptr)from, size);
    GPU(cuCtxSynchronize);
}

static inline CUmemAllocationProp gpu_properties(size_t *size) {
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu_current()}};
    size_t unit;
    GPU(cuMemGetAllocationGranularity, &unit, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    *size = (*size + unit - 1) / unit * unit;
    return properties;
}

static inline void *gpu_allocate(enum memory kind, size_t size) {
    CUdeviceptr address = kind == HOST ? (CUdeviceptr)malloc(size) : 0;
    if (kind == DEVICE) GPU(cuMemAlloc, &address, size);
    if (kind == POOL) GPU(cuMemAllocAsync, &address, size, 0);
    if (kind == MANAGED) GPU(cuMemAllocManaged, &address, size, CU_MEM_ATTACH_GLOBAL);
    if (kind == PINNED) GPU(cuMemAllocHost, (void **)&address, size);
    if (kind == VIRTUAL) {
        CUmemAllocationProp properties = gpu_properties(&size);
        CUmemGenericAllocationHandle memory;
        GPU(cuMemCreate, &memory, size, &properties, 0);
        GPU(cuMemAddressReserve, &address, size, 0, 0, 0);
        GPU(cuMemMap, address, size, 0, memory, 0);
        GPU(cuMemRelease, memory);
        GPU(cuMemSetAccess, address, size, &(CUmemAccessDesc){properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1);
    }
    GPU(cuCtxSynchronize);
    return (void *)address;
}

static inline void gpu_free(enum memory kind, void *address, size_t size) {
    if (kind == HOST) free(address);
    else if (kind == PINNED) GPU(cuMemFreeHost, address);
    else if (kind != VIRTUAL) GPU(cuMemFree, (CUdeviceptr)address);
    else {
        gpu_properties(&size);
        GPU(cuMemUnmap, (CUdeviceptr)address, size);
        GPU(cuMemAddressFree, (CUdeviceptr)address, size);
    }
}
#endif

static inline void gpu_start(int device) {
    gpu_load();
    if (!gpu_library) fprintf(stderr, "%s\n", dlerror()), exit(1);
    gpu_init(), gpu_use(device);
}

/* How often something has happened in a stand-in driver (see stand_in/model.h), or -1 in a real one. */
static inline long gpu_counted(const char *what) {
    long (*count)(const char *) = (long (*)(const char *))dlsym(gpu_library, "stand_in_count");
    return count ? count(what) : -1;
}

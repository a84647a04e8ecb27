/* A stand-in for libcuda.so.1, compiled against the real cuda.h. It runs no PTX: it checks that the image names the
 * kernels, and runs their source, compiled for the host, one thread after another. */
#include <cuda.h>

#include "model.h"

namespace kernels {
static unsigned long long thread, threads;
#define KERNEL static
#define HELPER static inline
#define THREAD thread
#define THREADS threads
#include "kernels.cu"
}

static bool is_started;
static Context *primary[DEVICES];
static int retained[DEVICES];
static thread_local std::vector<Context *> stack;

struct Module { Context *context; std::string ptx; };
struct Function { Context *context; bool packs; };

static Context *current() { return stack.empty() ? nullptr : stack.back(); }

#define STARTED LOCKED; if (!is_started) return CUDA_ERROR_NOT_INITIALIZED
#define IN_CONTEXT STARTED; if (!current()) return CUDA_ERROR_INVALID_CONTEXT; \
    if (!current()->is_alive) return CUDA_ERROR_CONTEXT_IS_DESTROYED
#define ON_DEVICE(device) STARTED; if (device < 0 || device >= DEVICES) return CUDA_ERROR_INVALID_DEVICE
#define ON_STREAM IN_CONTEXT; Stream *stream = (Stream *)handle; \
    if (!model.streams.count(stream) || stream->context != current()) return CUDA_ERROR_INVALID_HANDLE
static CUresult check(bool is_valid) { return is_valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }

CUresult cuInit(unsigned flags) { return check(is_started = !flags); }
CUresult cuDriverGetVersion(int *version) { return check(*version = CUDA_VERSION); }
CUresult cuGetErrorName(CUresult code, const char **name) {
    return check(*name = code == CUDA_ERROR_INVALID_VALUE ? "CUDA_ERROR_INVALID_VALUE" : code == CUDA_ERROR_INVALID_PTX ? "CUDA_ERROR_INVALID_PTX" : nullptr);
}
CUresult cuDeviceGetCount(int *count) { STARTED; return check(*count = DEVICES); }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { ON_DEVICE(ordinal); return *device = ordinal, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char *name, int size, CUdevice device) { ON_DEVICE(device); return check(snprintf(name, size, "Stand-in %d", device)); }

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ON_DEVICE(device);
    /* A primary context keeps its handle, but not its id, when it is made again. */
    if (!retained[device]++) *(primary[device] ?: primary[device] = new Context) = *new_context(device);
    return check(*context = (CUcontext)primary[device]);
}
CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    ON_DEVICE(device);
    if (!retained[device]) return CUDA_ERROR_INVALID_CONTEXT;
    if (--retained[device]) return CUDA_SUCCESS;
    for (auto it = model.streams.begin(); it != model.streams.end();) (*it)->context == primary[device] ? it = model.streams.erase(it) : ++it;
    return destroy(primary[device]), CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *is_active) {
    ON_DEVICE(device);
    return *flags = 0, *is_active = retained[device] > 0, CUDA_SUCCESS;
}
CUresult cuCtxGetCurrent(CUcontext *context) { STARTED; return *context = (CUcontext)current(), CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) {
    STARTED;
    if (current()) stack.pop_back();
    if (context) stack.push_back((Context *)context);
    return CUDA_SUCCESS;
}
CUresult cuCtxPushCurrent(CUcontext context) { STARTED; return context ? stack.push_back((Context *)context), CUDA_SUCCESS : check(false); }
CUresult cuCtxPopCurrent(CUcontext *context) {
    STARTED;
    if (!current()) return CUDA_ERROR_INVALID_CONTEXT;
    return *context = (CUcontext)current(), stack.pop_back(), CUDA_SUCCESS;
}
CUresult cuCtxGetDevice(CUdevice *device) { IN_CONTEXT; return *device = current()->device, CUDA_SUCCESS; }
CUresult cuCtxGetId(CUcontext context, unsigned long long *id) {
    STARTED;
    return ((Context *)context)->is_alive ? check(*id = ((Context *)context)->id) : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}
CUresult cuCtxSynchronize() {
    IN_CONTEXT;
    for (Stream *stream : model.streams) if (stream->context == current()) finish(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned) { IN_CONTEXT; return check(*stream = (CUstream)new_stream(current())); }
CUresult cuStreamSynchronize(CUstream handle) { ON_STREAM; return finish(stream), CUDA_SUCCESS; }

static CUresult give(CUdeviceptr *address, size_t size, Kind kind) {
    IN_CONTEXT;
    return check(size && (*address = (CUdeviceptr)allocate(size, kind, current()->device, kind == POOLED ? nullptr : current())));
}
CUresult cuMemAlloc(CUdeviceptr *address, size_t size) { return give(address, size, PLAIN); }
CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned) { return give(address, size, MANAGED); }
CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream) { return give(address, size, POOLED); }
CUresult cuMemAllocHost(void **address, size_t size) { return give((CUdeviceptr *)address, size, PINNED); }
CUresult cuMemFree(CUdeviceptr address) { IN_CONTEXT; return check(release((void *)address, {PLAIN, MANAGED, POOLED})); }
CUresult cuMemFreeHost(void *address) { IN_CONTEXT; return check(release(address, {PINNED})); }
CUresult cuMemHostRegister(void *address, size_t size, unsigned) {
    IN_CONTEXT;
    return pin(address, size, current()) ? CUDA_SUCCESS : CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
}

CUresult cuMemGetAllocationGranularity(size_t *size, const CUmemAllocationProp *, CUmemAllocationGranularity_flags) { return check(*size = ALIGNMENT); }
CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t, CUdeviceptr, unsigned long long) {
    STARTED;
    return check(size % ALIGNMENT == 0 && (*address = (CUdeviceptr)reserve(size)));
}
CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t, const CUmemAllocationProp *properties, unsigned long long) {
    ON_DEVICE(properties->location.id);
    return *handle = properties->location.id, CUDA_SUCCESS;
}
CUresult cuMemMap(CUdeviceptr address, size_t size, size_t, CUmemGenericAllocationHandle device, unsigned long long) {
    STARTED;
    return enter((char *)address, size, MAPPED, device, nullptr, -1), CUDA_SUCCESS;
}
CUresult cuMemSetAccess(CUdeviceptr address, size_t, const CUmemAccessDesc *, size_t) { STARTED; return check(find((void *)address)); }
CUresult cuMemRelease(CUmemGenericAllocationHandle) { return CUDA_SUCCESS; }
CUresult cuMemUnmap(CUdeviceptr address, size_t) { STARTED; return check(release((void *)address, {MAPPED})); }
CUresult cuMemAddressFree(CUdeviceptr address, size_t size) { STARTED; return model.freed.emplace(size, (char *)address), CUDA_SUCCESS; }

/* For an address that the driver does not know, every attribute is zero. */
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values, CUdeviceptr address) {
    STARTED;
    Allocation *it = find((void *)address);
    model.counts["queries"]++;
    for (unsigned i = 0; i < count; i++) switch (attributes[i]) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: *(CUcontext *)values[i] = it ? (CUcontext)it->context : nullptr; break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: *(unsigned *)values[i] = !it ? 0 : it->kind == PINNED ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE; break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: *(unsigned long long *)values[i] = it ? it->id : 0; break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: *(unsigned *)values[i] = it && it->kind == MANAGED; break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)values[i] = it ? it->device : CU_DEVICE_INVALID; break;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}
CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
    IN_CONTEXT;
    Allocation *it = find((void *)address);
    return it ? *base = (CUdeviceptr)it->address, *size = it->size, CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
    IN_CONTEXT;
    return memmove(bytes_of((void *)to, size), bytes_of((void *)from, size), size), CUDA_SUCCESS;
}
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream handle) {
    ON_STREAM;
    model.counts["copies"]++;
    return stream->work.push_back([=] { copy_rows((void *)to, 0, (void *)from, 0, size, 1); }), CUDA_SUCCESS;
}
CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *copy, CUstream handle) {
    ON_STREAM;
    CUDA_MEMCPY2D c = *copy;
    REQUIRE(c.srcMemoryType == CU_MEMORYTYPE_UNIFIED && c.dstMemoryType == CU_MEMORYTYPE_UNIFIED && !(c.srcXInBytes | c.srcY | c.dstXInBytes | c.dstY), "this form of copy is not modelled");
    if (c.WidthInBytes > std::min(c.srcPitch, c.dstPitch) || std::max(c.srcPitch, c.dstPitch) > 0x7fffffff) return CUDA_ERROR_INVALID_VALUE;
    model.counts["row_copies"]++;
    stream->work.push_back([=] { copy_rows((void *)c.dstDevice, c.dstPitch, (void *)c.srcDevice, c.srcPitch, c.WidthInBytes, c.Height); });
    return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) { IN_CONTEXT; return check(export_handle((void *)address, handle)); }
CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
    IN_CONTEXT;
    if (flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) return CUDA_ERROR_INVALID_VALUE;
    return (*address = (CUdeviceptr)open_handle(&handle, current())) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}
CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
    IN_CONTEXT;
    REQUIRE(find((void *)address) && find((void *)address)->context == current(), "a handle was closed outside its context");
    return check(release((void *)address, {IMPORTED}));
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    IN_CONTEXT;
    if (has_fault("ptx") || !strstr((const char *)image, ".address_size 64")) return CUDA_ERROR_INVALID_PTX;
    return check(*module = (CUmodule) new Module{current(), (const char *)image});
}
CUresult cuModuleGetFunction(CUfunction *function, CUmodule handle, const char *name) {
    IN_CONTEXT;
    Module *module = (Module *)handle;
    bool packs = !strcmp(name, "tutti_pack");
    size_t size = packs ? sizeof(kernels::Pack) : sizeof(kernels::Reduce);
    if (module->ptx.find(name + ("_param_0[" + std::to_string(size) + "]")) == std::string::npos) return CUDA_ERROR_NOT_FOUND;
    return check(*function = (CUfunction) new Function{module->context, packs});
}

/* A kernel reaches only the memory of its own device, and only with aligned accesses. */
static char *reach(const void *address, size_t size, size_t alignment, int device) {
    REQUIRE(is_on_device(address) && (find(address)->device == device || find(address)->kind == MANAGED), "a kernel used memory that is not on its device");
    REQUIRE((size_t)address % alignment == 0, "a kernel made a misaligned access");
    return bytes_of(address, size);
}

static void pack(kernels::Pack p, int device) {
    /* The first item need not be among those that are moved, so find the allocation by the first byte that is. */
    unsigned long long index = p.first / p.item, bits = p.first | p.len | p.item;
    char *inside = p.typed;
    for (int level = 0; level < kernels::LEVELS; index /= p.counts[level++]) inside += index % p.counts[level] * p.strides[level], bits |= p.strides[level];
    REQUIRE(bits % p.width == 0, "a kernel made a misaligned access");
    p.typed += reach(inside, 1, p.width, device) - inside, p.flat = reach(p.flat, p.len, p.width, device);
    if (p.run_count > 1) p.runs = (kernels::Run *)reach(p.runs, p.run_count * sizeof *p.runs, 8, device);
    if (has_fault("pack")) p.len -= p.width;
    for (kernels::thread = 0; kernels::thread < kernels::threads; kernels::thread++) kernels::tutti_pack(p);
}

static void reduce(kernels::Reduce r, int device) {
    size_t width = (size_t[]){1, 2, 4, 8, 1, 2, 4, 8, 4, 8, 8, 16}[r.type], alignment = r.type >= kernels::C32 ? width / 2 : width;
    for (auto side : {&r.a, &r.b, (const void **)&r.out}) *side = reach(*side, r.count * width, alignment, device);
    if (has_fault("reduce")) r.count--;
    for (kernels::thread = 0; kernels::thread < kernels::threads; kernels::thread++) kernels::tutti_reduce(r);
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned blocks, unsigned y, unsigned z, unsigned threads, unsigned rows, unsigned planes,
                        unsigned, CUstream handle, void **arguments, void **) {
    ON_STREAM;
    Function *function = (Function *)kernel;
    if (function->context != current()) return CUDA_ERROR_INVALID_HANDLE;
    if (!blocks || !threads || threads > 1024 || y * z * rows * planes != 1) return CUDA_ERROR_INVALID_VALUE;
    int device = current()->device;
    model.counts["kernels"]++;
    stream->work.push_back([=] { kernels::threads = (size_t)blocks * threads; });
    if (function->packs) stream->work.push_back(std::bind(pack, *(kernels::Pack *)arguments[0], device));
    else stream->work.push_back(std::bind(reduce, *(kernels::Reduce *)arguments[0], device));
    return CUDA_SUCCESS;
}

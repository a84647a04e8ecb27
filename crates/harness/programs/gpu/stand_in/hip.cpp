/* A stand-in for libamdhip64.so.5, compiled against the real headers. A device is set up at its first use. */
#include <hip/hip_runtime_api.h>
#include <hip/hip_version.h>

#include "model.h"

static Context *contexts[DEVICES];
static thread_local int device;
static thread_local hipError_t last_error;

static Context *current() { return contexts[device] ?: contexts[device] = new_context(device); }
static hipError_t check(bool is_valid, hipError_t error = hipErrorInvalidValue) { return is_valid ? hipSuccess : last_error = error; }

#define ON_STREAM LOCKED; Stream *stream = (Stream *)handle; \
    if (!model.streams.count(stream) || stream->context->device != device) return check(false, hipErrorInvalidHandle)

hipError_t hipGetLastError() { hipError_t error = last_error; return last_error = hipSuccess, error; }
const char *hipGetErrorName(hipError_t code) { return code == hipErrorInvalidValue ? "hipErrorInvalidValue" : "hipErrorUnknown"; }
hipError_t hipRuntimeGetVersion(int *version) { return check(*version = HIP_VERSION); }
hipError_t hipGetDeviceCount(int *count) { return check(*count = DEVICES); }
hipError_t hipDeviceGetName(char *name, int size, hipDevice_t number) { return check(snprintf(name, size, "Stand-in %d", number)); }
hipError_t hipGetDevice(int *number) { return *number = device, hipSuccess; }
hipError_t hipSetDevice(int number) { return number >= 0 && number < DEVICES ? device = number, hipSuccess : check(false, hipErrorInvalidDevice); }
hipError_t hipDeviceSynchronize() {
    LOCKED;
    for (Stream *stream : model.streams) if (stream->context == current()) finish(stream);
    return hipSuccess;
}

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned) { LOCKED; return check(*stream = (hipStream_t)new_stream(current())); }
hipError_t hipStreamSynchronize(hipStream_t handle) { ON_STREAM; return finish(stream), hipSuccess; }

static hipError_t give(void **address, size_t size, Kind kind) { LOCKED; return check(size && (*address = allocate(size, kind, device, current()))); }
hipError_t hipMalloc(void **address, size_t size) { return give(address, size, PLAIN); }
hipError_t hipMallocManaged(void **address, size_t size, unsigned) { return give(address, size, MANAGED); }
hipError_t hipMallocAsync(void **address, size_t size, hipStream_t) { return give(address, size, POOLED); }
hipError_t hipHostMalloc(void **address, size_t size, unsigned) { return give(address, size, PINNED); }
hipError_t hipFree(void *address) { LOCKED; return check(release(address, {PLAIN, MANAGED, POOLED})); }
hipError_t hipHostFree(void *address) { LOCKED; return check(release(address, {PINNED})); }
hipError_t hipHostRegister(void *address, size_t size, unsigned) { LOCKED; return check(pin(address, size, current()), hipErrorHostMemoryAlreadyRegistered); }

/* An address that the runtime does not know is an error. */
hipError_t hipPointerGetAttributes(hipPointerAttribute_t *attributes, const void *address) {
    LOCKED;
    Allocation *it = find(address);
    model.counts["queries"]++;
    if (it) *attributes = {it->kind == PINNED || it->kind == MANAGED ? hipMemoryTypeHost : hipMemoryTypeDevice, it->device, (void *)address, nullptr, it->kind == MANAGED, 0};
    return check(it);
}
hipError_t hipPointerGetAttribute(void *value, hipPointer_attribute attribute, hipDeviceptr_t address) {
    LOCKED;
    return check(attribute == HIP_POINTER_ATTRIBUTE_BUFFER_ID && find(address) && (*(unsigned *)value = find(address)->id));
}
hipError_t hipMemGetAddressRange(hipDeviceptr_t *base, size_t *size, hipDeviceptr_t address) {
    LOCKED;
    return check(find(address) && (*base = find(address)->address) && (*size = find(address)->size), hipErrorNotFound);
}

hipError_t hipMemcpy(void *to, const void *from, size_t size, hipMemcpyKind) {
    LOCKED;
    return memmove(bytes_of(to, size), bytes_of(from, size), size), hipSuccess;
}
hipError_t hipMemcpyAsync(void *to, const void *from, size_t size, hipMemcpyKind kind, hipStream_t handle) {
    ON_STREAM;
    REQUIRE(kind == hipMemcpyDefault, "this form of copy is not modelled");
    model.counts["copies"]++;
    return stream->work.push_back([=] { copy_rows(to, 0, from, 0, size, 1); }), hipSuccess;
}
hipError_t hipMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t rows, hipMemcpyKind kind, hipStream_t handle) {
    ON_STREAM;
    REQUIRE(kind == hipMemcpyDefault, "this form of copy is not modelled");
    if (width > std::min(to_pitch, from_pitch)) return check(false, hipErrorInvalidPitchValue);
    model.counts["row_copies"]++;
    return stream->work.push_back([=] { copy_rows(to, to_pitch, from, from_pitch, width, rows); }), hipSuccess;
}

hipError_t hipIpcGetMemHandle(hipIpcMemHandle_t *handle, void *address) { LOCKED; return check(export_handle(address, handle)); }
hipError_t hipIpcOpenMemHandle(void **address, hipIpcMemHandle_t handle, unsigned flags) {
    LOCKED;
    return check(flags == hipIpcMemLazyEnablePeerAccess && (*address = open_handle(&handle, current())));
}
hipError_t hipIpcCloseMemHandle(void *address) { LOCKED; return check(release(address, {IMPORTED})); }

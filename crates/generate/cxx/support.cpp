#define TUTTI_CXX_LIBRARY
#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <set>

/* What the C library does for this one. They are described in crates/capi/src/cxx.rs. */
extern "C" {
typedef void Reduction_adapter(void *input, void *inout, int *len, MPI_Datatype *datatype, void *user);
typedef void Errhandler_adapter(void *handle, int *code, const char *message, void *user);
void tutti_cxx_attach(void (*on_error)(int code, bool throws), Reduction_adapter *adapter);
void tutti_cxx_set_reduction(intptr_t op, void *user);
intptr_t tutti_cxx_create_errhandler(int kind, Errhandler_adapter *adapter, void *user);
}

namespace MPI {
namespace {

/* Whether the handler of this thread's latest error was ERRORS_THROW_EXCEPTIONS. */
thread_local bool must_throw;

[[noreturn]] void throw_exception(int code) {
    must_throw = false;
    mpi_errno = code;
    throw Exception(code);
}

/* Takes what a C function returned. The C library has run any other kind of handler by then. */
void check(int code) {
    if (code != MPI_SUCCESS && must_throw) throw_exception(code);
}

/* A copy of an array of objects as C takes it, which is written back unless the objects are constant. */
template <class In_c, class Object> class C_array {
public:
    C_array(Object *objects, int count)
        : objects(objects), count(objects ? std::max(count, 0) : 0), copy(objects ? new In_c[this->count] : nullptr) {
        std::copy_n(objects, this->count, copy.get());
    }
    ~C_array() { write_back(objects); }
    In_c *get() { return copy.get(); }

private:
    template <class Writable> void write_back(Writable *to) { std::copy_n(copy.get(), count, to); }
    template <class Constant> void write_back(const Constant *) {}

    Object *objects;
    int count;
    std::unique_ptr<In_c[]> copy;
};

} // namespace
} // namespace MPI

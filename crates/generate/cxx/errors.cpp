/* Exceptions and error handlers. */
namespace MPI {

int mpi_errno = MPI_SUCCESS;

namespace {

/* The C library calls this for every error that does not end the job. */
void on_error(int code, bool throws) {
    must_throw = throws;
#ifdef TUTTI_CXX_OPENMPI_ABI
    /* Open MPI's inline functions ignore what C returns, so the exception has to pass through the C call. */
    if (throws) throw_exception(code);
#else
    (void)code;
#endif
}

/* The object that a callback is given for a handle. A communicator is of the class that suits it. */
template <class Object, class Handle> struct Wrapped {
    static std::unique_ptr<Object> of(Handle handle) { return std::unique_ptr<Object>(new Object(handle)); }
};

template <> struct Wrapped<Comm, MPI_Comm> {
    static std::unique_ptr<Comm> of(MPI_Comm handle) {
        int is_inter = 0, topology = MPI_UNDEFINED;
        if (handle != MPI_COMM_NULL) PMPI_Comm_test_inter(handle, &is_inter);
        if (is_inter) return std::unique_ptr<Comm>(new Intercomm(handle));
        if (handle != MPI_COMM_NULL) PMPI_Topo_test(handle, &topology);
        if (topology == MPI_CART) return std::unique_ptr<Comm>(new Cartcomm(handle));
        if (topology == MPI_GRAPH) return std::unique_ptr<Comm>(new Graphcomm(handle));
        if (topology == MPI_DIST_GRAPH) return std::unique_ptr<Comm>(new Distgraphcomm(handle));
        return std::unique_ptr<Comm>(new Intracomm(handle));
    }
};

template <class Object, class Handle> void run_errhandler(void *handle, int *code, const char *message, void *user) {
    auto object = Wrapped<Object, Handle>::of(*static_cast<Handle *>(handle));
    reinterpret_cast<typename Object::Errhandler_function *>(user)(*object, code, message, nullptr);
}

/* The kinds of object, as tutti_cxx_create_errhandler numbers them. */
enum Errhandler_kind { FOR_COMM, FOR_FILE, FOR_WIN };

template <class Object, class Handle>
Errhandler create_errhandler(Errhandler_kind kind, typename Object::Errhandler_function *function) {
    MPI_Errhandler handle = MPI_ERRHANDLER_NULL;
    if (function)
        handle = (MPI_Errhandler)tutti_cxx_create_errhandler(kind, run_errhandler<Object, Handle>, (void *)function);
    else
        check(MPI_Comm_create_errhandler(nullptr, &handle)); /* for the error that C gives */
    return handle;
}

template <class Handle> void call_errhandler(int (*call)(Handle, int), Handle handle, int code) {
    must_throw = false;
    call(handle, code);
    if (must_throw) throw_exception(code);
}

} // namespace

Errhandler Comm::Create_errhandler(Errhandler_function *f) { return create_errhandler<Comm, MPI_Comm>(FOR_COMM, f); }
Errhandler File::Create_errhandler(Errhandler_function *f) { return create_errhandler<File, MPI_File>(FOR_FILE, f); }
Errhandler Win::Create_errhandler(Errhandler_function *f) { return create_errhandler<Win, MPI_Win>(FOR_WIN, f); }

void Comm::Call_errhandler(int code) const { call_errhandler(MPI_Comm_call_errhandler, handle, code); }
void File::Call_errhandler(int code) const { call_errhandler(MPI_File_call_errhandler, handle, code); }
void Win::Call_errhandler(int code) const { call_errhandler(MPI_Win_call_errhandler, handle, code); }

namespace {

/* Whether MPI knows `code`. Asking about one that it does not know would raise another error. */
bool is_known(int code) {
    int *last = nullptr, found = 0, is_running = 0, has_ended = 0;
    PMPI_Initialized(&is_running);
    PMPI_Finalized(&has_ended);
    if (is_running && !has_ended) PMPI_Comm_get_attr(MPI_COMM_WORLD, MPI_LASTUSEDCODE, &last, &found);
    return code >= MPI_SUCCESS && code <= (found ? *last : MPI_ERR_LASTCODE);
}

} // namespace

#ifdef TUTTI_CXX_MPICH_LAYOUT
Exception::Exception(int code) : error_code(code), error_string() {
    int len;
    if (is_known(code)) PMPI_Error_string(code, error_string, &len);
}
Exception::Exception(const Exception &) = default;
Exception &Exception::operator=(const Exception &) = default;
Exception::~Exception() = default;
int Exception::Get_error_class() const { return MPI::Get_error_class(error_code); }
#else
Exception::Exception(int code)
    : error_code(code), error_string(new char[MPI_MAX_ERROR_STRING]()), error_class(MPI_ERR_UNKNOWN) {
    int len;
    if (!is_known(code)) return;
    PMPI_Error_class(code, &error_class);
    PMPI_Error_string(code, error_string, &len);
}
Exception::Exception(const Exception &other) : error_string(new char[MPI_MAX_ERROR_STRING]) { *this = other; }
Exception &Exception::operator=(const Exception &other) {
    error_code = other.error_code;
    error_class = other.error_class;
    if (this != &other) std::copy_n(other.error_string, MPI_MAX_ERROR_STRING, error_string);
    return *this;
}
Exception::~Exception() { delete[] error_string; }
int Exception::Get_error_class() const { return error_class; }
#endif
int Exception::Get_error_code() const { return error_code; }
const char *Exception::Get_error_string() const { return error_string; }

} // namespace MPI

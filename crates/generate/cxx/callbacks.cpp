/* Calling the user's C++ functions for reductions, attributes, generalized requests and data representations. */
namespace MPI {
namespace {

void run_reduction(void *input, void *inout, int *len, MPI_Datatype *datatype, void *user) {
    reinterpret_cast<User_function *>(user)(input, inout, *len, Datatype(*datatype));
}

__attribute__((constructor)) void attach() { tutti_cxx_attach(on_error, run_reduction); }

/* A key's functions, of which each is in one language or is null, and the user's state. */
enum { C_COPY, C_DELETE, CXX_COPY, CXX_DELETE, EXTRA_STATE };
typedef std::array<void *, 5> Key_state;

/* A key lives on while any object has its attribute, and nothing tells of its end. So its state is kept for good, and
 * keys with the same state share it. */
void *keep(const Key_state &state) {
    static std::mutex mutex;
    static auto &states = *new std::set<Key_state>;
    std::lock_guard<std::mutex> guard(mutex);
    return const_cast<Key_state *>(&*states.insert(state).first);
}

template <class Object, class Handle> struct Keys {
    typedef int C_copy(Handle, int, void *, void *, void *, int *);
    typedef int C_delete(Handle, int, void *, void *);

    static int copy(Handle handle, int keyval, void *kept, void *in, void *out, int *flag) {
        const Key_state &state = *static_cast<Key_state *>(kept);
        bool is_copied = false;
        int code = MPI_SUCCESS;
        if (state[C_COPY] == (void *)MPI_COMM_DUP_FN) {
            /* On the standard ABI that is a number, and no function. */
            code = Object::DUP_FN(*Wrapped<Object, Handle>::of(handle), keyval, nullptr, in, out, is_copied);
        } else if (state[C_COPY]) {
            return reinterpret_cast<C_copy *>(state[C_COPY])(handle, keyval, state[EXTRA_STATE], in, out, flag);
        } else if (state[CXX_COPY] && state[CXX_COPY] != (void *)Object::NULL_COPY_FN) {
            /* MPICH's binaries have their own NULL_COPY_FN, which wrongly sets the flag, so it is never called. */
            auto function = reinterpret_cast<typename Object::Copy_attr_function *>(state[CXX_COPY]);
            code = function(*Wrapped<Object, Handle>::of(handle), keyval, state[EXTRA_STATE], in, out, is_copied);
        }
        *flag = is_copied;
        return code;
    }

    static int remove(Handle handle, int keyval, void *value, void *kept) {
        const Key_state &state = *static_cast<Key_state *>(kept);
        if (state[C_DELETE])
            return reinterpret_cast<C_delete *>(state[C_DELETE])(handle, keyval, value, state[EXTRA_STATE]);
        auto function = reinterpret_cast<typename Object::Delete_attr_function *>(state[CXX_DELETE]);
        return function ? function(*Wrapped<Object, Handle>::of(handle), keyval, value, state[EXTRA_STATE]) : MPI_SUCCESS;
    }

    static int create(int (*in_c)(C_copy *, C_delete *, int *, void *), const Key_state &state) {
        int keyval = MPI_KEYVAL_INVALID;
        check(in_c(copy, remove, &keyval, keep(state)));
        return keyval;
    }
};

/* Open MPI's binaries allocate this themselves. */
struct Grequest_state {
    void *extra_state;
    Grequest::Query_function *query;
    Grequest::Free_function *free;
    Grequest::Cancel_function *cancel;
};

int query_grequest(void *kept, MPI_Status *c_status) {
    const Grequest_state &state = *static_cast<Grequest_state *>(kept);
    Status status(*c_status);
    int code = state.query ? state.query(state.extra_state, status) : MPI_SUCCESS;
    *c_status = status;
    return code;
}

int free_grequest(void *kept) {
    std::unique_ptr<Grequest_state> state(static_cast<Grequest_state *>(kept));
    return state->free ? state->free(state->extra_state) : MPI_SUCCESS;
}

int cancel_grequest(void *kept, int is_complete) {
    const Grequest_state &state = *static_cast<Grequest_state *>(kept);
    return state.cancel ? state.cancel(state.extra_state, is_complete) : MPI_SUCCESS;
}

Grequest start_grequest(const Grequest_state &given) {
    std::unique_ptr<Grequest_state> state(new Grequest_state(given));
    MPI_Request request = MPI_REQUEST_NULL;
    int code = MPI_Grequest_start(query_grequest, free_grequest, cancel_grequest, state.get(), &request);
    if (code == MPI_SUCCESS) state.release();
    check(code);
    return request;
}

struct Datarep_state {
    Any_conversion_function read, write;
    Any_extent_function extent;
    void *extra_state;
};

template <Any_conversion_function Datarep_state::*direction>
int convert(void *userbuf, MPI_Datatype handle, int count, void *filebuf, MPI_Offset position, void *kept) {
    const Datarep_state &state = *static_cast<Datarep_state *>(kept);
    const Any_conversion_function &function = state.*direction;
    if (function.in_c) return function.in_c(userbuf, handle, count, filebuf, position, state.extra_state);
    Datatype datatype(handle);
    if (function.with_code) return function.with_code(userbuf, datatype, count, filebuf, position, state.extra_state);
    function.without_code(userbuf, datatype, count, filebuf, position, state.extra_state);
    return MPI_SUCCESS;
}

int extent_in_file(MPI_Datatype handle, MPI_Aint *extent, void *kept) {
    const Datarep_state &state = *static_cast<Datarep_state *>(kept);
    if (state.extent.in_c) return state.extent.in_c(handle, extent, state.extra_state);
    if (state.extent.with_code) return state.extent.with_code(Datatype(handle), *extent, state.extra_state);
    state.extent.without_code(Datatype(handle), *extent, state.extra_state);
    return MPI_SUCCESS;
}

/* `adapter`, unless the user gave no function for it to call. */
template <class Callback, class In_c> In_c *if_given(const Callback &function, In_c *adapter) {
    return function.in_c || function.with_code || function.without_code ? adapter : nullptr;
}

} // namespace

void Op::Init(User_function *function, bool commute) {
    /* C never calls the function that it is given here, since the next step replaces it. */
    int code = MPI_Op_create(reinterpret_cast<MPI_User_function *>(function), commute, &handle);
    if (code == MPI_SUCCESS) tutti_cxx_set_reduction((intptr_t)handle, (void *)function);
    check(code);
}

#define DEFINE_KEYS(Object, Handle, create_in_c)                                                                       \
    int Object::Create_keyval(Any_copy_attr_function copy, Any_delete_attr_function remove, void *extra_state) {       \
        return Keys<Object, Handle>::create(create_in_c, {{(void *)copy.in_c, (void *)remove.in_c,                     \
                                                           (void *)copy.in_cxx, (void *)remove.in_cxx, extra_state}}); \
    }                                                                                                                  \
    int Object::Create_keyval(Copy_attr_function *copy, Delete_attr_function *remove, void *extra_state) {             \
        return Create_keyval(Any_copy_attr_function(copy), Any_delete_attr_function(remove), extra_state);             \
    }                                                                                                                  \
    int Object::DUP_FN(const Object &, int, void *, void *in, void *out, bool &flag) {                                 \
        *static_cast<void **>(out) = in;                                                                               \
        flag = true;                                                                                                   \
        return MPI_SUCCESS;                                                                                            \
    }                                                                                                                  \
    int Object::NULL_COPY_FN(const Object &, int, void *, void *, void *, bool &flag) {                                \
        flag = false;                                                                                                  \
        return MPI_SUCCESS;                                                                                            \
    }                                                                                                                  \
    int Object::NULL_DELETE_FN(Object &, int, void *, void *) { return MPI_SUCCESS; }

DEFINE_KEYS(Comm, MPI_Comm, MPI_Comm_create_keyval)
DEFINE_KEYS(Datatype, MPI_Datatype, MPI_Type_create_keyval)
DEFINE_KEYS(Win, MPI_Win, MPI_Win_create_keyval)

/* The vendors disagree on whether the value is a pointer to const, which makes no difference to a call. */
int Datatype::Create_keyval(Other_copy_attr_function *copy, Any_delete_attr_function remove, void *extra_state) {
    return Create_keyval(Any_copy_attr_function(reinterpret_cast<Copy_attr_function *>(copy)), remove, extra_state);
}

void Register_datarep(const char *datarep, Any_conversion_function read, Any_conversion_function write,
                      Any_extent_function extent, void *extra_state) {
    std::unique_ptr<Datarep_state> state(new Datarep_state{read, write, extent, extra_state});
    int code = MPI_Register_datarep(datarep, if_given(read, convert<&Datarep_state::read>),
                                    if_given(write, convert<&Datarep_state::write>), if_given(extent, extent_in_file),
                                    state.get());
    if (code == MPI_SUCCESS) state.release();
    check(code);
}

void Register_datarep(const char *datarep, Datarep_conversion_function *read, Datarep_conversion_function *write,
                      Datarep_extent_function *extent, void *extra_state) {
    Register_datarep(datarep, Any_conversion_function(read), write, extent, extra_state);
}

} // namespace MPI

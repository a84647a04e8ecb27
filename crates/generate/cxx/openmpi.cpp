/* What only Open MPI's layout has. */
namespace MPI {

Grequest Grequest::Start(Query_function *query, Free_function *free, Cancel_function *cancel, void *state) {
    return start_grequest({state, query, free, cancel});
}

/* Open MPI's inline Create_keyval calls this, with a null for each function in the other language. */
#define DEFINE_KEYS_OF_BINARIES(Object, Handle, create_in_c)                                                           \
    int Object::do_create_keyval(Keys<Object, Handle>::C_copy *c_copy, Keys<Object, Handle>::C_delete *c_delete,       \
                                 Copy_attr_function *copy, Delete_attr_function *remove, void *state, int &keyval) {   \
        keyval = Keys<Object, Handle>::create(                                                                         \
            create_in_c, {{(void *)c_copy, (void *)c_delete, (void *)copy, (void *)remove, state}});                   \
        return MPI_SUCCESS;                                                                                            \
    }

DEFINE_KEYS_OF_BINARIES(Comm, MPI_Comm, MPI_Comm_create_keyval)
DEFINE_KEYS_OF_BINARIES(Datatype, MPI_Datatype, MPI_Type_create_keyval)
DEFINE_KEYS_OF_BINARIES(Win, MPI_Win, MPI_Win_create_keyval)

#ifdef TUTTI_CXX_OPENMPI_ABI
/* Its inline Init calls this. */
void InitializeIntercepts() { attach(); }

extern const char ompi_libcxx_version_string[] = "4.1.0";

#define DEFINE_REGISTER_DATAREP(Read, Write)                                                                           \
    void Register_datarep(const char *datarep, Read *read, Write *write, Datarep_extent_function *extent, void *state) { \
        Register_datarep(datarep, Any_conversion_function(read), Any_conversion_function(write), extent, state);       \
    }

DEFINE_REGISTER_DATAREP(MPI_Datarep_conversion_function, Datarep_conversion_function)
DEFINE_REGISTER_DATAREP(Datarep_conversion_function, MPI_Datarep_conversion_function)
DEFINE_REGISTER_DATAREP(MPI_Datarep_conversion_function, MPI_Datarep_conversion_function)

/* Open MPI's names for the functions that stand between C and the user's. */
#define DEFINE_ATTRIBUTE_INTERCEPTS(name, Object, Handle)                                                              \
    int ompi_mpi_cxx_##name##_copy_attr_intercept(Handle handle, int key, void *state, void *in, void *out, int *flag) { \
        return Keys<Object, Handle>::copy(handle, key, state, in, out, flag);                                          \
    }                                                                                                                  \
    int ompi_mpi_cxx_##name##_delete_attr_intercept(Handle handle, int key, void *value, void *state) {                \
        return Keys<Object, Handle>::remove(handle, key, value, state);                                                \
    }

#define DEFINE_ERROR_INTERCEPTS(name, Object, Handle)                                                                  \
    void ompi_mpi_cxx_##name##_errhandler_invoke(Handle *handle, int *code, const char *message, void *user) {         \
        run_errhandler<Object, Handle>(handle, code, message, user);                                                   \
    }                                                                                                                  \
    void ompi_mpi_cxx_##name##_throw_excptn_fctn(Handle *, int *code, ...) { throw_exception(*code); }

extern "C" {
DEFINE_ATTRIBUTE_INTERCEPTS(comm, Comm, MPI_Comm)
DEFINE_ATTRIBUTE_INTERCEPTS(type, Datatype, MPI_Datatype)
DEFINE_ATTRIBUTE_INTERCEPTS(win, Win, MPI_Win)
DEFINE_ERROR_INTERCEPTS(comm, Comm, MPI_Comm)
DEFINE_ERROR_INTERCEPTS(file, File, MPI_File)
DEFINE_ERROR_INTERCEPTS(win, Win, MPI_Win)

void ompi_mpi_cxx_throw_exception(int *code) { throw_exception(*code); }
int ompi_mpi_cxx_grequest_query_fn_intercept(void *state, MPI_Status *status) { return query_grequest(state, status); }
int ompi_mpi_cxx_grequest_free_fn_intercept(void *state) { return free_grequest(state); }
int ompi_mpi_cxx_grequest_cancel_fn_intercept(void *state, int done) { return cancel_grequest(state, done); }

void ompi_mpi_cxx_op_intercept(void *input, void *inout, int *len, MPI_Datatype *type, void *user) {
    run_reduction(input, inout, len, type, user);
}
}
#endif

} // namespace MPI

/* What only MPICH's layout has. */
namespace MPI {

Nullcomm &Nullcomm::Clone() const { return *new Nullcomm; }

Grequest Grequest::Start(Query_function *query, Free_function *free, Cancel_function *cancel, void *state) {
    return start_grequest({state, query, free, cancel});
}

Grequest Grequest::Start(Query_function *query, Free_function *free, Cancel_function *cancel, void *state, int) {
    return start_grequest({state, query, free, cancel});
}

/* MPICH's inline functions call this after a C function that has no communicator, file or window has failed. */
void MPIR_Call_world_errhand(int code) { check(code); }

/* They call this before they ask for a datatype's name. */
void MPIR_CXX_InitDatatypeNames() {
    static const bool is_done = [] {
        PMPI_Type_set_name(MPI_CXX_BOOL, "MPI::BOOL");
        PMPI_Type_set_name(MPI_CXX_FLOAT_COMPLEX, "MPI::COMPLEX");
        PMPI_Type_set_name(MPI_CXX_DOUBLE_COMPLEX, "MPI::DOUBLE_COMPLEX");
        PMPI_Type_set_name(MPI_CXX_LONG_DOUBLE_COMPLEX, "MPI::LONG_DOUBLE_COMPLEX");
        return true;
    }();
    (void)is_done;
}

void Datatype::Get_name(char *name, int &len) const {
    MPIR_CXX_InitDatatypeNames();
    check(MPI_Type_get_name(handle, name, &len));
}

/* In Debian's MPICH an offset is a long, which gives this another symbol and changes nothing else. */
void Register_datarep(const char *datarep, int (*read)(void *, Datatype &, int, void *, long, void *),
                      int (*write)(void *, Datatype &, int, void *, long, void *), Datarep_extent_function *extent,
                      void *extra_state) {
    Register_datarep(datarep, reinterpret_cast<Datarep_conversion_function *>(read),
                     reinterpret_cast<Datarep_conversion_function *>(write), extent, extra_state);
}

/* MPICH's names for the functions that stand between C and the user's. */
extern "C" {
int MPIR_Grequest_call_query_fn(void *state, MPI_Status *status) { return query_grequest(state, status); }
int MPIR_Grequest_call_free_fn(void *state) { return free_grequest(state); }
int MPIR_Grequest_call_cancel_fn(void *state, int is_complete) { return cancel_grequest(state, is_complete); }

int MPIR_Call_datarep_read_fn(void *user, MPI_Datatype type, int count, void *file, MPI_Offset at, void *state) {
    return convert<&Datarep_state::read>(user, type, count, file, at, state);
}

int MPIR_Call_datarep_write_fn(void *user, MPI_Datatype type, int count, void *file, MPI_Offset at, void *state) {
    return convert<&Datarep_state::write>(user, type, count, file, at, state);
}

int MPIR_Call_datarep_extent_fn(MPI_Datatype type, MPI_Aint *extent, void *state) {
    return extent_in_file(type, extent, state);
}

void MPIR_Call_op_fn(void *input, void *inout, int len, MPI_Datatype type, void *user) {
    run_reduction(input, inout, &len, &type, user);
}

void MPIR_Call_errhandler_function(int kind, void *handle, int *code, void *user) {
    if (kind == FOR_COMM) run_errhandler<Comm, MPI_Comm>(handle, code, "", user);
    if (kind == FOR_FILE) run_errhandler<File, MPI_File>(handle, code, "", user);
    if (kind == FOR_WIN) run_errhandler<Win, MPI_Win>(handle, code, "", user);
}
}

} // namespace MPI

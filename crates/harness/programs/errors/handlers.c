/* Errors reach the handler of the right object, and programs can add classes and codes. */
#include "check.h"

static MPI_Comm heard_on;
static int heard;

static void handler(MPI_Comm *comm, int *code, ...) {
    heard_on = *comm;
    MPI_Error_class(*code, &heard);
}

static void routing(void) {
    MPI_Errhandler made, got;
    MPI_Comm comm, child;
    MPI_Request request;
    int x[2] = {0, 0}, y;
    MPI_Comm_create_errhandler(handler, &made);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_errhandler(comm, made);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, made);
    MPI_Comm_get_errhandler(comm, &got);
    CHECK(got == made);
    MPI_Errhandler_free(&got);
    MPI_Errhandler_free(&made);
    CHECK(made == MPI_ERRHANDLER_NULL);

    MPI_Comm_dup(comm, &child);
    MPI_Send(x, 1, MPI_INT, 0, -5, child);
    CHECK(heard == MPI_ERR_TAG && heard_on == child);
    MPI_Type_size(MPI_DATATYPE_NULL, &y);
    CHECK(heard == MPI_ERR_TYPE && heard_on == MPI_COMM_SELF);
    MPI_Irecv(&y, 1, MPI_INT, 0, 0, comm, &request);
    MPI_Send(x, 2, MPI_INT, 0, 0, comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(heard == MPI_ERR_TRUNCATE && heard_on == comm);
    CHECK_EQ(MPI_Comm_call_errhandler(child, MPI_ERR_OTHER), MPI_SUCCESS);
    CHECK(heard == MPI_ERR_OTHER && heard_on == child);
    /* Only Open MPI's ABI has this MPI_PROC_NULL, and its binaries know no MPI_ERR_ERRHANDLER. */
    MPI_Comm_set_errhandler(child, MPI_ERRHANDLER_NULL);
    CHECK_EQ(heard, MPI_PROC_NULL == -2 ? MPI_ERR_ARG : MPI_ERR_ERRHANDLER);
    MPI_Comm_free(&child);
    MPI_Comm_free(&comm);
}

static void codes(void) {
    int class, code, length, found, *last;
    char text[MPI_MAX_ERROR_STRING];
    MPI_Error_string(MPI_ERR_TRUNCATE, text, &length);
    CHECK(strstr(text, "truncated") && length == (int)strlen(text));
    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    MPI_Add_error_string(code, "out of tune");
    CHECK(class > MPI_ERR_LASTCODE);
    CHECK_CLASS(code, class);
    MPI_Error_string(code, text, &length);
    CHECK(!strcmp(text, "out of tune"));
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_LASTUSEDCODE, &last, &found);
    CHECK(found && *last >= class);
    CHECK_CLASS(MPI_Remove_error_class(class), MPI_ERR_ARG);
    CHECK_EQ(MPI_Remove_error_string(code), MPI_SUCCESS);
    CHECK_EQ(MPI_Remove_error_code(code), MPI_SUCCESS);
    CHECK_EQ(MPI_Remove_error_class(class), MPI_SUCCESS);
    CHECK_CLASS(MPI_Error_string(code, text, &length), MPI_ERR_ARG);
}

int main(void) {
    check_init();
    routing();
    codes();
    return check_finalize();
}

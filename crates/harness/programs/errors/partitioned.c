/* Each misuse of partitioned communication is an error, and leaves the requests usable. */
#include "check.h"

#define SELF MPI_COMM_SELF
#define INFO MPI_INFO_NULL

static int out[8] = {1, 2, 3, 4, 5, 6, 7, 8}, in[8];
static MPI_Request send, receive;

static void making(void) {
    CHECK_CLASS(MPI_Psend_init(out, 0, 1, MPI_INT, 0, 0, SELF, INFO, &send), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Precv_init(in, 0, 1, MPI_INT, 0, 0, SELF, INFO, &receive), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Psend_init(out, -1, 1, MPI_INT, 0, 0, SELF, INFO, &send), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Psend_init(out, 1, -1, MPI_INT, 0, 0, SELF, INFO, &send), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Psend_init(out, 1, 1, MPI_INT, 0, MPI_ANY_TAG, SELF, INFO, &send), MPI_ERR_TAG);
    CHECK_CLASS(MPI_Precv_init(in, 1, 1, MPI_INT, 0, MPI_ANY_TAG, SELF, INFO, &receive), MPI_ERR_TAG);
    CHECK_CLASS(MPI_Precv_init(in, 1, 1, MPI_INT, MPI_ANY_SOURCE, 0, SELF, INFO, &receive), MPI_ERR_RANK);
}

static void marking(void) {
    int flag;
    MPI_Psend_init(out, 4, 2, MPI_INT, 0, 0, SELF, INFO, &send);
    MPI_Precv_init(in, 2, 4, MPI_INT, 0, 0, SELF, INFO, &receive);
    for (int round = 0; round < 2; round++) {
        CHECK_CLASS(MPI_Pready(0, send), MPI_ERR_REQUEST);
        CHECK(!MPI_Parrived(receive, 0, &flag) && flag);
        MPI_Start(&send), MPI_Start(&receive);
        CHECK_CLASS(MPI_Start(&send), MPI_ERR_REQUEST);
        CHECK_CLASS(MPI_Pready(0, receive), MPI_ERR_REQUEST);
        CHECK_CLASS(MPI_Pready_list(0, &flag, receive), MPI_ERR_REQUEST);
        CHECK_CLASS(MPI_Parrived(send, 0, &flag), MPI_ERR_REQUEST);
        CHECK_CLASS(MPI_Parrived(receive, 2, &flag), MPI_ERR_ARG);
        CHECK_CLASS(MPI_Pready(-1, send), MPI_ERR_ARG);
        CHECK_CLASS(MPI_Pready_range(0, 4, send), MPI_ERR_ARG);
        CHECK_CLASS(MPI_Pready_range(2, 1, send), MPI_ERR_ARG);
        CHECK_CLASS(MPI_Pready_list(3, ((int[]){0, 1, 0}), send), MPI_ERR_REQUEST);
        CHECK_CLASS(MPI_Cancel(&receive), MPI_ERR_REQUEST);
        /* None of the calls that failed has marked a partition. */
        CHECK(!MPI_Pready_range(0, 3, send));
        CHECK_CLASS(MPI_Pready(3, send), MPI_ERR_REQUEST);
        CHECK(!MPI_Wait(&receive, MPI_STATUS_IGNORE) && !memcmp(in, out, sizeof in));
        CHECK_CLASS(MPI_Request_free(&send), MPI_ERR_REQUEST);
        CHECK(!MPI_Wait(&send, MPI_STATUS_IGNORE));
    }
    MPI_Request_free(&send), MPI_Request_free(&receive);
}

static void sizes(int sent, int room, int expected) {
    MPI_Status status;
    int count;
    MPI_Precv_init(in, 1, room, MPI_INT, 0, 0, SELF, INFO, &receive);
    MPI_Psend_init(out, 1, sent, MPI_INT, 0, 0, SELF, INFO, &send);
    MPI_Start(&send), MPI_Start(&receive), MPI_Pready(0, send);
    CHECK_CLASS(MPI_Wait(&receive, &status), expected);
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK_EQ(count, sent < room ? sent : room);
    CHECK(!MPI_Wait(&send, MPI_STATUS_IGNORE));
    MPI_Request_free(&send), MPI_Request_free(&receive);
}

int main(void) {
    check_init();
    MPI_Comm_set_errhandler(SELF, MPI_ERRORS_RETURN);
    making();
    marking();
    sizes(4, 3, MPI_ERR_TRUNCATE);
    sizes(3, 4, MPI_ERR_COUNT);
    /* Requests that are freed unused are still matched with each other, and not with the next ones. */
    MPI_Precv_init(in, 1, 1, MPI_INT, 0, 0, SELF, INFO, &receive), MPI_Request_free(&receive);
    MPI_Psend_init(out, 1, 1, MPI_INT, 0, 0, SELF, INFO, &send), MPI_Request_free(&send);
    sizes(2, 2, MPI_SUCCESS);
    return check_finalize();
}

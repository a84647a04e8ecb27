/* Prints what a file system makes of some hints, of a plain read and of atomic mode. The arguments are keys and
 * values. */
#include "files.h"

#include <unistd.h>

static void show_hints(MPI_File file) {
    static const char *const KEYS[] = {"striping_unit", "striping_factor", "cb_nodes", "romio_ds_write"};
    MPI_Info info;
    OK(MPI_File_get_info(file, &info));
    for (int i = 0; i < 4; i++) {
        char value[64];
        int found;
        MPI_Info_get(info, KEYS[i], sizeof value - 1, value, &found);
        if (found && rank == 0) printf("%s=%s ", KEYS[i], value);
    }
    MPI_Info_free(&info);
}

int main(int argc, char **argv) {
    check_init();
    MPI_File file = create("data", (const char *const *)argv + 1);
    MPI_Info later;
    MPI_Info_create(&later);
    MPI_Info_set(later, "striping_factor", "7");
    MPI_Datatype strided = ints_every(1, size);
    OK(MPI_File_set_view(file, rank * sizeof(int), MPI_INT, strided, "native", later));
    show_hints(file);

    int mine[100], got[100];
    for (int i = 0; i < 100; i++) mine[i] = i * size + rank;
    OK(MPI_File_write_at(file, 0, mine, 100, MPI_INT, MPI_STATUS_IGNORE));
    publish(file);
    if (rank == 0) unlink("locks");
    MPI_Barrier(WORLD);
    MPI_Offset bytes;
    OK(MPI_File_get_size(file, &bytes));
    OK(MPI_File_read_at(file, 0, got, 100, MPI_INT, MPI_STATUS_IGNORE));
    OK(MPI_File_read_at_all(file, 0, got, 100, MPI_INT, MPI_STATUS_IGNORE));
    CHECK(bytes == size * sizeof mine && !memcmp(mine, got, sizeof mine) && access("locks", F_OK) != 0);
    MPI_Barrier(WORLD);

    int code = MPI_File_set_atomicity(file, 1), is_atomic;
    OK(MPI_File_get_atomicity(file, &is_atomic));
    CHECK_CLASS(code, is_atomic ? MPI_SUCCESS : MPI_ERR_UNSUPPORTED_OPERATION);
    code = MPI_File_write_at(file, 0, mine, 100, MPI_INT, MPI_STATUS_IGNORE);
    if (rank == 0) puts(!is_atomic ? "atomic mode is refused" : code ? "an atomic write fails" : "atomic mode works");
    OK(MPI_File_close(&file));
    return MPI_Finalize();
}

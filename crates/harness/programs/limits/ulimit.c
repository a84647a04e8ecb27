/* Uses what `ulimit -v` or `ulimit -f` may refuse: the memory of a `window` or a `shared` one, or a large `file`. */
#include "check.h"

enum { LARGE = 64 << 20 };

static void use_window(int is_shared) {
    char *memory, byte = 7;
    MPI_Win window;
    (is_shared ? MPI_Win_allocate_shared : MPI_Win_allocate)(LARGE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window);
    MPI_Win_fence(0, window);
    MPI_Put(&byte, 1, MPI_CHAR, (rank + 1) % size, LARGE - 1, 1, MPI_CHAR, window);
    MPI_Win_fence(0, window);
    CHECK_EQ(memory[LARGE - 1], byte);
    MPI_Win_free(&window);
}

static void use_file(void) {
    MPI_File file;
    MPI_File_open(MPI_COMM_WORLD, "large", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    CHECK_CLASS(MPI_File_set_size(file, LARGE), MPI_ERR_IO);
    CHECK_CLASS(MPI_File_preallocate(file, LARGE), MPI_ERR_IO);
    CHECK_CLASS(MPI_File_write_at(file, rank, "a", 1, MPI_CHAR, MPI_STATUS_IGNORE), MPI_SUCCESS);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    MPI_File_write_at(file, LARGE, "a", 1, MPI_CHAR, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    check_init();
    strcmp(argv[1], "file") ? use_window(!strcmp(argv[1], "shared")) : use_file();
    return check_finalize();
}

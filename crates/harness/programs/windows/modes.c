/* Each kind of window, with each way to synchronise. */
#include "check.h"

enum { COUNT = 100000 };
static long out[COUNT], in[COUNT];

static void fill(long mark) {
    for (int i = 0; i < COUNT; i++) out[i] = mark + i;
}

static void expect(const long *values, int count, long mark) {
    for (int i = 0; i < count; i++) CHECK_EQ(values[i], mark + i);
}

/* `disp` is where the next rank's memory starts. */
static void exercise(MPI_Win win, long *memory, MPI_Aint disp, int count) {
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    fill(rank);
    MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    MPI_Put(out, count, MPI_LONG, next, disp, count, MPI_LONG, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    expect(memory, count, previous);

    MPI_Group all, origin, target;
    MPI_Win_get_group(win, &all);
    MPI_Group_incl(all, 1, &previous, &origin), MPI_Group_incl(all, 1, &next, &target);
    fill(10 + rank);
    MPI_Win_post(origin, 0, win), MPI_Win_start(target, 0, win);
    MPI_Get_accumulate(out, count, MPI_LONG, in, count, MPI_LONG, next, disp, count, MPI_LONG, MPI_MAX, win);
    MPI_Win_complete(win), MPI_Win_wait(win);
    expect(in, count, rank), expect(memory, count, 10 + previous);
    MPI_Group_free(&all), MPI_Group_free(&origin), MPI_Group_free(&target);
    MPI_Barrier(MPI_COMM_WORLD);

    MPI_Request request;
    fill(20);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win);
    MPI_Rput(out, count, MPI_LONG, next, disp, count, MPI_LONG, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    fill(-1);
    MPI_Win_flush(next, win);
    MPI_Rget(in, count, MPI_LONG, next, disp, count, MPI_LONG, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect(in, count, 20);
    long expected = 20, new = 5, old;
    MPI_Compare_and_swap(&new, &expected, &old, MPI_LONG, next, disp, win);
    MPI_Win_unlock(next, win);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(old == 20 && memory[0] == 5);
}

static void exercise_and_free(MPI_Win win, long *memory, MPI_Aint disp, int flavor) {
    int *kind, found;
    MPI_Win_get_attr(win, MPI_WIN_CREATE_FLAVOR, &kind, &found);
    CHECK(found && *kind == flavor);
    exercise(win, memory, disp, 1), exercise(win, memory, disp, COUNT);
    MPI_Win_free(&win);
}

int main(void) {
    static long own[COUNT];
    long *memory;
    MPI_Win win;
    MPI_Info aligned;
    check_init();

    MPI_Win_create(own, sizeof own, sizeof *own, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    exercise_and_free(win, own, 0, MPI_WIN_FLAVOR_CREATE);

    MPI_Info_create(&aligned), MPI_Info_set(aligned, "mpi_minimum_memory_alignment", "65536");
    MPI_Win_allocate(sizeof own, sizeof *own, aligned, MPI_COMM_WORLD, &memory, &win);
    MPI_Info_free(&aligned);
    CHECK_EQ((size_t)memory % 65536, 0);
    exercise_and_free(win, memory, 0, MPI_WIN_FLAVOR_ALLOCATE);

    MPI_Comm node;
    int neighbours;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &neighbours), MPI_Comm_free(&node);
    if (neighbours == size) {
        MPI_Win_allocate_shared(sizeof own, sizeof *own, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &win);
        exercise_and_free(win, memory, 0, MPI_WIN_FLAVOR_SHARED);
    }

    MPI_Aint addresses[size], address;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_attach(win, own, sizeof own), MPI_Get_address(own, &address);
    MPI_Allgather(&address, 1, MPI_AINT, addresses, 1, MPI_AINT, MPI_COMM_WORLD);
    exercise_and_free(win, own, addresses[(rank + 1) % size], MPI_WIN_FLAVOR_DYNAMIC);
    return check_finalize();
}

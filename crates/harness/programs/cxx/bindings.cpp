// Uses every class of the MPI:: bindings, in ways that all the vendors' headers accept. It needs two ranks or more,
// and writes the file `data`.
#include "check.h"

#include <complex>
#include <typeinfo>
#include <vector>

#if defined(MPICH_VERSION) && !defined(TUTTI_MPI)
#define MPICHS_HEADER
#endif

// These are made before main, so the library's objects must be ready by then.
static MPI::Intracomm world = MPI::COMM_WORLD;
static const MPI::Datatype integer = MPI::INT;
static int left, right;

// Through a pointer that the compiler cannot follow, a call uses the library's table of virtual functions.
template <class Object> static Object &opaque(Object &object) {
    Object *volatile pointer = &object;
    return *pointer;
}

static void messages() {
    const MPI::Comm &comm = opaque(MPI::COMM_WORLD);
    MPI::Status status, statuses[2];
    int got = -1;
    comm.Sendrecv(&rank, 1, integer, right, 3, &got, 1, MPI::INT, MPI::ANY_SOURCE, MPI::ANY_TAG, status);
    CHECK(got == left && status.Get_source() == left && status.Get_tag() == 3);
    CHECK(opaque(status).Get_count(MPI::INT) == 1 && !status.Is_cancelled());

    MPI::Request both[2] = {comm.Irecv(&got, 1, MPI::INT, left, 4), comm.Isend(&size, 1, MPI::INT, right, 4)};
    MPI::Request::Waitall(2, both, statuses);
    CHECK(got == size && statuses[0].Get_tag() == 4 && both[0] == MPI::REQUEST_NULL);
    CHECK_EQ(MPI::Request::Waitany(2, both), MPI::UNDEFINED);

    MPI::Prequest kept[2] = {comm.Recv_init(&got, 1, MPI::INT, left, 5), comm.Send_init(&rank, 1, MPI::INT, right, 5)};
    MPI::Prequest::Startall(2, kept);
    while (!opaque(kept[0]).Test(status)) continue;
    opaque(kept[1]).Wait();
    CHECK(got == left && status.Get_tag() == 5);
    kept[0].Free();
    kept[1].Free();

    std::vector<char> room(sizeof rank + MPI::BSEND_OVERHEAD);
    void *detached;
    MPI::Attach_buffer(&room[0], room.size());
    comm.Bsend(&rank, 1, MPI::INT, right, 6);
    comm.Probe(left, 6, status);
    comm.Recv(&got, 1, MPI::INT, status.Get_source(), 6);
    CHECK(MPI::Detach_buffer(detached) == int(room.size()) && detached == &room[0]);
}

static void add(const void *input, void *inout, int count, const MPI::Datatype &type) {
    for (int i = 0; i < count * type.Get_size() / int(sizeof(int)); i++)
        static_cast<int *>(inout)[i] += static_cast<const int *>(input)[i];
}

static void collectives() {
    MPI::Datatype pair = opaque(MPI::INT).Create_contiguous(2);
    opaque(pair).Commit();
    MPI::Op op;
    op.Init(add, true);
    int sums[2] = {1, 10}, below = 0;
    opaque(world).Allreduce(MPI::IN_PLACE, sums, 1, pair, op);
    CHECK(sums[0] == size && sums[1] == 10 * size && op.Is_commutative());
    op.Free();
    pair.Free();
    CHECK(op == MPI::OP_NULL && pair == MPI::DATATYPE_NULL);
    opaque(world).Scan(&rank, &below, 1, MPI::INT, MPI::SUM);
    CHECK_EQ(below, rank * (rank + 1) / 2);

    std::complex<double> unit(0, 1), total;
    bool is_first = rank == 0, is_any = false;
    world.Allreduce(&unit, &total, 1, MPI::DOUBLE_COMPLEX, MPI::SUM);
    world.Allreduce(&is_first, &is_any, 1, MPI::BOOL, MPI::LOR);
    CHECK(total.imag() == size && is_any);

    std::vector<int> ones(size, 1), places(size), sent(size, rank), got(size);
    std::vector<MPI::Datatype> types(size, MPI::INT);
    for (int i = 0; i < size; i++) places[i] = i * sizeof(int);
    opaque(world).Alltoallw(&sent[0], &ones[0], &places[0], &types[0], &got[0], &ones[0], &places[0], &types[0]);
    CHECK_EQ(got[size - 1], size - 1);
    opaque(world).Reduce_scatter(&sent[0], &below, &ones[0], MPI::INT, MPI::MAX);
    CHECK_EQ(below, size - 1);
}

static void datatypes() {
    struct { int count; double mass; } sent = {3, 1.5}, got = {0, 0};
    const int lengths[2] = {1, 1};
    const MPI::Aint places[2] = {0, MPI::Get_address(&sent.mass) - MPI::Get_address(&sent)};
    const MPI::Datatype members[2] = {MPI::INT, MPI::DOUBLE};
    MPI::Datatype type = MPI::Datatype::Create_struct(2, lengths, places, members), found[2];
    type.Commit();
    char packed[64];
    int end = 0, at = 0, integers[3], counts[3], combiner;
    opaque(type).Pack(&sent, 1, packed, sizeof packed, end, world);
    opaque(type).Unpack(packed, end, &got, 1, at, world);
    CHECK(got.count == 3 && got.mass == 1.5 && at == end && end <= type.Pack_size(1, world));
    MPI::Aint addresses[2];
    opaque(type).Get_envelope(counts[0], counts[1], counts[2], combiner);
    opaque(type).Get_contents(3, 2, 2, integers, addresses, found);
    CHECK(combiner == MPI::COMBINER_STRUCT && found[1] == MPI::DOUBLE && addresses[1] == places[1]);
    char name[MPI_MAX_OBJECT_NAME];
    opaque(MPI::DOUBLE).Get_name(name, at);
    CHECK(!strcmp(name, "MPI_DOUBLE"));
    type.Free();
}

static void communicators() {
    MPI::Comm &clone = opaque(world).Clone();
    CHECK(dynamic_cast<MPI::Intracomm *>(&clone) && MPI::Comm::Compare(clone, world) == MPI::CONGRUENT);
    clone.Free();
    CHECK(clone == MPI::COMM_NULL);
    delete &clone;

    MPI::Intracomm half = opaque(world).Split(rank % 2, 0);
    MPI::Intercomm bridge = opaque(half).Create_intercomm(0, world, 1 - rank % 2, 0);
    CHECK(opaque(bridge).Is_inter() && opaque(bridge).Get_remote_size() + half.Get_size() == size);
    MPI::Intracomm merged = opaque(bridge).Merge(rank % 2);
    MPI::Group all = merged.Get_group(), others = opaque(all).Excl(1, &rank);
    CHECK(others.Get_size() == size - 1 && MPI::Group::Compare(others, MPI::GROUP_EMPTY) == MPI::UNEQUAL);
    CHECK(MPI::Comm::Get_parent() == MPI::COMM_NULL);

    // MPICH's Sub reads ten of these, however many dimensions there are.
    bool periods[10] = {true, false}, seen[2] = {false, true};
    int dims[2] = {0, 1}, coords[2], from, to;
    MPI::Compute_dims(size, 2, dims);
    MPI::Cartcomm grid = opaque(world).Create_cart(2, dims, periods, false);
    opaque(grid).Shift(0, 1, from, to);
    opaque(grid).Get_topo(2, dims, seen, coords);
    CHECK(from == left && to == right && seen[0] && !seen[1] && coords[0] == rank && grid.Get_topology() == MPI::CART);
    MPI::Cartcomm ring = opaque(grid).Sub(periods);
    CHECK_EQ(ring.Get_dim(), 1);

    std::vector<int> index(size), edges(size);
    for (int i = 0; i < size; i++) index[i] = i + 1, edges[i] = (i + 1) % size;
    MPI::Graphcomm graph = opaque(world).Create_graph(size, &index[0], &edges[0], false);
    opaque(graph).Get_dims(&from, &to);
    CHECK(from == size && to == size && opaque(graph).Get_neighbors_count(rank) == 1);
    MPI::Comm *made[] = {&half, &bridge, &merged, &grid, &ring, &graph};
    for (int i = 0; i < 6; i++) made[i]->Free();
    all.Free();
    others.Free();
}

static int copy_if_grid(const MPI::Comm &comm, int, void *, void *in, void *out, bool &flag) {
    flag = typeid(comm) == typeid(MPI::Cartcomm);
    *static_cast<void **>(out) = in;
    return MPI::SUCCESS;
}

template <class Object> static int count_deletion(Object &, int, void *, void *deletions) {
    ++*static_cast<int *>(deletions);
    return MPI::SUCCESS;
}

static void attributes() {
    int deletions = 0, *value, key = MPI::Comm::Create_keyval(copy_if_grid, count_deletion<MPI::Comm>, &deletions);
    int plain = MPI::Comm::Create_keyval(MPI::Comm::DUP_FN, MPI::Comm::NULL_DELETE_FN, 0);
    const bool periodic = false;
    MPI::Cartcomm grid = world.Create_cart(1, &size, &periodic, false);
    grid.Set_attr(key, &rank);
    grid.Set_attr(plain, &size);
    MPI::Cartcomm twin = grid.Dup();
    CHECK(twin.Get_attr(key, &value) && value == &rank && twin.Get_attr(plain, &value) && value == &size);
    MPI::Comm::Free_keyval(key);
    grid.Free();
    twin.Free();
    CHECK(deletions == 2 && key == MPI::KEYVAL_INVALID && world.Get_attr(MPI::TAG_UB, &value) && *value >= 32767);

#if MPICH_NUMVERSION >= 50000000
    // Its NULL_COPY_FN copies, and its programs no longer export that function for a library to recognise.
    key = MPI::Datatype::Create_keyval(0, count_deletion<MPI::Datatype>, &deletions);
#elif defined(MPICHS_HEADER) || defined(TUTTI_MPI)
    key = MPI::Datatype::Create_keyval(MPI::Datatype::NULL_COPY_FN, count_deletion<MPI::Datatype>, &deletions);
#else
    key = MPI::Datatype::Create_keyval(MPI_TYPE_NULL_COPY_FN, count_deletion<MPI::Datatype>, &deletions);
#endif
    MPI::Datatype type = MPI::INT.Dup();
    type.Set_attr(key, &rank);
    MPI::Datatype copy = type.Dup();
    CHECK(!copy.Get_attr(key, &value));
    type.Free();
    copy.Free();
    CHECK_EQ(deletions, 3);
#ifndef MPICHS_HEADER
    key = MPI::Comm::Create_keyval(MPI_COMM_DUP_FN, count_deletion<MPI::Comm>, &deletions);
    MPI::COMM_SELF.Set_attr(key, &size);
    MPI::Intracomm own = MPI::COMM_SELF.Dup();
    CHECK(own.Get_attr(key, &value) && value == &size);
    own.Free();
    MPI::COMM_SELF.Delete_attr(key);
    CHECK_EQ(deletions, 5);
#endif
}

#define CHECK_THROWS(call, expected) \
    try { \
        call; \
        FAIL("%s threw nothing", #call); \
    } catch (MPI::Exception exception) { \
        CHECK_EQ(exception.Get_error_class(), expected); \
        CHECK(*exception.Get_error_string()); \
    }

static int handled;

template <class Object> static void note_error(Object &, int *code, ...) { handled = MPI::Get_error_class(*code); }

static void errors() {
    MPI::Intracomm comm = world.Dup();
    comm.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    MPI::Errhandler handler = comm.Get_errhandler();
    CHECK(handler == MPI::ERRORS_THROW_EXCEPTIONS);
    handler.Free();
    CHECK_THROWS(comm.Send(&rank, 1, MPI::INT, size, 0), MPI::ERR_RANK);
    CHECK_THROWS(opaque(comm).Send(&rank, -1, MPI::INT, 0, 0), MPI::ERR_COUNT);
    CHECK_THROWS(comm.Call_errhandler(MPI::ERR_OTHER), MPI::ERR_OTHER);
    int two[2] = {0, 0}, one;
    MPI::Request truncated = comm.Irecv(&one, 1, MPI::INT, rank, 0);
    comm.Send(two, 2, MPI::INT, rank, 0);
    CHECK_THROWS(truncated.Wait(), MPI::ERR_TRUNCATE);

    handler = MPI::Comm::Create_errhandler(note_error<MPI::Comm>);
    comm.Set_errhandler(handler);
    handler.Free();
    comm.Send(&rank, 1, MPI::INT, 0, -5);
    CHECK_EQ(handled, MPI::ERR_TAG);
    comm.Set_errhandler(MPI::ERRORS_RETURN);
    comm.Send(&rank, 1, MPI::INT, size, 0);
    comm.Free();

    world.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    CHECK_THROWS(MPI::INT.Create_contiguous(-1), MPI::ERR_COUNT);
    int own = MPI::Add_error_class(), code = MPI::Add_error_code(own);
    MPI::Add_error_string(code, "mine");
    CHECK_THROWS(world.Call_errhandler(code), own);
    world.Set_errhandler(MPI::ERRORS_ARE_FATAL);
}

static void windows() {
    int *cell = static_cast<int *>(MPI::Alloc_mem(sizeof(int), MPI::INFO_NULL)), got, deletions = 0;
    MPI::Win window = MPI::Win::Create(cell, sizeof(int), sizeof(int), MPI::INFO_NULL, world), &win = opaque(window);
    win.Fence(0);
    win.Put(&rank, 1, MPI::INT, right, 0, 1, MPI::INT);
    win.Fence(MPI::MODE_NOSUCCEED);
    win.Lock(MPI::LOCK_SHARED, right, 0);
    win.Get(&got, 1, MPI::INT, right, 0, 1, MPI::INT);
    win.Unlock(right);
    CHECK(*cell == left && got == rank);
    MPI::Errhandler handler = MPI::Win::Create_errhandler(note_error<MPI::Win>);
    win.Set_errhandler(handler);
    handler.Free();
    win.Call_errhandler(MPI::ERR_WIN);
    CHECK_EQ(handled, MPI::ERR_WIN);
    win.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    CHECK_THROWS(win.Unlock(right), MPI::ERR_RMA_SYNC);
    MPI::Win::Copy_attr_function *no_copy = 0;
    win.Set_attr(MPI::Win::Create_keyval(no_copy, count_deletion<MPI::Win>, &deletions), cell);
    win.Free();
    CHECK(MPI_Win(window) == MPI_WIN_NULL && deletions == 1);
    MPI::Free_mem(cell);
}

#ifndef MPICHS_HEADER
// A representation that stores each int as a byte.
static void widen(void *user, MPI::Datatype &, int count, void *file, MPI::Offset at, void *) {
    for (int i = 0; i < count; i++) static_cast<int *>(user)[at + i] = static_cast<char *>(file)[i];
}

static void narrow(void *user, MPI::Datatype &, int count, void *file, MPI::Offset at, void *) {
    for (int i = 0; i < count; i++) static_cast<char *>(file)[i] = static_cast<int *>(user)[at + i];
}

static void one_byte(const MPI::Datatype &, MPI::Aint &extent, void *) { extent = 1; }
#endif

static void files() {
    MPI::Info info = MPI::Info::Create();
    opaque(info).Set("cb_nodes", "1");
    int len, got = -1, mode = MPI::MODE_CREATE | MPI::MODE_RDWR | MPI::MODE_DELETE_ON_CLOSE;
    CHECK(opaque(info).Get_valuelen("cb_nodes", len) && len == 1 && info.Get_nkeys() == 1);
    MPI::File opened = MPI::File::Open(world, "data", mode, info), &file = opaque(opened);
    MPI::Status status;
    file.Set_view(0, MPI::INT, MPI::INT, "native", info);
    file.Write_at_all(rank, &rank, 1, MPI::INT, status);
    file.Sync();
    world.Barrier();
    file.Sync();
#if defined(OPEN_MPI) && !defined(TUTTI_MPI)
    file.Seek(right, MPI_SEEK_SET); // Open MPI's MPI::SEEK_SET has the value of <stdio.h>, which its C call refuses.
#else
    file.Seek(right, MPI::SEEK_SET);
#endif
    file.Iread(&got, 1, MPI::INT).Wait();
    CHECK(got == right && status.Get_count(MPI::INT) == 1 && file.Get_size() == size * int(sizeof(int)));
#ifndef MPICHS_HEADER
    MPI::Register_datarep("bytes", widen, narrow, one_byte, 0);
    file.Set_view(100, MPI::INT, MPI::INT, "bytes", info);
    file.Write_at_all(rank, &size, 1, MPI::INT);
    file.Read_at(rank, &got, 1, MPI::INT);
    CHECK(got == size && file.Get_size() == 100 + size);
#endif
    MPI::Errhandler handler = MPI::File::Create_errhandler(note_error<MPI::File>);
    file.Set_errhandler(handler);
    handler.Free();
    file.Call_errhandler(MPI::ERR_IO);
    CHECK_EQ(handled, MPI::ERR_IO);
    file.Close();
    MPI::FILE_NULL.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    CHECK_THROWS(MPI::File::Open(world, "absent", MPI::MODE_RDONLY, info), MPI::ERR_NO_SUCH_FILE);
    info.Free();
}

static int query(void *, MPI::Status &status) {
    status.Set_elements(MPI::INT, 7);
    status.Set_cancelled(false);
    return MPI::SUCCESS;
}

static int release(void *steps) { return *static_cast<int *>(steps) += 1, MPI::SUCCESS; }
static int cancel(void *steps, bool is_complete) { return *static_cast<int *>(steps) += is_complete ? 100 : 10, MPI::SUCCESS; }

static void generalized_requests() {
    int steps = 0;
#ifdef MPICHS_HEADER
    MPI::Grequest request = MPI::Grequest().Start(query, release, cancel, &steps);
#else
    MPI::Grequest request = MPI::Grequest::Start(query, release, cancel, &steps);
#endif
    MPI::Status status;
    request.Cancel();
    opaque(request).Complete();
    request.Wait(status);
    CHECK(status.Get_elements(MPI::INT) == 7 && steps == 11);
}

int main(int argc, char **argv) {
    CHECK(!MPI::Is_initialized());
    CHECK_EQ(MPI::Init_thread(argc, argv, MPI::THREAD_FUNNELED), MPI::THREAD_FUNNELED);
    rank = world.Get_rank(), size = MPI::COMM_WORLD.Get_size();
    left = (rank + size - 1) % size, right = (rank + 1) % size;
    double start = MPI::Wtime();
    messages();
    collectives();
    datatypes();
    communicators();
    attributes();
    errors();
    windows();
    files();
    generalized_requests();
    CHECK(MPI::Wtime() > start && fseek(tmpfile(), 0, SEEK_END) == 0);
    MPI::Finalize();
    CHECK(MPI::Is_finalized());
    if (rank == 0) puts("passed");
}

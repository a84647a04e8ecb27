// What one vendor's header accepts and the other's does not, and what only the standard has, as C++98.
// It spawns itself.
extern "C" {
#include "check.h"
}

static int copy_for_open_mpi(const MPI::Datatype &, int, void *, const void *, void *, bool &flag) { return flag = false; }
static int copy_for_mpich(const MPI::Datatype &, int, void *, void *, void *, bool &flag) { return flag = false; }
static int extent_for_mpich(const MPI::Datatype &, MPI::Aint &extent, void *) { return extent = 4, MPI::SUCCESS; }

static void through_a_constant(const MPI::Intracomm &comm, int key) {
    const int counts[1] = {1};
    int got;
    comm.Set_attr(key, 0);
    comm.Reduce_scatter(&key, &got, counts, MPI::INT, MPI::SUM);
    if (got != key) comm.Abort(1);
}

int main(int argc, char **argv) {
    MPI::Init(argc, argv);
    static char name[MPI::MAX_PROCESSOR_NAME];
    MPI::Get_processor_name(name, size);
    MPI::Intracomm comm = MPI::COMM_NULL;
    CHECK(comm == MPI_COMM_NULL && MPI_COMM_NULL == comm && !(comm != MPI::COMM_NULL));
    comm = MPI_COMM_SELF;
    MPI::Cartcomm grid = MPI::COMM_NULL;
    grid = MPI::COMM_NULL;
    through_a_constant(comm, MPI::Comm::Create_keyval(0, 0, 0));
    MPI::Datatype::Create_keyval(copy_for_open_mpi, MPI_TYPE_NULL_DELETE_FN, 0);
    MPI::Datatype::Create_keyval(copy_for_mpich, MPI::Datatype::NULL_DELETE_FN, 0);
    MPI::Register_datarep("same", MPI_CONVERSION_FN_NULL, MPI_CONVERSION_FN_NULL, extent_for_mpich, 0);

    MPI::Status status;
    MPI::Request request = comm.Isend(name, 1, MPI::CHAR, 0, 2);
    MPI_Recv(name + 1, 1, MPI::CHAR, 0, 2, comm, status);
    MPI_Wait(request, MPI_STATUS_IGNORE);
    MPI_Status in_c = status;
    CHECK(in_c.MPI_TAG == 2 && request == MPI::REQUEST_NULL && MPI::SEEK_CUR == MPI_SEEK_CUR && SEEK_CUR == 1);

    int own = 0, sources, destinations;
    bool is_weighted = true;
    MPI::Distgraphcomm loop = comm.Dist_graph_create_adjacent(1, &own, 1, &own, MPI::INFO_NULL, false);
    loop.Get_dist_neighbors_count(sources, destinations, is_weighted);
    CHECK(sources == 1 && destinations == 1 && !is_weighted && loop.Get_topology() == MPI::DIST_GRAPH);
    loop.Free();

    MPI::Intercomm other = MPI::Comm::Get_parent();
    const bool is_parent = other == MPI::COMM_NULL;
    if (is_parent) other = MPI::COMM_WORLD.Spawn(argv[0], MPI::ARGV_NULL, 2, MPI::INFO_NULL, 0);
    CHECK_EQ(other.Get_remote_size(), is_parent ? 2 : 1);
    other.Disconnect();
    rank = !is_parent;
    return check_finalize();
}

/* The functions that are more than a call of C with the same arguments. */
namespace MPI {

void Init() { check(MPI_Init(nullptr, nullptr)); }
void Init(int &argc, char **&argv) { check(MPI_Init(&argc, &argv)); }

int Init_thread(int required) {
    int provided = MPI_THREAD_SINGLE;
    check(MPI_Init_thread(nullptr, nullptr, required, &provided));
    return provided;
}

int Init_thread(int &argc, char **&argv, int required) {
    int provided = MPI_THREAD_SINGLE;
    check(MPI_Init_thread(&argc, &argv, required, &provided));
    return provided;
}

void Pcontrol(int level, ...) { check(MPI_Pcontrol(level)); }
double Wtick() { return MPI_Wtick(); }
double Wtime() { return MPI_Wtime(); }

int Status::Get_error() const { return handle.MPI_ERROR; }
int Status::Get_source() const { return handle.MPI_SOURCE; }
int Status::Get_tag() const { return handle.MPI_TAG; }
void Status::Set_error(int error) { handle.MPI_ERROR = error; }
void Status::Set_source(int source) { handle.MPI_SOURCE = source; }
void Status::Set_tag(int tag) { handle.MPI_TAG = tag; }

Cartcomm &Cartcomm::Clone() const { return *new Cartcomm(Dup()); }
Distgraphcomm &Distgraphcomm::Clone() const { return *new Distgraphcomm(Dup()); }
Graphcomm &Graphcomm::Clone() const { return *new Graphcomm(Dup()); }
Intercomm &Intercomm::Clone() const { return *new Intercomm(Dup()); }
Intracomm &Intracomm::Clone() const { return *new Intracomm(Dup()); }

void Comm::Alltoallw(const void *sendbuf, const int sendcounts[], const int sdispls[], const Datatype sendtypes[],
                     void *recvbuf, const int recvcounts[], const int rdispls[], const Datatype recvtypes[]) const {
    int is_inter = 0, peers = 0;
    int code = PMPI_Comm_test_inter(handle, &is_inter);
    if (code == MPI_SUCCESS) code = (is_inter ? PMPI_Comm_remote_size : PMPI_Comm_size)(handle, &peers);
    if (code != MPI_SUCCESS) return check(code);
    C_array<MPI_Datatype, const Datatype> sent(sendbuf == MPI_IN_PLACE ? nullptr : sendtypes, peers);
    C_array<MPI_Datatype, const Datatype> received(recvtypes, peers);
    check(MPI_Alltoallw(sendbuf, sendcounts, sdispls, sent.get(), recvbuf, recvcounts, rdispls, received.get(), handle));
}

Intercomm Intracomm::Spawn(const char *command, const char *argv[], int maxprocs, const Info &info, int root) const {
    return Intracomm::Spawn(command, argv, maxprocs, info, root, MPI_ERRCODES_IGNORE);
}

Intercomm Intracomm::Spawn(const char *command, const char *argv[], int maxprocs, const Info &info, int root,
                           int errcodes[]) const {
    MPI_Comm children = MPI_COMM_NULL;
    check(MPI_Comm_spawn(command, const_cast<char **>(argv), maxprocs, info, root, handle, &children, errcodes));
    return children;
}

Intercomm Intracomm::Spawn_multiple(int count, const char *commands[], const char **argvs[], const int maxprocs[],
                                    const Info infos[], int root) {
    return Intracomm::Spawn_multiple(count, commands, argvs, maxprocs, infos, root, MPI_ERRCODES_IGNORE);
}

Intercomm Intracomm::Spawn_multiple(int count, const char *commands[], const char **argvs[], const int maxprocs[],
                                    const Info infos[], int root, int errcodes[]) {
    int rank = MPI_UNDEFINED;
    if (int code = PMPI_Comm_rank(handle, &rank)) return check(code), Intercomm();
    /* Only the root's arrays mean anything. */
    C_array<MPI_Info, const Info> c_infos(rank == root ? infos : nullptr, count);
    MPI_Comm children = MPI_COMM_NULL;
    check(MPI_Comm_spawn_multiple(count, const_cast<char **>(commands), const_cast<char ***>(argvs), maxprocs,
                                  c_infos.get(), root, handle, &children, errcodes));
    return children;
}

Cartcomm Cartcomm::Sub(const bool remain_dims[]) const {
    int ndims = 0;
    if (int code = PMPI_Cartdim_get(handle, &ndims)) return check(code), Cartcomm();
    MPI_Comm part = MPI_COMM_NULL;
    check(MPI_Cart_sub(handle, C_array<int, const bool>(remain_dims, ndims).get(), &part));
    return part;
}

void Graphcomm::Get_dims(int nnodes[], int nedges[]) const { check(MPI_Graphdims_get(handle, nnodes, nedges)); }

Distgraphcomm Intracomm::Dist_graph_create(int n, const int sources[], const int degrees[], const int destinations[],
                                           const Info &info, bool reorder) const {
    return Dist_graph_create(n, sources, degrees, destinations, MPI_UNWEIGHTED, info, reorder);
}

Distgraphcomm Intracomm::Dist_graph_create_adjacent(int indegree, const int sources[], int outdegree,
                                                    const int destinations[], const Info &info, bool reorder) const {
    return Dist_graph_create_adjacent(indegree, sources, MPI_UNWEIGHTED, outdegree, destinations, MPI_UNWEIGHTED, info,
                                      reorder);
}

void Distgraphcomm::Get_dist_neighbors_count(int &indegree, int &outdegree, bool &weighted) const {
    int flag = 0;
    check(MPI_Dist_graph_neighbors_count(handle, &indegree, &outdegree, &flag));
    weighted = flag;
}

bool Win::Get_attr(const Win &win, int keyval, void *value) const { return win.Get_attr(keyval, value); }

} // namespace MPI

// Times one collective in SimGrid's SMPI, on the machine of Tutti's cost model.
//
// Usage: smpi [--cfg=...] NODES NUMAS CACHES CORES EAGER {LATENCY OVERHEAD PER_BYTE}x4 COPY COMBINE COLLECTIVE BYTES...
// For each length it prints the time from when all ranks call until the last returns. Times are in nanoseconds.
//
// Each rank has a host, so that the link between two can depend on their level. SMPI itself charges nothing for copying
// and combining within a rank, and really moves every byte, so this program replaces the functions that do those.

#include <simgrid/kernel/resource/NetworkModelIntf.hpp>
#include <simgrid/s4u.hpp>
#include <smpi/smpi.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstring>
#include <unordered_map>

namespace s4u = simgrid::s4u;

extern "C" void* __memset_chk(void*, int, size_t, size_t) noexcept;

constexpr double NANOSECOND = 1e-9;
constexpr int NETWORK = 3;
// SMPI adds this to the length of every message.
constexpr size_t ENVELOPE = 16;
// Long buffers all lie in one range of addresses that has no memory.
constexpr size_t NOWHERE_BYTES = size_t{1} << 40, SHORTEST_NOWHERE = 64 << 10;

static int nodes, numas, caches, cores;
static size_t eager;
static struct { double latency, overhead, per_byte; } links[4];
static double copy_cost, combine_cost;
static std::string collective;
static std::vector<size_t> lengths;

static std::vector<s4u::Host*> hosts;
static std::unordered_map<const s4u::Host*, int> ranks;
static char* nowhere;
static bool is_timing;

static int per_node() { return numas * caches * cores; }

static int level(const s4u::Host* from, const s4u::Host* to) {
    int a = ranks.at(from), b = ranks.at(to);
    auto differ = [&](int width) { return a / width != b / width; };
    return differ(cores) + differ(caches * cores) + differ(per_node());
}

static bool is_nowhere(const void* address) {
    return nowhere && reinterpret_cast<size_t>(address) - reinterpret_cast<size_t>(nowhere) < NOWHERE_BYTES;
}

extern "C" void* memcpy(void* to, const void* from, size_t len) noexcept {
    return is_nowhere(to) || is_nowhere(from) ? to : memmove(to, from, len);
}

extern "C" void* memset(void* to, int byte, size_t len) noexcept {
    return is_nowhere(to) ? to : __memset_chk(to, byte, len, len);
}

void* operator new[](size_t len) {
    return is_timing && len >= SHORTEST_NOWHERE ? nowhere + NOWHERE_BYTES / 2 : operator new(len);
}

void operator delete[](void* address) noexcept {
    if (!is_nowhere(address)) operator delete(address);
}

void operator delete[](void* address, size_t) noexcept { operator delete[](address); }

static size_t bytes_of(int count, MPI_Datatype type) {
    int size;
    PMPI_Type_size(type, &size);
    return static_cast<size_t>(count) * size;
}

static void charge(size_t len, double per_byte) {
    if (is_timing && len > 0) s4u::this_actor::sleep_for(len * per_byte * NANOSECOND);
}

namespace simgrid::smpi {
class Comm {
public:
    void init_smp();
};

class Datatype {
public:
    static int copy(const void* from, int count, MPI_Datatype type, void* to, int, MPI_Datatype);
};

class Op {
public:
    void apply(const void* from, void* to, const int* count, MPI_Datatype type) const;
};

int Datatype::copy(const void* from, int count, MPI_Datatype type, void* to, int, MPI_Datatype) {
    if (from == to) return MPI_SUCCESS;
    if (!is_timing) memcpy(to, from, bytes_of(count, type));
    charge(bytes_of(count, type), copy_cost);
    return MPI_SUCCESS;
}

// SMPI uses one result itself: whether the ranks of every node are in a block. Each says so, so none need be combined.
void Op::apply(const void*, void*, const int* count, MPI_Datatype type) const {
    charge(bytes_of(*count, type), combine_cost);
}
}  // namespace simgrid::smpi

// SMPI's selectors have no scan, and its own has every rank send to every later one. So here are the two libraries'.
static void scan_in_chain(int rank, size_t bytes) {
    charge(bytes, copy_cost);
    if (rank > 0) {
        MPI_Recv(nowhere, bytes, MPI_BYTE, rank - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        charge(bytes, combine_cost);
    }
    if (rank + 1 < nodes * per_node()) MPI_Send(nowhere, bytes, MPI_BYTE, rank + 1, 0, MPI_COMM_WORLD);
}

static void scan_by_doubling(int rank, size_t bytes) {
    charge(2 * bytes, copy_cost);
    for (int bit = 1; bit < nodes * per_node(); bit *= 2) {
        int peer = rank ^ bit;
        if (peer >= nodes * per_node()) continue;
        MPI_Sendrecv(nowhere, bytes, MPI_BYTE, peer, 0, nowhere + bytes, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        charge(peer < rank ? 2 * bytes : bytes, combine_cost);
    }
}

static void call(int rank, size_t bytes) {
    int size = hosts.size(), count = bytes / sizeof(double);
    char *in = nowhere, *out = nowhere + NOWHERE_BYTES / 4;
    std::vector<int> counts(size, count);
    MPI_Datatype type = MPI_DOUBLE;
    MPI_Comm world = MPI_COMM_WORLD;
    if (collective == "barrier") MPI_Barrier(world);
    else if (collective == "bcast") MPI_Bcast(in, count, type, 0, world);
    else if (collective == "reduce") MPI_Reduce(in, out, count, type, MPI_SUM, 0, world);
    else if (collective == "allreduce") MPI_Allreduce(in, out, count, type, MPI_SUM, world);
    else if (collective == "scan-ompi") scan_in_chain(rank, bytes);
    else if (collective == "scan-mpich") scan_by_doubling(rank, bytes);
    else if (collective == "gather") MPI_Gather(in, count, type, out, count, type, 0, world);
    else if (collective == "scatter") MPI_Scatter(in, count, type, out, count, type, 0, world);
    else if (collective == "allgather") MPI_Allgather(in, count, type, out, count, type, world);
    else if (collective == "alltoall") MPI_Alltoall(in, count, type, out, count, type, world);
    else if (collective == "reduce_scatter") MPI_Reduce_scatter(in, out, counts.data(), type, MPI_SUM, world);
    else xbt_die("there is no collective %s", collective.c_str());
}

static void run_rank(int rank, s4u::BarrierPtr barrier) {
    MPI_Init(nullptr, nullptr);
    // Some algorithms know of nodes, which SMPI finds by the hosts that ranks share. Only then do they move apart.
    if (collective == "barrier" || collective == "bcast" || collective == "reduce" || collective == "allreduce") {
        MPI_COMM_WORLD->init_smp();
    }
    barrier->wait();
    s4u::this_actor::set_host(hosts[rank]);
    is_timing = true;
    for (size_t bytes : lengths) {
        barrier->wait();
        double start = s4u::Engine::get_clock();
        call(rank, bytes);
        barrier->wait();
        if (rank == 0) printf("%.1f\n", (s4u::Engine::get_clock() - start) / NANOSECOND);
    }
    barrier->wait();
    fflush(stdout);
    _Exit(0);
}

// A message crosses two NICs, or within a node the receiver's core. Every route has a latency of a nanosecond, and a
// core moves a byte in that time, so that the factors below can give each level its own costs.
static void build_platform() {
    auto* zone = s4u::create_full_zone("cluster");
    std::vector<s4u::Link*> cores;
    std::vector<s4u::SplitDuplexLink*> nics;
    for (int node = 0; node < nodes; node++) {
        double bandwidth = 1 / (links[NETWORK].per_byte * NANOSECOND);
        nics.push_back(zone->create_split_duplex_link("nic" + std::to_string(node), bandwidth));
        nics.back()->set_latency(NANOSECOND / 2);
    }
    for (int rank = 0; rank < nodes * per_node(); rank++) {
        hosts.push_back(zone->create_host("rank" + std::to_string(rank), 1e9));
        ranks[hosts.back()] = rank;
        cores.push_back(zone->create_link("core" + std::to_string(rank), 1 / NANOSECOND)->set_latency(NANOSECOND));
    }
    using Way = s4u::LinkInRoute;
    for (auto* from : hosts) {
        for (auto* to : hosts) {
            int at = level(from, to), a = ranks[from], b = ranks[to];
            auto route = at < NETWORK ? std::vector{Way(cores[b])}
                                      : std::vector{Way(nics[a / per_node()], Way::Direction::UP),
                                                    Way(nics[b / per_node()], Way::Direction::DOWN)};
            zone->add_route(from->get_netpoint(), to->get_netpoint(), nullptr, nullptr, route, false);
        }
    }
    zone->seal();

    // An eager message within a node is copied by its two ends, so its flight takes no bandwidth.
    zone->get_network_model()->set_bw_factor_cb([](double len, auto* from, auto* to, auto&, auto&) {
        int at = level(from, to);
        return at == NETWORK ? 1 : len <= eager + ENVELOPE ? 1e6 : 1 / links[at].per_byte;
    });
    zone->get_network_model()->set_lat_factor_cb([](double len, auto* from, auto* to, auto&, auto&) {
        auto link = links[level(from, to)];
        // SMPI charges a receiver's overhead only for eager messages.
        double rendezvous = (level(from, to) == NETWORK ? 3 : 2) * link.latency + link.overhead;
        return len <= eager + ENVELOPE ? link.latency : rendezvous;
    });
    auto send = [](size_t len, s4u::Host* from, s4u::Host* to) {
        return (links[level(from, to)].overhead + (len <= eager ? len * copy_cost : 0)) * NANOSECOND;
    };
    smpi_register_op_cost_callback(SmpiOperation::SEND, send);
    smpi_register_op_cost_callback(SmpiOperation::ISEND, send);
    smpi_register_op_cost_callback(SmpiOperation::RECV, [](size_t len, s4u::Host* from, s4u::Host* to) {
        int at = level(from, to);
        return (links[at].overhead + len * (at == NETWORK ? copy_cost : links[at].per_byte)) * NANOSECOND;
    });
}

int main(int argc, char** argv) {
    smpi_init_options();
    s4u::Engine engine(&argc, argv);
    char** next = argv + 1;
    auto word = [&] {
        xbt_assert(next < argv + argc, "too few arguments");
        return std::string(*next++);
    };
    for (int* count : {&nodes, &numas, &caches, &cores}) *count = std::stoi(word());
    eager = std::stoul(word());
    for (auto& link : links) {
        for (double* cost : {&link.latency, &link.overhead, &link.per_byte}) *cost = std::stod(word());
    }
    for (double* cost : {&copy_cost, &combine_cost}) *cost = std::stod(word());
    for (collective = word(); next < argv + argc;) lengths.push_back(std::stoul(word()));

    for (const char* setting : {"network/model:CM02", "network/crosstraffic:0", "network/TCP-gamma:1e18",
                                "surf/precision:1e-12", "smpi/simulate-computation:no", "smpi/wtime:0",
                                "contexts/stack-size:256"}) {
        s4u::Engine::set_config(setting);
    }
    for (std::string name : {"smpi/async-small-thresh:", "smpi/send-is-detached-thresh:"}) {
        s4u::Engine::set_config(name + std::to_string(eager + 1));
    }
    void* range = mmap(nullptr, NOWHERE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    xbt_assert(range != MAP_FAILED, "cannot reserve addresses");
    nowhere = static_cast<char*>(range);

    SMPI_init();
    build_platform();
    SMPI_app_instance_register("job", nullptr, hosts.size());
    auto barrier = s4u::Barrier::create(hosts.size());
    for (size_t rank = 0; rank < hosts.size(); rank++) {
        auto actor = s4u::Actor::init("rank", hosts[rank - rank % per_node()]);
        actor->set_property("instance_id", "job");
        actor->set_property("rank", std::to_string(rank));
        actor->start([rank, barrier] { run_rank(rank, barrier); });
    }
    engine.run();
    return 1;
}

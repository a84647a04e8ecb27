/* A libfabric whose providers are those of real cards. Each reports what its manual and source say, and ends the process
 * if a call breaks one of its rules. The bytes move by the real `tcp;ofi_rxm`.
 *
 *   MOCK_PROVIDERS  those to offer, such as "verbs cxi"; all by default
 *   MOCK_NICS       how many NICs each has; NIC n is at 0fab:0n:00.0
 *   MOCK_SLOW_NIC   the one that is a management port
 *   MOCK_LONGEST    a lower limit on a read or a write
 *   MOCK_PINNED     the longest registration of the program's own memory that succeeds
 *   MOCK_TRACE      if set, it prints what each rank opens, registers and reads
 */
#include "stand_in.h"
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define GIB ((size_t)1 << 30)
#define PINNED (FI_MR_ALLOCATED | FI_MR_PROV_KEY)
#define REQUIRE(condition) ((condition) ? (void)0 : (dprintf(2, "mock: broken rule: %s\n", #condition), abort()))
#define TRACE(format, ...) \
    (void)(getenv("MOCK_TRACE") && dprintf(1, "mock: rank %s " format "\n", getenv("MPI_LOCALRANKID"), __VA_ARGS__))

/* In libfabric's order. `local` is the FI_MR_LOCAL that a provider takes up if it is offered. */
static const struct provider {
    const char *title, *name, *nic, *fork_switch;
    uint64_t caps, mode;
    int mr_mode, local, has_wait_object, is_unordered;
    size_t inject, send, rma, receives;
} providers[] = {
    {"efa-direct", "efa", "rdmap", "FI_EFA_FORK_SAFE", FI_HMEM, FI_CONTEXT2, PINNED | FI_MR_VIRT_ADDR | FI_MR_LOCAL, 0, 0, 1, 32, 8928, GIB, 4096},
    {"efa", "efa", "rdmap", "FI_EFA_FORK_SAFE", FI_HMEM | FI_ATOMIC, 0, PINNED | FI_MR_VIRT_ADDR, FI_MR_LOCAL, 0, 1, 4096, SIZE_MAX, SIZE_MAX, 8192},
    {"opx", "opx", "hfi1_", NULL, FI_ATOMIC, FI_CONTEXT2, 0, 0, 0, 0, 16, 4 * GIB - 1, 4 * GIB - 1, 4096},
    {"verbs", "verbs;ofi_rxm", "mlx5_", "RDMAV_FORK_SAFE", FI_HMEM | FI_ATOMIC, 0, PINNED | FI_MR_VIRT_ADDR, FI_MR_LOCAL, 1, 0, 192, GIB, GIB, 1024},
    {"psm3", "psm3", "irdma", NULL, FI_ATOMIC, FI_CONTEXT, 0, 0, 1, 0, 64, 4 * GIB - 4096, 4 * GIB - 4096, 4096},
    {"cxi", "cxi", "cxi", "CXI_FORK_SAFE", FI_HMEM | FI_ATOMIC, 0, PINNED | FI_MR_ENDPOINT, 0, 1, 0, 192, 4 * GIB - 1, 4 * GIB - 1, 1024},
};

/* The context of a domain, and of all that is opened in it. */
struct card {
    const struct provider *provider;
    char nic[32];
    uint64_t caps;
    int mr_mode, bound_regions, receives, has_read;
    /* The descriptor that was given out, and the real one, which it follows only while it is armed. */
    int wait_object, real_wait_object;
};

/* The context of a memory region, and its descriptor. */
struct region {
    struct card *card;
    const char *start;
    size_t len;
    uint64_t access, key;
    int is_bound;
};

static struct fi_info *real_info;
static struct fi_ops real_region, own_region, real_queue, own_queue, real_endpoint, own_endpoint;
static struct fi_ops_ep own_ep;
static struct fi_ops_atomic real_atomic, own_atomic;

static size_t number(const char *name, size_t otherwise) { return getenv(name) ? strtoull(getenv(name), NULL, 0) : otherwise; }
static int is(const struct card *card, const char *title) { return !strcmp(card->provider->title, title); }
static struct card *card_of(struct fid_ep *ep) { return ep->fid.context; }
static size_t longest_rma(const struct provider *provider) { return number("MOCK_LONGEST", provider->rma); }

/* Memory regions. Where a provider takes addresses, the key holds the start, so that an origin can work out the offset. */

static int region_close(struct fid *fid) {
    struct region *region = fid->context;
    region->card->bound_regions -= region->is_bound;
    region->len = 0;
    ((struct fid_mr *)fid)->key = region->key;
    return real_region.close(fid);
}

static int region_bind(struct fid *fid, struct fid *ep, uint64_t flags) {
    struct region *region = fid->context;
    REQUIRE(region->card->mr_mode & FI_MR_ENDPOINT && ep->context == region->card && !flags);
    region->is_bound = 1, region->card->bound_regions++;
    return 0;
}

static int region_control(struct fid *fid, int command, void *argument) {
    struct region *region = fid->context;
    REQUIRE(command == FI_ENABLE && !argument && region->is_bound);
    ((struct fid_mr *)fid)->key = region->key;
    return 0;
}

static int own_reg(struct fid *fid, const void *start, size_t len, uint64_t access, uint64_t offset, uint64_t key,
                   uint64_t flags, struct fid_mr **mr, void *context) {
    static uint16_t serial;
    struct card *card = fid->context;
    REQUIRE(len > 0 && !offset && !flags && !context);
    if (!(access & FI_RECV) && len > number("MOCK_PINNED", SIZE_MAX)) return -FI_ENOMEM;
    if (card->mr_mode & FI_MR_PROV_KEY) key = (uintptr_t)start << 16 | __atomic_add_fetch(&serial, 1, __ATOMIC_RELAXED);
    struct region *region = memcpy(malloc(sizeof *region), &(struct region){card, start, len, access, key, 0}, sizeof *region);
    int result = real_mr.reg(fid, start, len, access, 0, key, 0, mr, region);
    if (result) return result;
    if (!own_region.close) own_region = real_region = *(*mr)->fid.ops, own_region.close = region_close;
    own_region.bind = region_bind, own_region.control = region_control;
    (*mr)->fid.ops = &own_region, (*mr)->mem_desc = region;
    if (card->mr_mode & FI_MR_ENDPOINT) (*mr)->key = FI_KEY_NOTAVAIL;
    size_t skipped = (uintptr_t)start % getpagesize();
    if (card->provider->fork_switch && getenv(card->provider->fork_switch))
        madvise((char *)start - skipped, len + skipped, MADV_DONTFORK);
    if (!(access & FI_RECV) && len > 1) TRACE("registers %zu bytes on %s", len, card->nic);
    return 0;
}

static int own_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags, struct fid_mr **mr) {
    struct card *card = fid->context;
    REQUIRE(attr->iov_count == 1 && (attr->iface == FI_HMEM_SYSTEM || card->caps & FI_HMEM));
    /* Its only GPUs are CUDA's first and HIP's second. */
    if (attr->iface != FI_HMEM_SYSTEM && attr->device.cuda != (attr->iface == FI_HMEM_ROCR)) return -FI_EINVAL;
    return own_reg(fid, attr->mr_iov->iov_base, attr->mr_iov->iov_len, attr->access, attr->offset, attr->requested_key,
                   flags, mr, attr->context);
}

/* Transfers. */

static void check_local(struct card *card, const void *start, size_t len, struct region *region, uint64_t access) {
    REQUIRE(region || !(card->mr_mode & FI_MR_LOCAL));
    if (!region) return;
    REQUIRE(region->card == card && (region->access & access) == access);
    REQUIRE((const char *)start >= region->start && (const char *)start + len <= region->start + region->len);
}

/* A provider that asks for a context may write all over it. */
static void *use_context(struct card *card, void *context) {
    uint64_t mode = card->provider->mode;
    return mode ? memset(context, 0xa5, mode & FI_CONTEXT2 ? sizeof(struct fi_context2) : sizeof(struct fi_context)) : context;
}

static uint64_t offset_of(struct card *card, uint64_t address, uint64_t key) {
    REQUIRE(key != FI_KEY_NOTAVAIL && (!(card->mr_mode & FI_MR_VIRT_ADDR) || address >= key >> 16));
    return card->mr_mode & FI_MR_VIRT_ADDR ? address - (key >> 16) : address;
}

static ssize_t own_recv(struct fid_ep *ep, void *start, size_t len, void *desc, fi_addr_t peer, void *context) {
    struct card *card = card_of(ep);
    check_local(card, start, len, desc, FI_RECV);
    REQUIRE(len <= card->provider->send && (size_t)++card->receives <= card->provider->receives);
    return real_msg.recv(ep, start, len, NULL, peer, use_context(card, context));
}

static ssize_t own_send(struct fid_ep *ep, const void *start, size_t len, void *desc, fi_addr_t peer, void *context) {
    struct card *card = card_of(ep);
    check_local(card, start, len, desc, FI_SEND);
    REQUIRE(len <= card->provider->send);
    if (len > 100000) TRACE("sends a large packet on %s", card->nic);
    return real_msg.send(ep, start, len, NULL, peer, use_context(card, context));
}

static ssize_t own_inject(struct fid_ep *ep, const void *start, size_t len, fi_addr_t peer) {
    REQUIRE(len <= card_of(ep)->provider->inject);
    return real_msg.inject(ep, start, len, peer);
}

static ssize_t own_read(struct fid_ep *ep, void *start, size_t len, void *desc, fi_addr_t peer, uint64_t address,
                        uint64_t key, void *context) {
    struct card *card = card_of(ep);
    check_local(card, start, len, desc, FI_READ);
    REQUIRE(len <= longest_rma(card->provider));
    if (!card->has_read++) TRACE("reads on %s", card->nic);
    return real_rma.read(ep, start, len, NULL, peer, offset_of(card, address, key), key, use_context(card, context));
}

static ssize_t own_writemsg(struct fid_ep *ep, const struct fi_msg_rma *given, uint64_t flags) {
    struct card *card = card_of(ep);
    struct fi_msg_rma message = *given;
    struct fi_rma_iov there = *given->rma_iov;
    REQUIRE(message.iov_count == 1 && message.rma_iov_count == 1 && there.len <= longest_rma(card->provider));
    check_local(card, message.msg_iov->iov_base, message.msg_iov->iov_len, message.desc ? *message.desc : NULL, FI_WRITE);
    there.addr = offset_of(card, there.addr, there.key);
    message.rma_iov = &there, message.desc = NULL, use_context(card, message.context);
    return real_rma.writemsg(ep, &message, flags);
}

static ssize_t own_readwrite(struct fid_ep *ep, const void *operand, size_t count, void *desc, void *result, void *result_desc,
                             fi_addr_t peer, uint64_t address, uint64_t key, enum fi_datatype type, enum fi_op op, void *context) {
    struct card *card = card_of(ep);
    REQUIRE(card->caps & FI_ATOMIC);
    check_local(card, operand, 8, desc, FI_WRITE), check_local(card, result, 8, result_desc, FI_READ);
    return real_atomic.readwrite(ep, operand, count, NULL, result, NULL, peer, offset_of(card, address, key), key, type, op,
                                 use_context(card, context));
}

static ssize_t own_compwrite(struct fid_ep *ep, const void *operand, size_t count, void *desc, const void *compared,
                             void *compared_desc, void *result, void *result_desc, fi_addr_t peer, uint64_t address,
                             uint64_t key, enum fi_datatype type, enum fi_op op, void *context) {
    struct card *card = card_of(ep);
    REQUIRE(card->caps & FI_ATOMIC);
    check_local(card, operand, 8, desc, FI_WRITE), check_local(card, compared, 8, compared_desc, FI_WRITE);
    check_local(card, result, 8, result_desc, FI_READ);
    return real_atomic.compwrite(ep, operand, count, NULL, compared, NULL, result, NULL, peer, offset_of(card, address, key),
                                 key, type, op, use_context(card, context));
}

/* Completions. A card's descriptor is signalled only after fi_trywait, and PSM's not at all without a thread of its own. */

static void arm(struct card *card, uint32_t events) {
    epoll_ctl(card->wait_object, EPOLL_CTL_MOD, card->real_wait_object, &(struct epoll_event){.events = events});
}

static int queue_control(struct fid *fid, int command, void *argument) {
    struct card *card = fid->context;
    REQUIRE(command == FI_GETWAIT && !real_queue.control(fid, command, &card->real_wait_object));
    *(int *)argument = card->wait_object = epoll_create1(EPOLL_CLOEXEC);
    return epoll_ctl(card->wait_object, EPOLL_CTL_ADD, card->real_wait_object, &(struct epoll_event){0});
}

static int own_trywait(struct fid_fabric *fabric, struct fid **queues, int count) {
    struct card *card = queues[0]->context;
    int result = real_fabric.trywait(fabric, queues, count);
    if (!result && !is(card, "psm3")) arm(card, EPOLLIN);
    return result;
}

static ssize_t own_cq_read(struct fid_cq *cq, void *room, size_t count) {
    struct card *card = cq->fid.context;
    struct fi_cq_msg_entry *entries = room;
    ssize_t found = real_cq.read(cq, room, count);
    for (ssize_t i = 0; i < found; i++) card->receives -= !!(entries[i].flags & FI_RECV);
    if (found > 1 && card->provider->is_unordered) {
        struct fi_cq_msg_entry first = entries[0];
        entries[0] = entries[found - 1], entries[found - 1] = first;
    }
    return found;
}

static int own_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq, void *context) {
    struct card *card = domain->fid.context;
    REQUIRE(attr->format == FI_CQ_FORMAT_MSG && !context);
    if (attr->wait_obj != FI_WAIT_NONE && !card->provider->has_wait_object) return -FI_ENOSYS;
    int result = real_domain.cq_open(domain, attr, cq, card);
    if (result) return result;
    if (!own_cq.read) own_cq = real_cq = *(*cq)->ops, own_queue = real_queue = *(*cq)->fid.ops;
    own_cq.read = own_cq_read, (*cq)->ops = &own_cq, own_queue.control = queue_control, (*cq)->fid.ops = &own_queue;
    return 0;
}

/* Opening. */

static int own_getopt(fid_t fid, int level, int option, void *value, size_t *len) {
    enum { MAX_MSG_SIZE = 12, MAX_RMA_SIZE = 14, INJECT_MSG_SIZE = 16 };
    const struct provider *provider = ((struct card *)fid->context)->provider;
    REQUIRE(level == FI_OPT_ENDPOINT && *len == sizeof(size_t));
    if (strcmp(provider->name, "efa") || (option != MAX_MSG_SIZE && option != MAX_RMA_SIZE && option != INJECT_MSG_SIZE))
        return -FI_ENOPROTOOPT;
    *(size_t *)value = option == MAX_MSG_SIZE ? provider->send : option == MAX_RMA_SIZE ? longest_rma(provider) : provider->inject;
    return 0;
}

static int endpoint_close(struct fid *fid) {
    REQUIRE(((struct card *)fid->context)->bound_regions == 0);
    return real_endpoint.close(fid);
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep, void *context) {
    struct card *card = domain->fid.context;
    REQUIRE(info->caps == card->caps && !context);
    int result = real_domain.endpoint(domain, real_info, ep, card);
    if (result) return result;
    if (!own_msg.recv) {
        own_msg = real_msg = *(*ep)->msg, own_rma = real_rma = *(*ep)->rma, own_atomic = real_atomic = *(*ep)->atomic;
        own_endpoint = real_endpoint = *(*ep)->fid.ops, own_ep = *(*ep)->ops;
        own_msg.recv = own_recv, own_msg.send = own_send, own_msg.inject = own_inject;
        own_rma.read = own_read, own_rma.writemsg = own_writemsg;
        own_atomic.readwrite = own_readwrite, own_atomic.compwrite = own_compwrite;
        own_endpoint.close = endpoint_close, own_ep.getopt = own_getopt;
    }
    (*ep)->msg = &own_msg, (*ep)->rma = &own_rma, (*ep)->fid.ops = &own_endpoint, (*ep)->ops = &own_ep;
    (*ep)->atomic = card->provider->caps & FI_ATOMIC ? &own_atomic : NULL;
    return 0;
}

/* Whether libfabric 1 could start the monitor that the environment names. Its default patches mmap, and always starts. */
static int monitor_starts(const char *monitor) {
    return strcmp(monitor, "userfaultfd") ? strcmp(monitor, "disabled") != 0 : close(syscall(SYS_userfaultfd, 0)) == 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain, void *context) {
    const char *monitor = getenv("FI_MR_CACHE_MONITOR") ? getenv("FI_MR_CACHE_MONITOR") : "default";
    struct card *card = calloc(1, sizeof *card);
    REQUIRE(!context);
    for (card->provider = providers; !is(card, info->fabric_attr->name);) card->provider++;
    snprintf(card->nic, sizeof card->nic, "%s", info->nic->device_attr->name);
    card->caps = info->caps, card->mr_mode = info->domain_attr->mr_mode;
    int has_cache = is(card, "efa") ? !(card->mr_mode & FI_MR_LOCAL) : is(card, "cxi") && strcmp(monitor, "disabled");
    if (has_cache && !monitor_starts(monitor)) return -FI_ENOSYS;
    int result = real_fabric.domain(fabric, real_info, domain, card);
    if (result) return result;
    if (!own_domain.endpoint) own_domain = real_domain = *(*domain)->ops, own_mr = real_mr = *(*domain)->mr;
    own_domain.endpoint = open_endpoint, own_domain.cq_open = own_cq_open, (*domain)->ops = &own_domain;
    own_mr.reg = own_reg, own_mr.regattr = own_regattr, (*domain)->mr = &own_mr;
    if (number("MPI_LOCALNRANKS", 1) > 1)
        TRACE("opens %s on %s, monitor %s%s", card->provider->title, card->nic, monitor, card->mr_mode & FI_MR_LOCAL ? ", FI_MR_LOCAL" : "");
    return 0;
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context) {
    REQUIRE(attr && real_info);
    int result = REAL(fi_fabric, "FABRIC_1.1")(real_info->fabric_attr, fabric, context);
    if (result) return result;
    if (!own_fabric.domain) own_fabric = real_fabric = *(*fabric)->ops;
    own_fabric.domain = open_domain, own_fabric.trywait = own_trywait, (*fabric)->ops = &own_fabric;
    return 0;
}

/* A NIC's description is never freed, so its copies can be the same. */
static int nic_control(struct fid *fid, int command, void *copy) { return command == FI_DUP ? *(void **)copy = fid, 0 : -FI_ENOSYS; }

static struct fi_info *offer(const struct provider *provider, const struct fi_info *hints, size_t index) {
    static struct fi_ops nic_ops = {.size = sizeof nic_ops, .control = nic_control};
    struct { struct fid_nic nic; struct fi_device_attr device; struct fi_bus_attr bus; struct fi_link_attr link; } *it = calloc(1, sizeof *it);
    struct fi_info *info = fi_dupinfo(real_info);
    REQUIRE(asprintf(&it->device.name, "%s%zu", provider->nic, index) > 0);
    REQUIRE(asprintf(&info->domain_attr->name, "%s%s", it->device.name, strcmp(provider->name, "efa") ? "" : "-rdm") > 0);
    it->bus = (struct fi_bus_attr){FI_BUS_PCI, {{0xfab, index, 0, 0}}};
    it->link.state = FI_LINK_UP, it->link.speed = (index == number("MOCK_SLOW_NIC", -1) ? 25 : 200) * 1000000000ul;
    it->nic = (struct fid_nic){{.ops = &nic_ops}, &it->device, &it->bus, &it->link, NULL}, info->nic = &it->nic;
    info->fabric_attr->prov_name = strdup(provider->name), info->fabric_attr->name = strdup(provider->title);
    info->caps = hints->caps, info->mode = provider->mode;
    info->domain_attr->mr_mode = provider->mr_mode | (hints->domain_attr->mr_mode & (provider->local | FI_MR_HMEM));
    info->domain_attr->mr_cnt = strcmp(provider->name, "cxi") ? 0 : 100;
    info->tx_attr->inject_size = provider->inject, info->rx_attr->size = provider->receives;
    /* This bounds sends and RMA together, so efa-direct's sends end far short of it. */
    info->ep_attr->max_msg_size = strcmp(provider->name, "efa") ? longest_rma(provider) : provider->rma;
    return info;
}

static int is_listed(const char *title) {
    char list[100], word[32];
    snprintf(list, sizeof list, " %s ", getenv("MOCK_PROVIDERS") ? getenv("MOCK_PROVIDERS") : title);
    return snprintf(word, sizeof word, " %s ", title) && strstr(list, word);
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags, const struct fi_info *hints,
               struct fi_info **list) {
    struct fi_info *plain = fi_dupinfo(NULL), **end = list;
    plain->caps = FI_MSG | FI_RMA | FI_ATOMIC, plain->ep_attr->type = FI_EP_RDM, plain->tx_attr->inject_size = 4096;
    plain->fabric_attr->prov_name = strdup("tcp;ofi_rxm"), plain->domain_attr->threading = hints->domain_attr->threading;
    int result = real_info ? 0 : REAL(fi_getinfo, "FABRIC_1.3")(version, node, service, flags, plain, &real_info);
    fi_freeinfo(plain), *list = NULL;
    for (const struct provider *it = providers; !result && it < providers + sizeof providers / sizeof *it; it++) {
        const char *named = hints->fabric_attr->prov_name;
        if (!is_listed(it->title) || (named && strncmp(named, it->name, strlen(named)))) continue;
        if (hints->caps & (FI_ATOMIC | FI_HMEM) & ~it->caps || it->mode & ~hints->mode || it->mr_mode & ~hints->domain_attr->mr_mode)
            continue;
        for (size_t nic = 0; nic < number("MOCK_NICS", 1); nic++) *end = offer(it, hints, nic), end = &(*end)->next;
    }
    return result ? result : *list ? 0 : -FI_ENODATA;
}

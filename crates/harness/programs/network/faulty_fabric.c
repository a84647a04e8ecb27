/* A libfabric in front of the real one, which reports what it sees. FAULT makes it `crash` or `hang` in its probe,
 * or run out of `contexts` on the second rank of a node.
 * With FAULT="CALL N RANK", the Nth such call of that rank on a node fails. The CALL `completion` is a transfer's end. */
#include "stand_in.h"
#include <signal.h>

static struct fi_ops_cm real_cm, own_cm;
static struct fi_ops_av real_av, own_av;

static int is(const char *fault) { return getenv("FAULT") && !strcmp(getenv("FAULT"), fault); }

static int fails(const char *call) {
    static int calls;
    char chosen[32];
    int nth, rank;
    if (!getenv("FAULT") || sscanf(getenv("FAULT"), "%31s %d %d", chosen, &nth, &rank) != 3) return 0;
    if (strcmp(call, chosen) || atoi(getenv("MPI_LOCALRANKID")) != rank || ++calls != nth) return 0;
    return dprintf(2, "injected: %s\n", call), 1;
}

static int own_reg(struct fid *fid, const void *buf, size_t len, uint64_t access, uint64_t offset, uint64_t key,
                   uint64_t flags, struct fid_mr **mr, void *context) {
    return fails("fi_mr_reg") ? -FI_ENOMEM : real_mr.reg(fid, buf, len, access, offset, key, flags, mr, context);
}

static ssize_t own_recv(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t peer, void *context) {
    return fails("fi_recv") ? -FI_ENOMEM : real_msg.recv(ep, buf, len, desc, peer, context);
}

static ssize_t own_send(struct fid_ep *ep, const void *buf, size_t len, void *desc, fi_addr_t peer, void *context) {
    return fails("fi_send") ? -FI_EIO : real_msg.send(ep, buf, len, desc, peer, context);
}

static ssize_t own_read(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t peer, uint64_t address,
                        uint64_t key, void *context) {
    return fails("fi_read") ? -FI_EIO : real_rma.read(ep, buf, len, desc, peer, address, key, context);
}

static ssize_t own_writemsg(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags) {
    return fails("fi_writemsg") ? -FI_EIO : real_rma.writemsg(ep, message, flags);
}

static ssize_t own_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t peer) {
    return fails("fi_inject") ? -FI_EIO : real_msg.inject(ep, buf, len, peer);
}

static int own_getname(fid_t fid, void *name, size_t *len) {
    return fails("fi_getname") ? -FI_EIO : real_cm.getname(fid, name, len);
}

/* A completion that is reported as a failure, from fi_cq_read until fi_cq_readerr has taken it. */
static struct fi_cq_msg_entry spoiled;
static int is_spoiled;

static ssize_t own_cq_read(struct fid_cq *cq, void *entries, size_t count) {
    if (!count) return real_cq.read(cq, entries, count); /* the provider's own call, in fi_trywait */
    if (fails("fi_cq_read")) return -FI_EIO;
    int spoils = getenv("FAULT") && !strncmp(getenv("FAULT"), "completion ", 11);
    ssize_t result = real_cq.read(cq, entries, spoils ? 1 : count);
    if (result != 1 || !fails("completion")) return result;
    spoiled = *(struct fi_cq_msg_entry *)entries, is_spoiled = 1;
    return -FI_EAVAIL;
}

static ssize_t own_cq_readerr(struct fid_cq *cq, struct fi_cq_err_entry *entry, uint64_t flags) {
    if (!is_spoiled) return real_cq.readerr(cq, entry, flags);
    entry->op_context = spoiled.op_context, entry->flags = spoiled.flags, entry->err = FI_EIO, is_spoiled = 0;
    return 1;
}

static int own_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq, void *context) {
    int result = fails("fi_cq_open") ? -FI_ENOMEM : real_domain.cq_open(domain, attr, cq, context);
    if (!result) own_cq = real_cq = *(*cq)->ops, own_cq.read = own_cq_read, own_cq.readerr = own_cq_readerr, (*cq)->ops = &own_cq;
    return result;
}

static int own_insert(struct fid_av *av, const void *names, size_t count, fi_addr_t *peers, uint64_t flags, void *context) {
    return fails("fi_av_insert") ? -FI_ENOMEM : real_av.insert(av, names, count, peers, flags, context);
}

static int own_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **av, void *context) {
    int result = fails("fi_av_open") ? -FI_ENOMEM : real_domain.av_open(domain, attr, av, context);
    if (!result) own_av = real_av = *(*av)->ops, own_av.insert = own_insert, (*av)->ops = &own_av;
    return result;
}

static int own_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep, void *context) {
    if (is("contexts") && !strcmp(getenv("MPI_LOCALRANKID"), "1")) return -FI_EBUSY;
    int result = fails("fi_endpoint") ? -FI_EIO : real_domain.endpoint(domain, info, ep, context);
    if (result) return result;
    own_msg = real_msg = *(*ep)->msg, own_msg.recv = own_recv, own_msg.send = own_send, (*ep)->msg = &own_msg;
    own_msg.inject = own_inject;
    own_cm = real_cm = *(*ep)->cm, own_cm.getname = own_getname, (*ep)->cm = &own_cm;
    own_rma = real_rma = *(*ep)->rma, own_rma.read = own_read, own_rma.writemsg = own_writemsg, (*ep)->rma = &own_rma;
    return 0;
}

static int own_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain, void *context) {
    int result = fails("fi_domain") ? -FI_ENOMEM : real_fabric.domain(fabric, info, domain, context);
    if (result) return result;
    own_domain = real_domain = *(*domain)->ops, own_domain.endpoint = own_endpoint, (*domain)->ops = &own_domain;
    own_domain.cq_open = own_cq_open, own_domain.av_open = own_av_open;
    own_mr = real_mr = *(*domain)->mr, own_mr.reg = own_reg, (*domain)->mr = &own_mr;
    return 0;
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context) {
    int result = fails("fi_fabric") ? -FI_ENOMEM : REAL(fi_fabric, "FABRIC_1.1")(attr, fabric, context);
    if (!result) own_fabric = real_fabric = *(*fabric)->ops, own_fabric.domain = own_open, (*fabric)->ops = &own_fabric;
    return result;
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags, const struct fi_info *hints,
               struct fi_info **list) {
    static int calls;
    if (!calls++) dprintf(1, "local rank %s of %s, key %s\n", getenv("MPI_LOCALRANKID"), getenv("MPI_LOCALNRANKS"), getenv("FI_PSM2_UUID"));
    if (is("crash")) raise(SIGSEGV);
    while (is("hang")) pause();
    return fails("fi_getinfo") ? -FI_ENOMEM : REAL(fi_getinfo, "FABRIC_1.3")(version, node, service, flags, hints, list);
}

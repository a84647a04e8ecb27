/* What the libraries that stand in for libfabric have in common. The real one is behind them. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(name, version) ((__typeof__(name) *)dlvsym(dlopen("libfabric.so.1", RTLD_NOW), #name, version))

/* The real provider's tables of functions, and the copies that take their place in its objects. */
static struct fi_ops_fabric real_fabric, own_fabric;
static struct fi_ops_domain real_domain, own_domain;
static struct fi_ops_mr real_mr, own_mr;
static struct fi_ops_msg real_msg, own_msg;
static struct fi_ops_rma real_rma, own_rma;
static struct fi_ops_cq real_cq, own_cq;

uint32_t fi_version(void) { return REAL(fi_version, "FABRIC_1.0")(); }
const char *fi_strerror(int code) { return REAL(fi_strerror, "FABRIC_1.0")(code); }
struct fi_info *fi_dupinfo(const struct fi_info *info) { return REAL(fi_dupinfo, "FABRIC_1.3")(info); }
void fi_freeinfo(struct fi_info *info) { REAL(fi_freeinfo, "FABRIC_1.3")(info); }

//! Open MPI's names that have no meaning in Tutti. Job scripts carry them, so they are accepted quietly.

/// Frameworks and families of settings: each is a name, and with `_` the start of names.
const FAMILIES: &str = "accelerator allocator atomic bml btl_base btl_ofi btl_openib btl_portals4 btl_self \
    btl_smcuda btl_uct btl_ugni btl_usnic btl_vader coll coll_adapt coll_base coll_basic coll_fca coll_han \
    coll_hcoll coll_libnbc coll_ml coll_sm coll_sync coll_tuned coll_ucc common crs dpm errmgr ess fbtl fcoll filem fs \
    grpcomm hook hwloc if io iof mca memheap memory mpool mtl odls ompi oob op opal orte osc oshmem part patcher \
    plm pmix pml prte prtebacktrace prtedl prtereachable ras rcache regx rmaps rml routed rtc schizo scoll sharedfp shmem smsc spml sshmem state \
    threads topo vprotocol";

/// Single settings, some of which Open MPI's launcher sets for its ranks.
const SETTINGS: &str = "btl_sm_backing_directory btl_sm_fbox_max btl_sm_fbox_size btl_sm_fbox_threshold \
    btl_sm_max_send_size btl_sm_segment_size btl_sm_use_knem btl_tcp_bandwidth btl_tcp_disable_family \
    btl_tcp_endpoint_cache btl_tcp_latency btl_tcp_links btl_tcp_max_send_size btl_tcp_progress_thread \
    btl_tcp_rcvbuf btl_tcp_sndbuf btl_tcp_use_nagle btl_tcp_warn_all_unfound_interfaces cpu_type initial_wdir \
    mpi_abort_delay mpi_abort_print_stack mpi_add_procs_cutoff mpi_keep_peer_hostnames \
    mpi_leave_pinned mpi_leave_pinned_pipeline mpi_no_free_handles mpi_oversubscribe mpi_paffinity_alone \
    mpi_param_check mpi_preconnect_all mpi_preconnect_mpi mpi_show_handle_leaks mpi_show_mpi_alloc_mem_leaks \
    mpi_spc_attach mpi_warn_on_fork mpi_yield_when_idle num_procs PREFIXES \
    bind_to bindto display map_by mapby output rank_by rankby rtos runtime_options";

/// The components of each framework that Tutti may have too.
const COMPONENTS: [(&str, &str); 5] = [
    ("btl", "gm mx openib portals4 scif smcuda uct udapl ugni usnic"),
    ("coll", "adapt basic cuda fca ftagree han hcoll inter libnbc ml monitoring self sm sync tuned ucc"),
    ("io", "ompio romio314 romio321 romio341"),
    ("osc", "monitoring portals4 pt2pt rdma sm ucx"),
    ("plm", "alps isolated lsf rsh slurm ssh tm"),
];

/// Whether `name` is exactly one of Open MPI's settings or frameworks.
pub(crate) fn is_setting(name: &str) -> bool {
    SETTINGS.split(' ').chain(FAMILIES.split(' ')).any(|known| known == name)
}

/// Whether `name` starts as a family of Open MPI's settings does.
pub(crate) fn is_in_family(name: &str) -> bool {
    FAMILIES.split(' ').any(|family| name.strip_prefix(family).is_some_and(|rest| rest.starts_with('_')))
}

/// Whether Open MPI's `framework` has the component `name`.
pub(crate) fn is_component(framework: &str, name: &str) -> bool {
    COMPONENTS.iter().any(|&(owner, names)| owner == framework && names.split(' ').any(|known| known == name))
}

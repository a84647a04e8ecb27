//! Every variable and MCA name that another MPI's launcher reads.

use std::ffi::OsStr;

use tutti_params::text;

use self::Effect::*;
use super::actions::{self, bind_with, map_by, set};
use super::hosts::{HostSource, Spelling};
use super::values::{count, flag, variable_names};
use super::variables::Values;
use super::{Request, Support, intel};
use crate::settings;

/// Names that have one effect.
pub(super) struct Row<E = Effect> {
    /// With spaces between. A `*` stands for any text, in names that no row has in full.
    pub(super) names: &'static str,
    pub(super) effect: E,
}

pub(super) enum Effect {
    /// The value is given to this option.
    Value(&'static str),
    /// If the value is true, this option and its values apply.
    Switch(&'static str),
    /// The value is given to this setting.
    Setting(&'static str),
    /// The value names the hosts of programs that have no others. The text is for the manual.
    Hosts(&'static str, fn(&OsStr) -> Result<HostSource, String>),
    /// Like `--timeout`. A job without its limit might run for ever, so a bad value is an error.
    TimeLimit,
    /// The text is for the manual.
    Custom(&'static str, fn(&mut Request, &str, &Values) -> Result<(), String>),
    Harmless(&'static str),
    /// It draws a message, unless the value is one of these words. `false` and `true` stand for all their spellings.
    Warns {
        unless: &'static str,
        why: &'static str,
    },
    /// It is in one of the launchers' families, and in no other row.
    Unknown,
}

impl Effect {
    pub(super) fn support(&self) -> Support {
        match self {
            Harmless(_) => Support::Harmless,
            Warns { .. } | Unknown => Support::Warns,
            _ => Support::Works,
        }
    }

    /// Whether leaving out this `value` would change the run.
    pub(super) fn matters(&self, value: &str) -> bool {
        let truth = flag(value).map(|truth| truth.to_string());
        match self {
            Harmless(_) => false,
            Switch(_) => flag(value) != Ok(false),
            Warns { unless, .. } => !unless
                .split(' ')
                .any(|word| word.eq_ignore_ascii_case(value) || truth.as_deref() == Ok(word)),
            _ => true,
        }
    }
}

/// The row for `name`, and its position.
pub(super) fn find<E>(table: &'static [Row<E>], name: &str) -> Option<(usize, &'static Row<E>)> {
    let matches = |pattern: &str| {
        let ends = pattern.split_once('*');
        ends.is_some_and(|(start, end)| name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)))
    };
    let first = |accepts: &dyn Fn(&str) -> bool| {
        table.iter().enumerate().find(|(_, row)| row.names.split_whitespace().any(accepts))
    };
    first(&|known| known == name).or_else(|| first(&matches))
}

pub(super) const fn row<E>(names: &'static str, effect: E) -> Row<E> {
    Row { names, effect }
}

const fn warns(names: &'static str, unless: &'static str, why: &'static str) -> Row {
    row(names, Warns { unless, why })
}

const INTERNAL: &str = "These choose how another launcher does its work.";
const FOR_RANKS: &str = "Another launcher sets these for its own processes.";
const EVERY_ADDRESS: &str = "Daemons try every address of a host.";
const NO_RESTARTS: &str = "Ranks are never restarted. With --with-ft ulfm, the others go on when one dies.";
const NO_MEMORY_BINDING: &str = "Memory is not bound. Put numactl before the program for that.";
const NO_SERVER: &str = "mpirun talks to no server or tool.";
const NO_TOOLS: &str = "Put the tool before the program, as in `mpirun -n 2 xterm -e gdb ./a.out`.";
const PORTS: Effect = Custom("Sets `launch_ports`, from FIRST:LAST or FIRST-LAST.", ports);

/// Of two rows that disagree, the later one holds.
pub(super) static VARIABLES: &[Row] = &[
    row(
        "HYDRA_HOST_FILE",
        Hosts("The hostfile, if no option names hosts. It is filled as Hydra would.", |path| {
            Ok(HostSource::file(path, Spelling::Hydra))
        }),
    ),
    row(
        "I_MPI_HYDRA_HOST_FILE",
        Hosts("The hostfile, if no option names hosts. It is filled as Intel MPI would.", |path| {
            Ok(HostSource::file(path, Spelling::Intel))
        }),
    ),
    row(
        "I_MPI_HYDRA_HOSTS_GROUP",
        Hosts("As `--hosts-group`, if no option names hosts.", |list| {
            HostSource::list(list, Spelling::Intel)
        }),
    ),
    row(
        "I_MPI_PERHOST HYDRA_PPN",
        Custom("As `-ppn`. `all` and `allcores` give a host a slot for each CPU or core.", |it, value, _| {
            let changed = match value {
                "all" => it.placement.set_default_slots("hwthreads"),
                "allcores" => it.placement.set_default_slots("cores"),
                _ => it.placement.set_per_node(count(value.as_ref())?),
            };
            changed.map_err(|error| error.0)
        }),
    ),
    row("MPIEXEC_UNIVERSE_SIZE", Value("usize")),
    row("HYDRA_RMK I_MPI_HYDRA_RMK", Value("rmk")),
    row(
        "HYDRA_LAUNCHER HYDRA_BOOTSTRAP I_MPI_HYDRA_BOOTSTRAP",
        Custom("As `--launcher`, unless `launch_agent` is set.", |it, value, _| match value {
            "ssh" | "slurm" | "srun" => {
                it.prefers_ssh = value == "ssh";
                Ok(())
            }
            _ => actions::launcher(it, value),
        }),
    ),
    row(
        "HYDRA_LAUNCHER_EXEC HYDRA_BOOTSTRAP_EXEC I_MPI_HYDRA_BOOTSTRAP_EXEC",
        Custom("Sets `launch_agent`, unless it names a scheduler's command.", |it, value, _| {
            match value.rsplit('/').next().unwrap_or(value) {
                "srun" => Ok(()),
                name @ ("qrsh" | "pbsdsh" | "pdsh" | "llspawn.stdio") => {
                    Err(format!("{name} does not take a host and a command as ssh does"))
                }
                _ => set(it, settings::AGENT.name(), value.as_ref()),
            }
        }),
    ),
    row(
        "HYDRA_LAUNCHER_EXTRA_ARGS HYDRA_LAUNCH_EXTRA_ARGS I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS",
        Setting("launch_agent_args"),
    ),
    row(
        "MPIEXEC_PORT_RANGE MPIEXEC_PORTRANGE MPICH_PORT_RANGE MPICH_PORTRANGE MPIR_CVAR_PORT_RANGE \
         MPIR_CVAR_PORTRANGE MPIR_PARAM_PORT_RANGE MPIR_PARAM_PORTRANGE I_MPI_PORT_RANGE",
        PORTS,
    ),
    row("I_MPI_JOB_TIMEOUT I_MPI_MPIEXEC_TIMEOUT", TimeLimit),
    row("MPIEXEC_TIMEOUT", TimeLimit),
    row(
        "I_MPI_JOB_STARTUP_TIMEOUT",
        Custom("As `--spawn-timeout`.", |it, value, _| match value {
            "-1" => Ok(()),
            _ => actions::start_timeout(it, value.as_ref()),
        }),
    ),
    row(
        "HYDRA_ENV I_MPI_HYDRA_ENV",
        Custom("With `none`, as `--genvnone`.", |it, value, _| match value {
            "all" => Ok(()),
            "none" => variable_names("*".as_ref()).map(|names| it.withheld = names),
            _ => Err(format!("`{value}` is not all or none")),
        }),
    ),
    row("I_MPI_FAULT_CONTINUE I_MPI_FAULT_NODE_CONTINUE", Switch("with-ft ulfm")),
    row("HYDRA_MAPPING", Value("map-by")),
    row("HYDRA_BINDING", Value("bind-to")),
    row(
        "I_MPI_PIN_PROCESSOR_LIST I_MPI_PIN_PROCS",
        Custom(
            "Binds each rank to the next CPU of a list, or as `all`, `allcores` or `allsocks` say.",
            |it, value, _| intel::processor_list(it, value),
        ),
    ),
    row(
        "I_MPI_PIN_DOMAIN",
        Custom(
            "Binds each rank to a part of the host, a number of CPUs, `omp`, `auto` or one of `[MASK,...]`.",
            |it, value, all| intel::domain(it, value, all.get("OMP_NUM_THREADS").map(String::as_str)),
        ),
    ),
    row(
        "I_MPI_PIN_ORDER",
        Custom(
            "Takes `compact`, `scatter`, and `bunch` or `spread`, which are alike here.",
            |it, value, _| intel::order(it, value),
        ),
    ),
    row(
        "I_MPI_PIN_PROCESSOR_EXCLUDE_LIST",
        Custom("Keeps ranks off these CPUs.", |it, value, _| {
            bind_with(it, |policy| policy.exclude_cpus(value))
        }),
    ),
    row(
        "I_MPI_PIN",
        Custom(
            "If false, as `--bind-to none`. If true, ranks are bound even to single cores.",
            |it, value, _| intel::pin(it, value),
        ),
    ),
    row("HYDRA_TOPO_DEBUG", Switch("report-bindings")),
    row("HYDRA_IFACE I_MPI_HYDRA_IFACE HYDRA_HOSTNAME_PROPAGATION", Harmless(EVERY_ADDRESS)),
    row(
        "I_MPI_JOB_RESPECT_PROCESS_PLACEMENT",
        Harmless("An allocation gives the slots, and `-ppn` always overrules them."),
    ),
    row(
        "HYDRA_DEBUG HYDRA_DEMUX HYDRA_TOPOLIB HYDRA_USE_LOCALHOST HYDRA_PROXY_RETRY_COUNT HYDRA_LAUNCHER_AUTOFORK \
         HYDRA_LAUNCHER_SSH_* HYDRA_BSTRAP_* I_MPI_HYDRA_DEBUG I_MPI_HYDRA_DEMUX I_MPI_HYDRA_TOPOLIB \
         I_MPI_HYDRA_BOOTSTRAP_AUTOFORK I_MPI_HYDRA_BRANCH_COUNT I_MPI_HYDRA_BSTRAP_KEEP_ALIVE I_MPI_HYDRA_CLEANUP \
         I_MPI_HYDRA_GDB_* I_MPI_HYDRA_LAUNCH_TYPE I_MPI_HYDRA_PMI_* I_MPI_HYDRA_PROXY_WAIT I_MPI_HYDRA_SERVICE_PORT \
         I_MPI_HYDRA_TREE_LEVEL I_MPI_HYDRA_UNIQUE_PROXIES I_MPI_JOB_CHECK_LIBS I_MPI_JOB_TRACE_LIBS \
         I_MPI_JOB_FAST_STARTUP I_MPI_JOB_SIGNAL_PROPAGATION I_MPI_MPIRUN_CLEANUP I_MPI_TMPDIR I_MPI_PIN_MODE \
         I_MPI_PIN_RESPECT_HCA I_MPI_PIN_RESPECT_INHERITANCE I_MPI_PIN_DISABLE_NUMA_AWARE_BUNCH \
         I_MPI_PIN_FAKE_AFFINITY_DISABLE I_MPI_PIN_SHOW_REAL_MASK I_MPI_PIN_UNFOLD_MASK",
        Harmless(INTERNAL),
    ),
    row(
        "HYDRA_CONTROL_FD HYDRA_LAUNCH_END HYDRA_USER_PROVIDED_BINDING MPIEXEC_CMD_* I_MPI_HYDRA_UUID \
         I_MPI_JOB_CONTEXT I_MPI_PIN_INFO* I_MPI_PIN_CPUBIND_INFO I_MPI_PIN_DOM I_MPI_PIN_MAP I_MPI_PIN_MAP_SIZE \
         I_MPI_PIN_MAPPING I_MPI_PIN_UNIT",
        Harmless(FOR_RANKS),
    ),
    // CMake's FindMPI gives these names to its results, and scripts copy them.
    row(
        "MPIEXEC_EXECUTABLE MPIEXEC_MAX_NUMPROCS MPIEXEC_NUMPROC_FLAG MPIEXEC_PREFLAGS MPIEXEC_POSTFLAGS",
        Harmless("These are for build systems."),
    ),
    warns("I_MPI_PIN_CELL", "unit", "Lists and sizes count hardware threads."),
    warns("I_MPI_PIN_RESPECT_CPUSET", "true", "Ranks stay within the CPUs that mpirun was given."),
    warns(
        "I_MPI_PIN_AFFINITY_LIST I_MPI_PIN_DOMAIN_SIZE I_MPI_PIN_GRAIN I_MPI_PIN_OFFSET I_MPI_PIN_SHIFT \
         I_MPI_ASYNC_PROGRESS_PIN",
        "",
        "I_MPI_PIN_DOMAIN and I_MPI_PIN_PROCESSOR_LIST choose the CPUs.",
    ),
    warns(
        "HYDRA_MEMBIND I_MPI_BIND_NUMA I_MPI_BIND_ORDER I_MPI_BIND_WIN_ALLOCATE I_MPI_HBW_POLICY I_MPI_HBM_POLICY",
        "none firsttouch localalloc",
        NO_MEMORY_BINDING,
    ),
    warns(
        "I_MPI_OFFLOAD_PIN I_MPI_OFFLOAD_CELL I_MPI_OFFLOAD_CELL_LIST I_MPI_OFFLOAD_DEVICES \
         I_MPI_OFFLOAD_DEVICE_LIST I_MPI_OFFLOAD_DOMAIN I_MPI_OFFLOAD_DOMAIN_SIZE",
        "",
        "Each rank sees all of its host's GPUs, unless --gpus-per-proc gives it its nearest.",
    ),
    warns(
        "MPIEXEC_TIMEOUT_SIGNAL I_MPI_JOB_TIMEOUT_SIGNAL I_MPI_JOB_ABORT_SIGNAL",
        "",
        "Ranks are ended with SIGTERM, and a second later SIGKILL.",
    ),
    warns("MPIEXEC_PREFIX_*", "", "-prepend-pattern labels the output."),
    warns("MPIEXEC_STDOUTBUF MPIEXEC_STDERRBUF", "line", "Output is passed on line by line."),
    warns("HYDRA_CONFIG_FILE", "", "Pass the file to -configfile."),
    warns("I_MPI_HYDRA_NAMESERVER", "", NO_SERVER),
    warns(
        "HYDRA_USE_DDD HYDRA_USE_STRACE HYDRA_USE_VALGRIND I_MPI_GTOOL I_MPI_GTOOL_ATTACH_ARGS",
        "false",
        NO_TOOLS,
    ),
    row("HYDRA_BIND* HYDRA_HOST* HYDRA_LAUNCH* HYDRA_MAP* I_MPI_HYDRA_* I_MPI_JOB_* I_MPI_PIN_*", Unknown),
];

/// Of two rows that disagree, the later one holds.
pub(super) static MCA_NAMES: &[Row] = &[
    row(
        "orte_default_hostfile prte_default_hostfile",
        Hosts("The hostfile, if no option names hosts.", |path| {
            Ok(HostSource::file(path, Spelling::OpenMpi))
        }),
    ),
    row(
        "orte_default_dash_host prte_default_dash_host",
        Hosts("As `--host`, if no option names hosts.", |list| HostSource::list(list, Spelling::OpenMpi)),
    ),
    row(
        "orte_set_default_slots prte_set_default_slots",
        Custom(
            "The slots of a host without a count: a number, `cores`, `sockets`, `numas` or `hwthreads`.",
            |it, value, _| it.placement.set_default_slots(value).map_err(|error| error.0),
        ),
    ),
    row(
        "ras",
        Custom(
            "Leaving out the scheduler's component, as in `^slurm`, is as `--rmk user`.",
            |it, value, _| {
                let variables = [("slurm", "SLURM_JOB_ID"), ("tm", "PBS_NODEFILE"), ("pbs", "PBS_NODEFILE")];
                let variables =
                    variables.into_iter().chain([("lsf", "LSB_JOBID"), ("gridengine", "PE_HOSTFILE")]);
                let mut present = variables.filter(|(_, variable)| std::env::var_os(variable).is_some());
                it.ignores_allocation |=
                    value.starts_with('^') && present.any(|(name, _)| !selects(value, name));
                Ok(())
            },
        ),
    ),
    row(
        "plm",
        Custom("Without `slurm`, daemons are started with ssh even in an allocation.", |it, value, _| {
            it.prefers_ssh = !selects(value, "slurm") && (selects(value, "rsh") || selects(value, "ssh"));
            Ok(())
        }),
    ),
    row("plm_rsh_agent plm_ssh_agent orte_rsh_agent prte_ssh_agent", Setting("launch_agent")),
    row("plm_rsh_args plm_ssh_args plm_slurm_args", Setting("launch_agent_args")),
    row("routed_radix rml_base_radix", Setting("launch_radix")),
    row("orte_tmpdir_base prte_tmpdir_base", Setting("tmpdir_base")),
    row("odls_base_sigkill_timeout", Setting("launch_signal_grace")),
    row("oob_tcp_dynamic_ipv4_ports oob_tcp_static_ipv4_ports", PORTS),
    row("orte_startup_timeout", Value("spawn-timeout")),
    row("orte_fork_agent odls_base_exec_agent", Value("exec-agent")),
    row(
        "mca_base_env_list mca_base_env_list_delimiter",
        Custom("As `-x` for all programs, from a list such as `A=1;B`.", |it, _, all| {
            let delimiter = all.get("mca_base_env_list_delimiter").and_then(|text| text.chars().next());
            let list = all.get("mca_base_env_list").map_or("", String::as_str);
            let mut items = list.split(delimiter.unwrap_or(';')).filter(|item| !item.is_empty());
            items.try_for_each(|item| it.export(item.trim_start().as_ref()))
        }),
    ),
    row("orte_enable_recovery state_base_recoverable", Switch("with-ft ulfm")),
    row("rtos runtime_options", Value("runtime-options")),
    row("rmaps_base_bynode", Switch("bynode")),
    row("rmaps_base_byslot rmaps_base_bycore", Switch("byslot")),
    row(
        "rmaps_base_mapping_policy rmaps_base_schedule_policy rmaps_default_mapping_policy mapby map_by",
        Value("map-by"),
    ),
    row("rmaps_base_ranking_policy rmaps_default_ranking_policy rankby rank_by", Value("rank-by")),
    row("rmaps_base_pernode rmaps_ppr_pernode", Switch("pernode")),
    row("rmaps_base_n_pernode rmaps_ppr_n_pernode", Value("npernode")),
    row("rmaps_base_n_persocket rmaps_ppr_n_persocket", Value("npersocket")),
    row("rmaps_base_pattern rmaps_ppr_pattern", Value("ppr")),
    row("rmaps_base_cpus_per_proc rmaps_base_cpus_per_rank", Value("cpus-per-rank")),
    row("rmaps_base_no_schedule_local", Switch("nolocal")),
    row("rmaps_base_no_oversubscribe", Switch("nooversubscribe")),
    row(
        "rmaps",
        Custom("With `seq`, as `--map-by seq`.", |it, value, _| match value {
            "seq" => map_by(it, "seq"),
            "mindist" | "resilient" => Err(format!("Tutti has no mapper like {value}")),
            _ => Ok(()),
        }),
    ),
    row("orte_rankfile rmaps_rank_file_path", Value("rankfile")),
    row(
        "rmaps_rank_file_physical",
        Custom("If true, a rankfile has the kernel's numbers for CPUs.", |it, value, _| {
            flag(value).map(|is_physical| it.is_rankfile_physical = is_physical)
        }),
    ),
    row("hwloc_base_bind_to_core mpi_paffinity_alone opal_paffinity_alone", Switch("bind-to-core")),
    row("hwloc_base_bind_to_socket", Switch("bind-to-socket")),
    row("hwloc_base_use_hwthreads_as_cpus hwloc_use_hwthreads_as_cpus", Switch("use-hwthread-cpus")),
    row("hwloc_base_binding_policy hwloc_default_binding_policy bindto bind_to", Value("bind-to")),
    row(
        "hwloc_base_cpu_list hwloc_base_cpu_set hwloc_base_slot_list hwloc_default_cpu_list",
        Value("cpu-set"),
    ),
    row(
        "hwloc_base_report_bindings rmaps_base_display_map rmaps_base_display_devel_map \
         rmaps_base_display_diffable_map rmaps_base_display_topo_with_map",
        Switch("report-bindings"),
    ),
    row(
        "orte_display_alloc orte_display_devel_alloc ras_base_display_alloc ras_base_display_devel_alloc",
        Switch("display-allocation"),
    ),
    row("display", Value("display")),
    row("output", Value("output")),
    row("orte_output_filename", Value("output-filename")),
    row("orte_tag_output iof_tag_output", Switch("tag-output")),
    row("orte_timestamp_output iof_timestamp_output", Switch("timestamp-output")),
    row("iof_base_redirect_app_stderr_to_stdout", Switch("merge-stderr-to-stdout")),
    row(
        "rmaps_base_oversubscribe rmaps_base_inherit rmaps_default_inherit orte_keep_fqdn_hostnames \
         prte_keep_fqdn_hostnames prte_fwd_environment orte_hetero_nodes prte_hetero_nodes",
        Harmless("Tutti does this by default."),
    ),
    row("oob_tcp_if_* oob_tcp_include oob_tcp_exclude prte_if_*", Harmless(EVERY_ADDRESS)),
    row(
        "*_verbose *_priority errmgr* ess* filem* grpcomm* hwloc iof iof_base_output_limit iof_output_limit mca_* \
         odls odls_base_cutoff odls_base_max_threads odls_base_num_threads odls_base_signal_direct_children_only \
         odls_default_maxfd oob* plm_base_node_regex_threshold plm_rsh_* plm_ssh_* plm_slurm_warning pmix* \
         prtebacktrace* prtedl* prtereachable* ras_base_launch_orted_on_hn ras_gridengine_show_jobid regx* rml* \
         routed* rtc* schizo* state state_base_check_fds state_base_show_launch_progress state_novm_select \
         hwloc_base_mem_bind_failure_action hwloc_default_mem_bind_failure_action \
         orte_assume_same_shell orte_base_help_aggregate orte_base_user_debugger orte_coll_transports \
         orte_create_session_dirs orte_daemon_* orte_debug* orte_enable_instant_on_support orte_execute_quiet \
         orte_fwd_mpirun_port orte_hostname_* orte_launch_agent orte_leave_session_attached \
         orte_local_tmpdir_base orte_remote_tmpdir_base orte_map_stddiag_* orte_mgmt_transports \
         orte_no_session_dirs orte_no_vm orte_progress_thread_debug orte_report_launch_progress \
         orte_report_silent_errors orte_retain_aliases orte_show_resolved_nodenames orte_stat_history_size \
         orte_timeout_for_stack_trace prte_assume_same_shell prte_base_help_aggregate \
         prte_bind_progress_thread_reqd prte_daemon_* prte_do_not_resolve prte_execute_quiet prte_launch_agent \
         prte_local_tmpdir_base prte_remote_tmpdir_base prte_net_private_ipv4 prte_no_session_dirs \
         prte_progress_thread_* prte_report_silent_errors prte_show_resolved_nodenames prte_signal \
         prte_silence_shared_fs prte_stacktrace_output prte_stat_history_size prte_strip_prefix \
         prte_timeout_for_stack_trace",
        Harmless(INTERNAL),
    ),
    row(
        "orte_app_num orte_bound_at_launch orte_cpu_* orte_ess_* orte_externally_bound orte_hnp_uri orte_launch \
         orte_local_daemon_uri orte_node_regex orte_num_* orte_precondition_transports orte_*_session_dir prte_ess_*",
        Harmless(FOR_RANKS),
    ),
    warns(
        "mca_base_param_files mca_param_files mca_base_param_file_prefix mca_base_envar_file_prefix \
         mca_base_override_param_file",
        "none",
        "Pass the files to --tune.",
    ),
    warns("hwloc_base_mem_alloc_policy hwloc_default_mem_alloc_policy", "none", NO_MEMORY_BINDING),
    warns(
        "hwloc_base_topo_file hwloc_use_topo_file rmaps_base_topology",
        "",
        "The topology is read from the kernel.",
    ),
    warns(
        "rmaps_dist_device rmaps_resilient_fault_grp_file",
        "",
        "Ranks are placed without regard to devices and fault groups.",
    ),
    warns(
        "orte_allocation_required prte_allocation_required orte_soft_locations prte_set_default_slots_override \
         orte_max_vm_size prte_max_vm_size ras_base_multiplier ras_pbs_smp ras_simulator_* ras_slurm_* ras_testrm_*",
        "false -1",
        "The hosts and their slots are as the options, the hostfile or the allocation give them.",
    ),
    warns(
        "opal_set_max_sys_limits prte_set_max_sys_limits",
        "false",
        "Ranks get the limits of their daemon. Raise them with ulimit, in a script that runs the program.",
    ),
    warns("plm_rsh_chdir plm_ssh_chdir", "", "-wdir chooses the working directory."),
    warns(
        "ess_base_forward_signals ess_hnp_forward_signals",
        "",
        "The signals that are passed on to the ranks cannot be changed.",
    ),
    warns(
        "orte_abort_on_non_zero_status state_base_error_non_zero_exit",
        "true",
        "A rank that fails before MPI_Finalize ends the job, unless you pass --with-ft ulfm.",
    ),
    warns(
        "orte_allowed_exit_without_sync prte_allowed_exit_without_sync",
        "false",
        "A rank that exits without MPI_Finalize ends the job, unless you pass --with-ft ulfm.",
    ),
    warns(
        "orte_max_restarts state_base_max_restarts state_base_autorestart state_base_continuous \
         state_base_notify_errors",
        "false",
        NO_RESTARTS,
    ),
    warns(
        "orte_report_child_jobs_separately prte_report_child_jobs_separately",
        "false",
        "mpirun exits with the status of the first failure in any job.",
    ),
    warns("orte_do_not_launch", "false", "The job is always started."),
    warns("orte_server orte_report_events orte_output_debugger_proctable", "false", NO_SERVER),
    warns("orte_xml_output orte_xml_file iof_xml_output", "false", "Output is plain text."),
    warns("orte_xterm", "", NO_TOOLS),
    row("hwloc_* iof_* odls_* orte_* plm_* prte_* ras_* rmaps_* state_*", Unknown),
];

/// Whether a list of components, such as `rsh,slurm` or `^slurm`, allows `component`.
fn selects(list: &str, component: &str) -> bool {
    text::items(list.trim_start_matches('^')).any(|item| item == component) != list.starts_with('^')
}

fn ports(request: &mut Request, range: &str, _: &Values) -> Result<(), String> {
    let range = range.replace(':', "-");
    crate::run::ports(&range).map_err(|_| "expected one range of ports, such as 50000:50100")?;
    set(request, settings::PORTS.name(), range.as_ref())
}

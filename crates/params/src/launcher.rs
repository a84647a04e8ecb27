//! The settings that only `mpirun` reads. They are declared here so that a rank, which sees them too, knows the names.

use crate::{Setting, Spec};

/// `launch_agent`.
pub static AGENT: Setting<String> = Setting::text(
    "launch_agent",
    "",
    "The command that runs a program on another host, given the host and the program as ssh would be. \
     By default srun in a Slurm allocation, and ssh elsewhere.",
)
.aliases(&["plm_rsh_agent", "plm_ssh_agent", "orte_rsh_agent", "prte_ssh_agent"]);

/// `launch_agent_args`.
pub static AGENT_ARGUMENTS: Setting<String> =
    Setting::text("launch_agent_args", "", "More arguments for ssh, srun or the launch_agent.").aliases(&[
        "plm_rsh_args",
        "plm_ssh_args",
        "plm_slurm_args",
    ]);

/// `launch_radix`.
pub static RADIX: Setting<i64> =
    Setting::integer("launch_radix", 32, "How many daemons mpirun starts itself, and each daemon in turn.")
        .range(1, 4096)
        .aliases(&["routed_radix", "rml_base_radix"]);

/// `launch_gpus_per_rank`.
pub static GPUS_PER_RANK: Setting<i64> = Setting::integer(
    "launch_gpus_per_rank",
    0,
    "How many of its nearest GPUs each rank sees. With 0 it sees all of its host's.",
)
.range(0, 1024);

/// `launch_statistics`.
pub static STATISTICS: Setting<bool> = Setting::flag(
    "launch_statistics",
    false,
    "Whether mpirun ends by saying how many messages it and the busiest daemon took from other hosts and from ranks.",
);

/// `launch_ports`.
pub static PORTS: Setting<String> = Setting::text(
    "launch_ports",
    "",
    "The TCP ports on which mpirun and its daemons may listen, as FIRST-LAST. By default any.",
);

/// `launch_start_timeout`.
pub static START_TIMEOUT: Setting<i64> =
    Setting::integer("launch_start_timeout", 30, "Seconds that a daemon gets to start and call back.")
        .range(1, 86_400);

/// `launch_wait_for_hosts`.
pub static WAIT_FOR_HOSTS: Setting<bool> = Setting::flag(
    "launch_wait_for_hosts",
    false,
    "Whether a host that ssh cannot reach or resolve is tried again until `launch_start_timeout`. Under Kubeflow's \
     mpi-operator it always is.",
);

/// `launch_link_timeout`.
pub static LINK_TIMEOUT: Setting<i64> =
    Setting::integer("launch_link_timeout", 20, "Seconds of silence after which a host counts as dead.")
        .range(1, 86_400);

/// `launch_signal_grace`.
pub static SIGNAL_GRACE: Setting<i64> = Setting::integer(
    "launch_signal_grace",
    3,
    "Seconds that ranks get to exit after mpirun has passed on SIGINT, SIGTERM, SIGHUP or SIGQUIT.",
)
.range(0, 86_400);

/// `launch_pty`.
pub static PTY: Setting<&str> = Setting::choice(
    "launch_pty",
    "auto",
    &["auto", "always", "never"],
    "Whether a rank's standard output is a pseudo-terminal, to which most programs write each line at once. \
     By default it is one for an interpreter such as Python, and when mpirun's own output is a terminal.",
);

/// All of them.
pub static SETTINGS: &[&Spec] = &[
    AGENT.spec(),
    AGENT_ARGUMENTS.spec(),
    RADIX.spec(),
    GPUS_PER_RANK.spec(),
    STATISTICS.spec(),
    PORTS.spec(),
    START_TIMEOUT.spec(),
    WAIT_FOR_HOSTS.spec(),
    LINK_TIMEOUT.spec(),
    SIGNAL_GRACE.spec(),
    PTY.spec(),
];

//! Throwaway clusters in private namespaces, from the scripts in `rigs/`. Nothing outside a rig is reachable.

use std::fs;

use tutti_workbench::{Run, Running, repository};

use crate::{has_programs, skip};

/// A place to run a test in. Each script's header describes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rig {
    /// This machine, with no network but a loopback of its own.
    Loopback,
    /// Two hosts, `a` and `b`, that `ssh` reaches.
    Hosts,
    /// 128 hosts, `h1` to `h128`, that `mpirun` reaches with `sh /run/agent` as its `launch_agent`.
    ManyHosts,
    /// A Slurm cluster of two nodes, `node1` and `node2`, that claim four CPUs each.
    Slurm,
    /// An unprivileged user with podman, and the image `bare`.
    Podman,
}

impl Rig {
    fn script_and_needs(self) -> (&'static str, &'static [&'static str]) {
        match self {
            Rig::Loopback => ("with-loopback", &["ip"]),
            Rig::Hosts => ("with-hosts", &["ip", "ssh", "sshd"]),
            Rig::ManyHosts => ("with-many-hosts", &["ip", "nsenter"]),
            Rig::Slurm => ("with-slurm", &["ip", "munged", "slurmctld", "slurmd", "srun"]),
            Rig::Podman => ("with-podman", &["ip", "newuidmap", "podman", "runc"]),
        }
    }

    /// Whether it can run here. If not, its tests are [skipped](skip).
    #[must_use]
    #[track_caller]
    pub fn is_available(self) -> bool {
        let (script, needs) = self.script_and_needs();
        let has_namespaces =
            Run::new("unshare").words("--net --mount true").try_run().is_ok_and(|it| it.succeeded());
        if !has_namespaces {
            skip(script, "it needs root, to make namespaces");
        }
        has_namespaces && has_programs(script, needs)
    }

    /// The rig for one command: pass it to [`Run::under`].
    pub fn command(self) -> Run {
        Run::new(repository().join("crates/harness/rigs").join(self.script_and_needs().0))
            .args((self == Rig::ManyHosts).then_some("128"))
    }

    /// Starts the rig for several commands. It ends when the result is dropped.
    #[track_caller]
    pub fn start(self) -> Cluster {
        let running = self.command().args(["sh", "-c", "echo ready; exec sleep infinity"]).limit(600).spawn();
        running.wait_for("ready");
        let mut member = running.pid();
        while fs::read_link(format!("/proc/{member}/ns/pid")).ok() == fs::read_link("/proc/self/ns/pid").ok()
        {
            let children = fs::read_to_string(format!("/proc/{member}/task/{member}/children"));
            let last = children.ok().and_then(|list| list.split_whitespace().last()?.parse().ok());
            member = last.expect("the rig has a process in a namespace of its own");
        }
        Cluster { _running: running, rig: self, member }
    }
}

/// A [`Rig`] that is running.
pub struct Cluster {
    _running: Running,
    rig: Rig,
    /// A process inside it.
    member: u32,
}

impl Cluster {
    /// Makes `run` run as root on the rig's head node, in the same working directory.
    pub fn enter(&self, run: Run) -> Run {
        let script = r#"exec nsenter --target="$0" --mount --pid --net --uts --ipc --wdns="$PWD" "$@""#;
        let nsenter = Run::new("sh").args(["-c", script]).arg(self.member.to_string());
        let run = if self.rig == Rig::Slurm { run.under(after_completing_jobs()) } else { run };
        run.under(nsenter.env("SLURM_CONF", "/run/cluster/slurm.conf"))
    }
}

/// `srun` returns before Slurm has taken back its nodes. A job that came before that would be queued, and say so.
fn after_completing_jobs() -> Run {
    let script = r#"while [ -n "$(squeue --noheader --states=completing)" ]; do sleep 0.02; done; exec "$@""#;
    Run::new("sh").args(["-c", script, "sh"])
}

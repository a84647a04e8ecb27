//! A short set of jobs over real verbs, on a Soft-RoCE device in an emulated guest. A case is one boot of that.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use tutti_harness::{PASSED, Program, random};
use tutti_workbench::{Abi, Outcome, Peer, Run, cache, repository, target_folder};

use super::case::{Case, Context, Suite, Tally, exited_cleanly};
use super::work_folder;

pub const SUITE: Suite = Suite { name: "verbs", abis: &Abi::ALL, usual_abis: &[Abi::Mpich], fetch, cases };

/// Defines `job NAME TEXT COMMAND...`, which passes if the command succeeds and prints that text. The guest is slow to
/// pin memory, so the libraries get short queues, and its ranks sleep when they wait.
const PRELUDE: &str = r#"export UCX_IB_RX_QUEUE_LEN=128 UCX_IB_TX_QUEUE_LEN=128 UCX_IB_TX_BUFS_GROW=64
export FI_OFI_RXM_RX_SIZE=128 FI_OFI_RXM_TX_SIZE=128
export TUTTI_MCA_btl_ucx_probe_timeout=120 TUTTI_MCA_btl_ofi_probe_timeout=120 TUTTI_MCA_mpi_wait_yield_us=0
job() {
    local name=$1 text=$2 started=$SECONDS; shift 2
    if timeout 300 "$@" >log 2>&1 && grep -qF "$text" log
    then echo "ok $name, $((SECONDS - started)) s"
    else cat log; echo "FAILED $name"
    fi
}
"#;

/// Gives the folder that holds the guest's kernel and its emulator.
fn fetch() -> Result<PathBuf> {
    ensure!(cfg!(target_arch = "x86_64"), "the guest runs this machine's programs, and is an x86-64");
    Peer::OpenMpi5.prefix()?;
    let packages = ["qemu-system-x86", "busybox-static", "cpio", "kmod", "linux-image-amd64"];
    Ok(crate::packages::unpack(&packages)?.parent().context("usr has a parent")?.into())
}

pub(super) fn quoted(path: &Path) -> String {
    format!("'{}'", path.display().to_string().replace('\'', r"'\''"))
}

fn judge(outcome: &Outcome) -> Result<Tally, String> {
    let lines = |start| outcome.stdout.lines().filter(move |line| line.starts_with(start)).map(str::trim);
    match lines("FAILED ").collect::<Vec<_>>() {
        failed if failed.is_empty() => {
            exited_cleanly(outcome).map(|()| Tally { tests: lines("ok ").count(), skipped: 0 })
        }
        failed => Err(failed.join(", ")),
    }
}

fn cases(context: &Context, guest: &Path) -> Result<Vec<Case>> {
    let build = |program: Program| quoted(&program.flags(["-O2"]).build_in(context.tree, context.abi));
    let [mpirun, tutti] = ["mpirun", "tutti"].map(|name| quoted(&context.tree.bin(name)));
    let (mpirun, passed) = (format!("{mpirun} {}", context.options.mpirun_options), PASSED.trim());
    let [registered, basics, atomic, survivors] =
        ["network/registered.c", "p2p/basics.c", "windows/atomic.c", "failures/survivors.c"]
            .map(|it| build(Program::new(it)));
    let common = [
        format!("job remapped 'by a get' {mpirun} -n 2 --mca mpi_verbose protocol {registered} remapped"),
        format!(
            "job forked 'by a get' env RDMAV_FORK_SAFE=1 {mpirun} -n 2 --mca mpi_verbose protocol {registered} forked"
        ),
        format!("job messages {passed} {mpirun} -n 2 {basics}"),
        format!("job atomics {passed} {mpirun} -n 2 {atomic}"),
        format!(
            "job random {passed} {mpirun} -n 2 {} --seed 1 --steps 20 --threads 1",
            build(random::program())
        ),
        format!("job survivors {passed} {mpirun} -n 4 --with-ft ulfm {survivors} messages"),
    ];
    let untouched = build(Program::new("network/untouched.c").flags(["-Wl,-z,relro,-z,now", "-ldl"]));
    let old_kernel = build(Program::new("network/old_kernel.c"));
    let library = quoted(&Peer::OpenMpi5.prefix()?.join("lib/libucp.so.0"));
    let ucx = format!(
        "export TUTTI_MCA_btl_ucx_library={library}
         job default \"UCX's RDMA\" {tutti} doctor
         export TUTTI_MCA_btl=ucx,tcp,self
         job untouched {passed} {mpirun} -n 2 {untouched}
         job old-kernel 'its own buffers' {mpirun} -n 2 setarch --uname-2.6 {old_kernel} {registered} forked"
    );
    let ofi = format!(
        "job default \"libfabric's verbs\" {tutti} doctor --mca btl ^ucx\nexport TUTTI_MCA_btl=ofi,tcp,self"
    );

    fs::create_dir_all(work_folder())?;
    let case = |(name, own): (&str, String)| {
        let script = work_folder().join(format!("verbs-{name}-{}.sh", context.abi));
        fs::write(&script, format!("{PRELUDE}{own}\n{}\n", common.join("\n")))?;
        let run = Run::new(repository().join("crates/harness/rigs/with-rxe")).arg(guest).arg(script);
        let run = run.args([context.tree.root(), &target_folder(), &cache::root()]);
        Ok(Case { limit: 1800, judge, ..context.case(format!("verbs/{name}"), "in a guest".into(), run) })
    };
    [("ucx", ucx), ("ofi", ofi)].into_iter().map(case).collect()
}

//! `tutti ps`, and the same picture at a time limit. Each job is in a rig, where it is the user's only one.

use std::cell::RefCell;

use tutti_harness::{PASSED, Rig, any_abi, compile, mpirun, tree};

use crate::deadlocks::snapshot;
use crate::supervision::eventually;

/// The rows of ranks in `text`, with no times.
fn timeless(text: &str) -> String {
    let rows =
        text.lines().skip_while(|line| !line.starts_with("  rank")).take_while(|line| line.starts_with("  "));
    rows.map(|line| {
        line.rsplit_once(", for ").map_or(format!("{line}\n"), |(start, _)| format!("{start}, for … s\n"))
    })
    .collect()
}

#[test]
fn a_job_is_listed_and_its_ranks_are_shown() {
    if !Rig::Hosts.is_available() {
        return;
    }
    let (cluster, program) = (Rig::Hosts.start(), compile("diagnosis/places.c", any_abi()));
    let ps = |words: &str| cluster.enter(tree().run("tutti").arg("ps").words(words)).run();
    ps("").success().stdout_is("    PID  RANKS  HOSTS      TIME  COMMAND\n");
    let mut job = cluster.enter(mpirun().words("-H head:2,a:2").arg(&program)).spawn();
    job.wait_for("ready");

    let list = ps("").success().stdout.clone();
    let line: Vec<_> = list.lines().nth(1).expect("the job is listed").split_whitespace().collect();
    assert_eq!([line[1], line[2], line[4]], ["4", "2", program.to_str().unwrap()]);
    let table = RefCell::new(String::new());
    let has_settled = || {
        table.replace(timeless(&ps(line[0]).success().stdout));
        ["ranks 1-2  MPI_Recv", "now in", "polling", "1 unreceived"]
            .iter()
            .all(|part| table.borrow().contains(part))
    };
    assert!(eventually(has_settled), "{}", table.borrow());
    snapshot("ps", &table.borrow());
    ps(&format!("--all {}", line[0]))
        .success()
        .stdout_has("rank 2  on host a, process ")
        .stdout_has("message of 4 B from rank 0, tag 2, on MPI_COMM_WORLD");
    ps("1").code(1).stderr_has("1 is no mpirun of yours");
    ps("soon").code(1).stderr_has("PID");

    job.write("\n");
    job.wait().success().stdout_has(PASSED);
}

#[test]
fn a_time_limit_says_where_the_ranks_were() {
    let job = mpirun().words("-n 3 --timeout 4").arg(compile("diagnosis/places.c", any_abi())).spawn();
    job.wait_for("the time limit of 4 s is over");
    snapshot("time_limit", &timeless(&job.wait().code(124).stderr));
}

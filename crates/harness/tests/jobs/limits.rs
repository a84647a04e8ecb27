//! There are no small limits, and running out of memory is an error or a clear end.

use tutti_harness::{PASSED, Rig, Run, Scratch, any_abi, compile, mpirun, skip};

fn job(ranks: usize, source: &str) -> Run {
    mpirun().ranks(ranks).arg(compile(&format!("limits/{source}"), any_abi())).limit(120)
}

#[test]
fn a_hundred_thousand_communicators_and_datatypes() {
    job(1, "many.c").run().success().stdout_has(PASSED);
}

#[test]
fn a_million_requests() {
    job(2, "requests.c").run().success().stdout_has(PASSED);
}

#[test]
fn messages_and_collectives_may_exceed_two_gibibytes() {
    let memory = std::fs::read_to_string("/proc/meminfo").unwrap();
    let available = memory.split_whitespace().skip_while(|&word| word != "MemAvailable:").nth(1).unwrap();
    if available.parse::<u64>().unwrap() < 5 << 20 {
        return skip("huge messages", "less than 5 GiB of memory is available");
    }
    for source in ["message.c", "collectives.c"] {
        job(2, source).run().success().stdout_has(PASSED);
    }
}

#[test]
fn a_large_allocation_that_fails_is_an_error() {
    job(2, "memory.c").run().success().stdout_has(PASSED);
}

#[test]
fn a_small_allocation_that_fails_ends_the_job_clearly() {
    job(1, "memory.c").arg("exhaust").run().failure().stderr_has("memory allocation of").stderr_has("rank 0");
}

#[test]
fn datatypes_work_at_the_limit_of_nesting() {
    let scratch = Scratch::new("limits");
    job(2, "nesting.c").arg(scratch.join("file")).run().success().stdout_is(PASSED);
}

#[test]
fn nothing_is_kept_for_a_tag_a_name_or_a_key() {
    if Rig::Loopback.is_available() {
        let scratch = Scratch::new("limits");
        let run = job(2, "flat_memory.c").arg(scratch.join("file")).under(Rig::Loopback.command());
        run.limit(300).run().success().stdout_is(PASSED);
    }
}

#[test]
fn costs_are_linear_in_the_number_of_requests_and_objects() {
    let scratch = Scratch::new("limits");
    job(1, "linear.c").arg(scratch.join("file")).limit(300).run().success().stdout_is(PASSED);
}

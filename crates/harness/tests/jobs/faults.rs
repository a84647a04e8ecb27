//! A sample of the failing calls that `cargo xtask conformance faults` goes through.

use std::collections::BTreeMap;

use tutti_harness::faults::{self, Fault, Injector};
use tutti_harness::{Rig, Scratch, any_abi, has_programs, random, tree};

/// Runs the job with `fault`, and requires a clear end or a right result.
#[track_caller]
fn is_reached(injector: &Injector, fault: &Fault) -> bool {
    let folder = Scratch::new("faults");
    let outcome = injector.run(fault).current_dir(&folder).limit(180).run();
    if let Err(why) = faults::judge(&outcome) {
        panic!("{} fails in {fault}: {why}\n{outcome}", fault.call);
    }
    faults::was_injected(&outcome)
}

/// Runs the middle one of the faults in each of `calls`.
#[track_caller]
fn survives(list: impl Fn(&Injector) -> Vec<Fault>, calls: &str) {
    if !Rig::Loopback.is_available() {
        return;
    }
    let injector = Injector::new(tree(), any_abi());
    let mut by_call = BTreeMap::<_, Vec<_>>::new();
    list(&injector).into_iter().for_each(|fault| by_call.entry(fault.call).or_default().push(fault));
    let mut injected = 0;
    for call in calls.split(' ') {
        injected += usize::from(is_reached(&injector, &by_call[call][by_call[call].len() / 2]));
    }
    assert!(2 * injected > calls.split(' ').count(), "only {injected} of the faults were reached");
}

#[test]
fn a_call_may_go_on_failing() {
    let lasting = |injector: &Injector| {
        let mut faults = injector.system_faults(random::TCP);
        faults.retain(|fault| fault.persists && (fault.subject == 0 || fault.call == "write"));
        faults
    };
    survives(lasting, "accept4 membarrier fcntl write");
}

#[test]
fn output_that_mpirun_cannot_read_is_not_lost_in_silence() {
    let in_mpirun = |injector: &Injector| {
        let mut faults = injector.system_faults(random::SM);
        faults.retain(|fault| fault.persists && fault.subject < 0);
        faults
    };
    survives(in_mpirun, "read");
}

#[test]
fn a_system_call_may_fail_on_shared_memory() {
    survives(
        |injector| injector.system_faults(random::SM),
        "memfd_create ftruncate mmap accept4 sendmsg clone3 pwrite64",
    );
}

#[test]
fn any_message_of_the_handshake_on_a_node_may_fail() {
    if Rig::Loopback.is_available() {
        let injector = Injector::new(tree(), any_abi());
        let mut faults = injector.system_faults(random::SM);
        faults.retain(|it| it.call == "sendmsg" && it.subject == 0 && !it.persists);
        faults.retain(|it| it.to_string().contains("No buffer space"));
        assert!(faults.iter().take(8).filter(|fault| is_reached(&injector, fault)).count() > 4);
    }
}

#[test]
fn a_system_call_may_fail_over_tcp() {
    survives(
        |injector| injector.system_faults(random::TCP),
        "socket connect accept4 epoll_ctl sendto recvfrom",
    );
}

#[test]
fn a_call_of_libfabric_may_fail() {
    if has_programs("libfabric", &["fi_info"]) {
        survives(Injector::fabric_faults, "fi_av_insert fi_send fi_recv completion");
    }
}

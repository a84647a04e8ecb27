//! A sample of the failing calls that `cargo xtask conformance faults` goes through.

use std::collections::BTreeMap;

use tutti_harness::faults::{self, Fault, Injector};
use tutti_harness::{Rig, Scratch, any_abi, has_programs, random, tree};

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
        let (fault, folder) = (by_call[call][by_call[call].len() / 2], Scratch::new("faults"));
        let outcome = injector.run(&fault).current_dir(&folder).limit(180).run();
        if let Err(why) = faults::judge(&outcome) {
            panic!("{call} fails in {fault}: {why}\n{outcome}");
        }
        injected += usize::from(faults::was_injected(&outcome));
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

//! Sessions, spawning, and jobs that meet. Whatever opens a port runs in a rig, since a port listens on the network.

use tutti_harness::{PASSED, Rig, Run, abis, any_abi, compile, mpirun, passes};

#[test]
fn sessions_come_and_go_around_the_world_model() {
    passes("dynamic/sessions.c", &[1, 3]);
}

#[test]
fn sessions_need_no_world_model() {
    let program = compile("dynamic/sessions.c", any_abi());
    mpirun().ranks(3).arg(&program).arg("alone").run().success().stdout_is(PASSED);
    Run::new(program).arg("alone").run().success().stdout_is(PASSED);
}

#[test]
fn jobs_spawn_jobs() {
    passes("dynamic/spawn.c", &[2]);
}

#[test]
fn jobs_with_inboxes_spawn_jobs() {
    let job =
        mpirun().words("--mca btl_sm_inbox_ranks 1").ranks(2).arg(compile("dynamic/spawn.c", any_abi()));
    job.run().success().stdout_is(PASSED);
}

#[test]
fn a_program_with_no_launcher_spawns() {
    Run::new(compile("dynamic/spawn.c", any_abi())).run().success().stdout_is(PASSED).quiet();
}

#[test]
fn children_may_run_on_another_host() {
    if Rig::Hosts.is_available() {
        let job = mpirun().ranks(2).words("--host a:2,b:4").arg(compile("dynamic/spawn.c", any_abi()));
        Rig::Hosts.start().enter(job.arg("b")).run().success().stdout_is(PASSED);
    }
}

#[test]
fn jobs_of_any_abis_find_each_other_by_name() {
    if !Rig::Loopback.is_available() {
        return;
    }
    let (cluster, abis) = (Rig::Loopback.start(), abis());
    for (&first, &second) in abis.iter().zip(abis.iter().cycle().skip(1)) {
        let [server, client] = [first, second].map(|abi| compile("dynamic/ports.c", abi));
        let server = cluster.enter(mpirun().ranks(2).arg(server).words("serve 3")).spawn();
        server.wait_for("\nopen\n");
        cluster.enter(mpirun().ranks(3).arg(client).words("call 2")).run().success().stdout_is(PASSED);
        server.wait().success().stdout_has(PASSED);
    }
}

#[test]
fn jobs_on_two_hosts_meet_at_a_port() {
    if !Rig::Hosts.is_available() {
        return;
    }
    let (cluster, program) = (Rig::Hosts.start(), compile("dynamic/ports.c", any_abi()));
    let job =
        |host, words| cluster.enter(mpirun().ranks(2).args(["--host", host]).arg(&program).words(words));
    let server = job("a:2", "serve 2").spawn();
    let printed = server.wait_for("\nopen\n");
    job("b:2", "call 2").arg(printed.lines().next().unwrap()).run().success().stdout_is(PASSED);
    server.wait().success().stdout_has(PASSED);
}

#[test]
fn misused_ports_give_the_standards_classes() {
    if Rig::Loopback.is_available() {
        let job = mpirun().ranks(2).arg(compile("dynamic/ports.c", any_abi())).arg("misuse");
        job.under(Rig::Loopback.command()).run().success().stdout_is(PASSED);
    }
}

#[test]
fn processes_join_over_a_socket() {
    Run::new(compile("dynamic/join.c", any_abi())).run().success().stdout_is(PASSED);
}

#[test]
fn a_parent_keeps_nothing_of_children_that_have_ended() {
    if Rig::Loopback.is_available() {
        for btl in ["sm,self", "tcp,self"] {
            let job = mpirun()
                .ranks(1)
                .args(["--mca", "btl", btl])
                .arg(compile("dynamic/many_children.c", any_abi()));
            job.under(Rig::Loopback.command()).limit(180).run().success().stdout_is(PASSED);
        }
    }
}

//! Collectives, topologies and communicator constructors, from C.

use tutti_harness::{PASSED, Rig, any_abi, compile, mpirun, passes, tree};

#[test]
fn every_collective_works_in_every_form() {
    passes("collectives/forms.c", &[1, 2, 5]);
}

#[test]
fn more_ranks_than_exchange_directly() {
    let program = compile("collectives/forms.c", any_abi());
    mpirun()
        .ranks(5)
        .words("--mca coll_flat_limit 2 --mca coll_piece_size 20k")
        .arg(program)
        .run()
        .success()
        .stdout_has(PASSED);
}

#[test]
fn a_wrong_node_shape_is_named() {
    let program = compile("collectives/forms.c", any_abi());
    let job = mpirun().ranks(1).words("--mca coll_node_shape 2x0").arg(program);
    job.run().failure().stderr_has("coll_node_shape is \"2x0\"");
}

#[test]
fn repeated_collectives_give_the_same_bits() {
    let program = compile("collectives/rounds.c", any_abi());
    for (ranks, streaming) in [(2, "auto"), (3, "auto"), (3, "always"), (7, "auto")] {
        mpirun()
            .ranks(ranks)
            .args(["--mca", "btl_sm_streaming", streaming])
            .arg(&program)
            .run()
            .success()
            .stdout_has(PASSED);
    }
}

#[test]
fn mistakes_give_error_classes() {
    passes("collectives/mistakes.c", &[3]);
}

#[test]
fn constructors_give_the_right_members() {
    passes("collectives/constructors.c", &[2, 6]);
}

#[test]
fn jobs_may_span_nodes() {
    if !Rig::Hosts.is_available() {
        return;
    }
    let cluster = Rig::Hosts.start();
    for (source, placing) in [("forms.c", "--map-by node"), ("constructors.c", "")] {
        let program = compile(&format!("collectives/{source}"), any_abi());
        let job = mpirun().ranks(6).words("--host a:3,b:3").words(placing).arg(program);
        let job = if source == "forms.c" { job } else { job.arg("3") };
        cluster.enter(job).run().success().stdout_has(PASSED);
    }
}

#[test]
fn info_shows_the_choices_for_a_shape() {
    let info = |words| tree().run("tutti").arg("info").words(words).run();
    info("--collectives 64x2x8x8")
        .success()
        .stdout_has("All 8192 ranks on several nodes")
        .stdout_has("Each group of 8 ranks in one cache group")
        .stdout_has("lanes in segments");
    info("--collectives 3x1 --mca coll_scan_algorithm doubling")
        .success()
        .stdout_has("scan                            doubling");
    info("--collectives 4y4").failure().stderr_has("NODESxRANKS");
}

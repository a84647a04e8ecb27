//! Host lists, hostfiles and schedulers' allocations.

use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tutti_mpi_placement::{Allocation, Host, Result, Scheduler, expand_counts, expand_hosts, hosts};

fn summary(hosts: Result<Vec<Host>>) -> String {
    let word = |host: Host| host.slots.map_or(host.name.clone(), |slots| format!("{}={slots}", host.name));
    hosts.map_or_else(|error| error.0, |hosts| hosts.into_iter().map(word).collect::<Vec<_>>().join(" "))
}

fn file(content: &str) -> String {
    summary(hosts::parse_file("hosts", content.as_bytes()))
}

fn allocation(variables: &[(&str, &str)]) -> Result<Allocation> {
    let lookup = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
    Allocation::detect(lookup).map(Option::unwrap)
}

#[test]
fn every_way_of_writing_a_hostfile_reads_the_same() {
    for content in [
        "a slots=2\nb.example.org slots=3\n",
        "a:2\nb.example.org:3",
        "a\nb.example.org\na\nb.example.org:2\n",
        "\u{feff}# two hosts\r\n\r\n\ta\tslots = 2  # small\r\nb.example.org : 3\r\nc slots=0\r\n",
        "a SLOTS=2 max_slots=8\rb.example.org\u{a0}max-slots=3\r",
        "a:2 ifhn=a-ib\nb.example.org cpu=3\n",
    ] {
        assert_eq!(file(content), "a=2 b.example.org=3", "{content:?}");
    }
    let utf16: Vec<u8> = "\u{feff}a:2\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(summary(hosts::parse_file("hosts", &utf16)), "a=2");
}

#[test]
fn addresses_users_and_ranges_are_understood() {
    let content =
        "2001:db8::1 slots=2\n[2001:db8::2]:3\nfe80::1%eth0\n2001:db8:: slots=5\n192.0.2.1:4\nb user=me";
    assert_eq!(file(content), "2001:db8::1=2 2001:db8::2=3 fe80::1%eth0 2001:db8::=5 192.0.2.1=4 me@b");
    assert_eq!(summary(hosts::parse_list("a:2, b,b,[::1],n[09-10,3]:4")), "a=2 b=2 ::1 n09=4 n10=4 n3=4");
}

#[test]
fn a_bad_line_is_named_by_file_and_number() {
    assert_eq!(file("a\n\n# c\nb slots=four"), "hosts:4: expected a number from 0 to 16777216, not \"four\"");
    assert_eq!(file("a 4"), "hosts:1: expected `host`, `host:N` or `host slots=N`, but found \"4\"");
    assert_eq!(file("-oProxyCommand"), "hosts:1: \"-oProxyCommand\" is not a host's name or address");
    assert_eq!(file("a:2 slots=3"), "hosts:1: the slots are given twice");
    assert_eq!(file("n[0-9999][0-9999]"), "hosts:1: a list may name at most 1048576 hosts");
    assert_eq!(file("# nothing\n"), "hosts: it names no host that has a slot");
    assert!(summary(hosts::read_file(Path::new("/dev/zero"))).ends_with("it is larger than 16 MiB"));
}

#[test]
fn a_heterogeneous_slurm_job_gives_the_nodes_of_all_its_components() {
    let job = [
        ("SLURM_HET_SIZE", "2"),
        ("SLURM_JOB_NODELIST", "big"),
        ("SLURM_JOB_ID_HET_GROUP_0", "7"),
        ("SLURM_JOB_NODELIST_HET_GROUP_0", "big"),
        ("SLURM_TASKS_PER_NODE_HET_GROUP_0", "1"),
        ("SLURM_CPUS_PER_TASK_HET_GROUP_0", "8"),
        ("SLURM_JOB_ID_PACK_GROUP_1", "8"),
        ("SLURM_JOB_NODELIST_PACK_GROUP_1", "n[1-2]"),
        ("SLURM_JOB_CPUS_PER_NODE_PACK_GROUP_1", "4(x2)"),
    ];
    let with = |more: &[(&str, &str)]| summary(allocation(&[&job, more].concat()).map(|it| it.hosts));
    assert_eq!(with(&[("SLURM_JOB_ID", "7")]), "big=1 n1=4 n2=4");
    assert_eq!(allocation(&job).unwrap().cpus_per_task, None);
    assert_eq!(with(&[("SLURM_STEP_NODELIST", "n2"), ("SLURM_STEP_TASKS_PER_NODE", "1")]), "n1=4 n2=4");
    let shell =
        [("SLURM_STEP_NODELIST", "big"), ("SLURM_STEP_TASKS_PER_NODE", "1"), ("SLURM_STEP_ID", "4294967290")];
    assert_eq!(with(&shell), "big=1 n1=4 n2=4");
    let submitted_from_it = [("SLURM_JOB_ID", "9"), ("SLURM_TASKS_PER_NODE", "3")];
    assert_eq!(with(&submitted_from_it), "big=3");
    assert!(
        with(&[("SLURM_TASKS_PER_NODE_HET_GROUP_1", "x")]).starts_with("het group 1: SLURM_TASKS_PER_NODE=x")
    );
}

#[test]
fn slurm_gives_nodes_and_task_counts() {
    assert_eq!(expand_hosts("r[1-2]n[8-9],x").unwrap(), ["r1n8", "r1n9", "r2n8", "r2n9", "x"]);
    let job = [("SLURM_JOB_NODELIST", "node[186-187],big"), ("SLURM_JOB_CPUS_PER_NODE", "32(x2),64")];
    let with = |more: &[(&str, &str)]| summary(allocation(&[&job, more].concat()).map(|it| it.hosts));
    assert_eq!(with(&[("SLURM_TASKS_PER_NODE", "16(x2),3")]), "node186=16 node187=16 big=3");
    let shell = [("SLURM_TASKS_PER_NODE", "1"), ("SLURM_STEP_NUM_TASKS", "1"), ("SLURM_CPUS_PER_TASK", "8")];
    assert_eq!(with(&shell), "node186=4 node187=4 big=8");
    let submitted_from_shell = [("SLURM_TASKS_PER_NODE", "2(x3)"), ("SLURM_STEP_NUM_TASKS", "1")];
    assert_eq!(with(&submitted_from_shell), "node186=2 node187=2 big=2");
    assert!(
        with(&[("SLURM_TASKS_PER_NODE", "2(x")]).starts_with("SLURM_TASKS_PER_NODE=2(x: expected a number")
    );

    let allocated = allocation(&job).unwrap().hosts;
    let within = |list| summary(hosts::restrict(&allocated, &hosts::parse_list(list).unwrap()));
    assert_eq!(within("big.example.org,node186:2"), "big=64 node186=2");
    assert_eq!(within("other"), "host other is not in the job's allocation (node186, node187, big)");
}

#[test]
fn other_schedulers_give_their_hosts() {
    let saved = |name: &str, content: &str| {
        let path = format!("{}/{name}", env!("CARGO_TARGET_TMPDIR"));
        std::fs::write(&path, content).unwrap();
        path
    };
    let (repeated, queues) =
        (saved("nodefile", "a\na\nb\n"), saved("pe", "a 2 all.q@a UNDEFINED\nb 1 all.q@b 0,1"));
    for (name, value, scheduler) in [
        ("PBS_NODEFILE", repeated.as_str(), Scheduler::Pbs),
        ("LSB_MCPU_HOSTS", "a 2 b 1 ", Scheduler::Lsf),
        ("LSB_DJOB_HOSTFILE", &repeated, Scheduler::Lsf),
        ("LSB_HOSTS", "a a b", Scheduler::Lsf),
        ("PE_HOSTFILE", &queues, Scheduler::GridEngine),
    ] {
        let found = allocation(&[(name, value)]).unwrap();
        assert_eq!((found.scheduler, summary(Ok(found.hosts)).as_str()), (scheduler, "a=2 b=1"), "{name}");
    }
    assert_eq!(Allocation::detect(|_| None), Ok(None));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn any_input_gives_safe_names_or_an_error(
        text in r"(a|node|::1|slots=|user=|\(x|[0-9]{1,2}|99999999999|[-\[\]:,=#@%.;$) \t\r\n]|\PC){0,12}",
        noise in prop::collection::vec(any::<u8>(), 0..40),
    ) {
        let counts = expand_counts(&text).unwrap_or_default();
        prop_assert!(counts.len() <= tutti_mpi_placement::MAX_HOSTS);
        for result in [hosts::parse_file("f", text.as_bytes()), hosts::parse_file("f", &noise), hosts::parse_list(&text)] {
            for host in result.unwrap_or_default() {
                prop_assert!(host.slots != Some(0) && !host.name.starts_with('-'));
                prop_assert!(host.name.chars().all(|c| c.is_ascii_alphanumeric() || "._-@:%".contains(c)));
            }
        }
    }
}

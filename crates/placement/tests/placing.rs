//! Mapping, ranking and binding, on sysfs trees with several sockets, SMT and holes.

use std::fs;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tutti_mpi_placement::{Level, Policy, Rankfile, Topology, hosts, parse_rankmap, report_binding};

fn write(root: &Path, path: &str, text: &str) {
    let path = root.join("devices/system").join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, format!("{text}\n")).unwrap();
}

/// Two sockets, each of two NUMA nodes, each of two cores. Core `c` has the CPUs `c` and `c + 8`.
fn tree(name: &str) -> PathBuf {
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sysfs").join(name);
    let span = |cpu: u32, cores: u32| {
        let first = cpu % 8 / cores * cores;
        format!("{first}-{},{}-{}", first + cores - 1, first + 8, first + cores + 7)
    };
    for cpu in 0..16 {
        write(&root, &format!("cpu/cpu{cpu}/topology/thread_siblings_list"), &span(cpu, 1));
        write(&root, &format!("cpu/cpu{cpu}/topology/core_siblings_list"), &span(cpu, 4));
        write(&root, &format!("cpu/cpu{cpu}/cache/index3/level"), "3");
        write(&root, &format!("cpu/cpu{cpu}/cache/index3/shared_cpu_list"), &span(cpu, 2));
        write(&root, &format!("node/node{}/cpulist", cpu % 8 / 2), &span(cpu, 2));
    }
    write(&root, "node/node9/cpulist", "");
    root
}

fn whole(name: &str) -> Topology {
    Topology::from_sysfs(&tree(name), &Vec::from_iter(0..16))
}

/// The pictures of `--report-bindings`, with `-` for an unbound rank.
fn pictures(topology: &Topology, policy: &str, ranks: u32) -> Vec<String> {
    let places = policy.parse::<Policy>().unwrap().bind(topology, &Vec::from_iter(0..ranks)).unwrap();
    let draw =
        |cpus: Vec<u32>| report_binding(topology, "a", 0, Some(&cpus)).split(": ").last().unwrap().to_owned();
    places.into_iter().map(|place| place.map_or("-".to_owned(), draw)).collect()
}

fn first_cpus(topology: &Topology, policy: &str, ranks: u32) -> Vec<u32> {
    let places = policy.parse::<Policy>().unwrap().bind(topology, &Vec::from_iter(0..ranks)).unwrap();
    places.into_iter().map(|place| place.unwrap()[0]).collect()
}

#[test]
fn the_default_shares_the_cores_evenly_and_lets_go_when_crowded() {
    let machine = whole("default");
    assert_eq!(pictures(&machine, "", 1), ["-"]);
    assert_eq!(pictures(&machine, "", 2), ["[BB/BB/BB/BB][../../../..]", "[../../../..][BB/BB/BB/BB]"]);
    assert_eq!(first_cpus(&machine, "", 8), [0, 1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(first_cpus(&machine, "", 16)[..4], [0, 8, 1, 9]);
    assert_eq!(pictures(&machine, "", 17), ["-"; 17]);
}

#[test]
fn mapping_ranking_and_binding_combine() {
    let machine = whole("combine");
    for (policy, expected) in [
        ("bind-to=core", [0, 1, 2, 3]),
        ("bind-to=hwthread", [0, 8, 1, 9]),
        ("bind-to=socket", [0, 0, 4, 4]),
        ("bind-to=core:2", [0, 2, 4, 6]),
        ("map-by=core", [0, 1, 2, 3]),
        ("map-by=core bind-to=numa", [0, 0, 2, 2]),
        ("map-by=socket bind-to=core", [0, 4, 1, 5]),
        ("map-by=socket rank-by=core bind-to=core", [0, 1, 4, 5]),
        ("map-by=numa bind-to=core", [0, 2, 4, 6]),
        ("map-by=l3cache bind-to=l3cache", [0, 2, 4, 6]),
        ("map-by=ppr:2:socket bind-to=core", [0, 1, 4, 5]),
        ("map-by=ppr:2:socket rank-by=socket bind-to=core", [0, 4, 1, 5]),
        ("map-by=SOCKET:PE=2 rank-by=fill", [0, 2, 4, 6]),
    ] {
        assert_eq!(first_cpus(&machine, policy, 4), expected, "{policy}");
    }
    let expected = ["[BB/BB/BB/..][../../../..]", "[../../../..][BB/BB/BB/..]"];
    assert_eq!(pictures(&machine, "map-by=ppr:1:socket:pe=3", 2), expected);
    assert_eq!(pictures(&machine, "map-by=slot:pe=3:hwtcpus", 1), ["[BB/B./../..][../../../..]"]);
    assert_eq!(pictures(&machine, "map-by=socket bind-to=none", 2), ["-", "-"]);
    assert_eq!(first_cpus(&machine, "bind-to=core:overload-allowed", 10)[6..], [6, 7, 0, 1]);
}

#[test]
fn ranks_keep_to_the_cpus_that_the_user_names() {
    let machine = whole("named");
    let bind = |policy: &str, ranks: u32| {
        let policy: Policy = policy.parse::<Policy>().unwrap().to_string().parse().unwrap();
        let places = policy.bind(&machine, &Vec::from_iter(0..ranks));
        places.map_or_else(|error| error.0, |places| format!("{:?}", Vec::from_iter(places.iter().flatten())))
    };
    for (policy, ranks, expected) in [
        ("cpu-set=2,5", 2, "[[2, 5, 10, 13], [2, 5, 10, 13]]"),
        ("cpu-set=5,2 bind-to=cpu-list:ordered", 2, "[[2, 10], [5, 13]]"),
        ("map-by=pe-list=5,2:ordered", 2, "[[5, 13], [2, 10]]"),
        ("map-by=:hwtcpus cpu-set=1-2", 1, "[[1, 8]]"),
        ("cpu-set=8", 1, "the CPU set: there is no core 8, since the last that may be used is 7"),
        ("exclude=0-6,8-14 bind-to=none", 1, "[[7, 15]]"),
        ("bind-to=user:9+3,0", 3, "[[3, 9], [0]]"),
        ("bind-to=rr", 3, "[[0], [1], [2]]"),
        ("map-by=core:3 bind-to=core", 3, "[[0, 8], [3, 11], [6, 14]]"),
        ("map-by=pack bind-to=hwt:overload", 2, "[[0], [4]]"),
        ("pin=domains/4", 2, "[[0, 1, 8, 9], [2, 3, 10, 11]]"),
    ] {
        assert_eq!(bind(policy, ranks), expected, "{policy}");
    }
    let beyond = "bind-to=user:1+20,0,21".parse::<Policy>().unwrap().unusable_cpus(&machine, 2);
    assert_eq!(beyond.unwrap(), "no rank is bound to the listed CPUs 20, since only 0-15 may be used");
}

#[test]
fn a_rankfile_gives_each_rank_a_host_and_cores() {
    let machine = whole("rankfile");
    let content = "# ranks\nRank 1 = +n1 slot = 1:0-1\nrank 0=c slot=5 # one core\nrank 2=c slot=0:3,1:0,2\n\
                   rank 3=c slot=1:*;0\nrank 4=c slot=S0:C1:1\nrank 5=c\nrank 6=c slot=0:4";
    let rankfile = Rankfile::parse("ranks", content).unwrap();
    let names: String = rankfile.hosts(&["a", "b"]).unwrap().into_iter().map(|host| host.name).collect();
    assert_eq!(names, "cbccccc");
    assert!(rankfile.hosts(&["a"]).unwrap_err().0.contains("+n1, but the job has 1"));
    let bind = |is_physical, rank| {
        let mut policy = Policy::default();
        policy.pin_to_rankfile(&rankfile, is_physical);
        let places = policy.to_string().parse::<Policy>().unwrap().bind(&machine, &[rank]);
        places.map_or_else(|error| error.0, |places| format!("{:?}", places[0].clone().unwrap_or_default()))
    };
    let expected = [
        "[5, 13]",
        "[4, 5, 12, 13]",
        "[3, 4, 6, 11, 12, 14]",
        "[0, 4, 5, 6, 7, 8, 12, 13, 14, 15]",
        "[9]",
        "[]",
        "rank 6 has slot=0:4 in the rankfile: there is no core 4, since the last that may be used is 3",
    ];
    assert_eq!(Vec::from_iter((0..7).map(|rank| bind(false, rank))), expected);
    assert_eq!(bind(true, 0), "[5]");

    for (content, expected) in [
        ("rank 0=a slot=0\nrank 0=b slot=0", "ranks:2: rank 0 has an earlier line too"),
        ("rank 1=a slot=0", "the rankfile ranks has no line for rank 0"),
        ("a slots=2", "ranks:1: expected a line such as"),
        ("rank 0=a slot=x", "ranks:1: expected slots such as"),
        ("rank 0=-oProxy slot=0", "ranks:1: \"-oProxy\" is not a host's name"),
    ] {
        let error = Rankfile::parse("ranks", content).unwrap_err().0;
        assert!(error.starts_with(expected), "{error}");
    }
    assert_eq!(parse_rankmap("(vector, 2, (0,2,2), 0)").unwrap(), [2, 0, 0, 1, 1, 0]);
}

#[test]
fn holes_are_left_alone() {
    let machine = Topology::from_sysfs(&tree("holes"), &[1, 9, 4, 6, 14, 15]);
    assert_eq!(machine.parts(Level::Core), [vec![1, 9], vec![4], vec![6, 14], vec![15]]);
    assert_eq!(first_cpus(&machine, "map-by=socket bind-to=core", 4), [1, 4, 6, 15]);
    assert_eq!(
        report_binding(&machine, "a", 3, Some(&[6, 14, 15])),
        "[a] rank 3 bound to CPUs 6,14-15: [..][./BB/B]"
    );
    let error = "bind-to=core:5".parse::<Policy>().unwrap().bind(&machine, &[0]).unwrap_err();
    assert_eq!(error.0, "cannot bind a rank to 5 cores: only 4 may be used here");
}

#[test]
fn a_missing_or_odd_sysfs_gives_one_socket_of_plain_cores() {
    let odd = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sysfs/odd");
    write(&odd, "cpu/cpu0/topology/thread_siblings_list", "0-4294967295");
    write(&odd, "cpu/cpu1/topology/thread_siblings_list", "2-3");
    write(&odd, "cpu/cpu2/topology/core_siblings_list", "-1");
    write(&odd, "node/node0/cpulist", "none");
    for root in [odd.clone(), odd.join("missing")] {
        let machine = Topology::from_sysfs(&root, &[0, 1, 2]);
        assert_eq!(machine.parts(Level::Core), [[0], [1], [2]]);
        assert_eq!(machine.parts(Level::Numa), [[0, 1, 2]]);
    }
}

#[test]
fn ranks_go_to_hosts_as_the_policy_says() {
    let machine = whole("hosts");
    let assign = |policy: &str, list: &str, ranks| {
        let hosts = hosts::parse_list(list).unwrap();
        let assigned = policy.parse::<Policy>().unwrap().assign(ranks, &hosts, &machine);
        assigned
            .map(|hosts| hosts.iter().map(u32::to_string).collect::<String>())
            .unwrap_or_else(|error| error.0)
    };
    assert_eq!(assign("", "a:3,b:2", None), "00011");
    assert_eq!(assign("", "a:3,b:2", Some(4)), "0001");
    assert_eq!(assign("", "a:2,b:2", Some(6)), "000111");
    assert_eq!(assign("", "a,b", Some(9)), "000000001");
    assert_eq!(assign("", "a:3,b:1", Some(9)), "000000111");
    assert_eq!(assign("map-by=node", "a:3,b:1", Some(7)), "0101010");
    assert_eq!(assign("map-by=socket rank-by=socket:span", "a:3,b:3", None), "001101");
    assert_eq!(assign("map-by=slot:pe=4", "a,b", None), "0011");
    assert_eq!(assign("map-by=node", "a:3,b:1,c:2", None), "012020");
    assert_eq!(assign("map-by=node rank-by=slot", "a,b", Some(4)), "0011");
    assert_eq!(assign("map-by=socket:span", "a,b", Some(4)), "0011");
    assert_eq!(assign("map-by=ppr:1:socket rank-by=node", "a,b", None), "0101");
    assert_eq!(assign("map-by=ppr:2:node", "a:1,b:8,c", Some(5)), "00112");
    assert_eq!(assign("map-by=ppr:2:node", "a,b", Some(7)), "0011001");
    let refusal = "3 ranks do not fit in 2 slots, and nooversubscribe is set";
    assert_eq!(assign("map-by=:nooversubscribe", "a:2", Some(3)), refusal);
}

#[test]
fn max_slots_hold_when_ranks_outnumber_slots() {
    let hosts = hosts::parse_file("hosts", b"a slots=2 max_slots=2\nb slots=1 max_slots=4").unwrap();
    let assign = |ranks| Policy::default().assign(Some(ranks), &hosts, &Topology::synthetic(1, 8, 1));
    assert_eq!(assign(6).unwrap(), [0, 0, 1, 1, 1, 1]);
    assert_eq!(assign(7).unwrap_err().0, "the hostfile's max_slots allow only 6 ranks");
}

#[test]
fn a_bad_option_is_named_with_what_is_allowed() {
    let error = Policy::default().set_map_by("sockett").unwrap_err().0;
    assert!(error.starts_with("--map-by sockett: expected one of hwthread, core,"), "{error}");
    for bad in
        ["map-by=ppr:0:node", "map-by=ppr:2", "map-by=core:pe=", "bind-to=", "bind-to=socket:2", "rank-by=x"]
    {
        assert!(bad.parse::<Policy>().is_err(), "{bad}");
    }
}

#[test]
fn any_policy_travels_unchanged_and_stays_within_the_allowed_cpus() {
    let root = tree("any");
    let policy = "map-by=(slot|node|core|hwthread|numa|socket|ppr:[1-3]:(node|socket|core))(:pe=[12])?(:span)?\
                  ( rank-by=(slot|fill|node|core|socket))?( bind-to=(none|core|hwthread|socket|l2cache))?";
    let config =
        ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() };
    proptest!(config, |(text in policy, allowed in prop::collection::vec(0..16_u32, 1..16), ranks in 1..20_u32)| {
        let policy: Policy = text.parse().unwrap();
        prop_assert_eq!(&policy.to_string().parse::<Policy>().unwrap(), &policy);
        let machine = Topology::from_sysfs(&root, &allowed);
        match policy.bind(&machine, &Vec::from_iter(0..ranks)) {
            Ok(places) => {
                prop_assert_eq!(places.len(), ranks as usize);
                for cpus in places.iter().flatten() {
                    prop_assert!(!cpus.is_empty() && cpus.iter().all(|cpu| allowed.contains(cpu)));
                }
            }
            Err(_) => prop_assert!(text.contains("pe=2") && machine.parts(Level::Core).len() == 1),
        }
    });
}

#[test]
fn a_topology_travels_as_text() {
    let machine = Topology::from_sysfs(&tree("text"), &[0, 1, 2, 3, 5, 6, 8, 10, 13, 14]);
    let copy: Topology = machine.to_string().parse().unwrap();
    for level in [Level::Socket, Level::Numa, Level::Cache(3), Level::Core, Level::HardwareThread] {
        assert_eq!(copy.parts(level), machine.parts(level), "{level}");
    }
    assert!(Topology::synthetic(2, 2, 2).to_string().starts_with("0-7 socket=0-3/4-7 core=0-1/2-3/4-5/6-7 "));
    assert!("0-3 rack=0-3".parse::<Topology>().is_err());
}

//! Which of a node's NICs each of its ranks uses.
//!
//! Every rank works out the same answer for the whole node, from the CPUs that each may run on.

use std::fs::read_to_string;
use std::path::Path;

/// The distance of a NIC whose place is unknown. NUMA distances are below it.
const UNKNOWN: u32 = 256;

/// A NIC, and where it is.
#[derive(Clone, Debug, Default)]
pub struct Nic {
    /// What the kernel calls it.
    pub name: String,
    /// CPUs, each with its distance from the NIC. Those that the kernel calls local are at 0.
    distances: Vec<(usize, u32)>,
}

/// Reads a file that holds numbers such as `0-3,8`.
fn read_list(file: &Path) -> Vec<usize> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    read_to_string(file).unwrap_or_default().trim().split(',').filter_map(range).flatten().collect()
}

impl Nic {
    /// Finds it in `/sys`, by its PCI address, such as `0000:3b:00.0`, or else by its name.
    pub fn locate(name: &str, pci_address: Option<&str>) -> Self {
        Self::locate_in(Path::new("/sys"), name, pci_address)
    }

    fn locate_in(sys: &Path, name: &str, pci_address: Option<&str>) -> Self {
        let by_name = ["infiniband", "cxi", "net"].map(|class| format!("class/{class}/{name}/device"));
        let folders =
            pci_address.map(|address| format!("bus/pci/devices/{address}")).into_iter().chain(by_name);
        let mut distances = Vec::new();
        if let Some(device) = folders.map(|folder| sys.join(folder)).find(|device| device.exists()) {
            distances.extend(read_list(&device.join("local_cpulist")).into_iter().map(|cpu| (cpu, 0)));
            let (nodes, home) = (sys.join("devices/system/node"), read_list(&device.join("numa_node")));
            let row =
                home.first().and_then(|home| read_to_string(nodes.join(format!("node{home}/distance"))).ok());
            let row = row.iter().flat_map(|row| row.split_whitespace()).filter_map(|word| word.parse().ok());
            for (node, distance) in read_list(&nodes.join("online")).into_iter().zip(row) {
                let cpus = read_list(&nodes.join(format!("node{node}/cpulist")));
                distances.extend(cpus.into_iter().map(|cpu| (cpu, distance)));
            }
        }
        Self { name: name.into(), distances }
    }

    /// How far it is from the nearest of `cpus`, which has a bit for each.
    fn distance(&self, cpus: &[u8]) -> u32 {
        let has = |cpu: usize| cpus.get(cpu / 8).is_some_and(|byte| byte >> (cpu % 8) & 1 != 0);
        self.distances
            .iter()
            .filter(|(cpu, _)| has(*cpu))
            .map(|&(_, distance)| distance)
            .min()
            .unwrap_or(UNKNOWN)
    }
}

/// The NICs of one rank.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    /// Their places among those offered. The first is the nearest, and long messages are striped over all.
    pub nics: Vec<usize>,
    /// Why, in words for people.
    pub reason: String,
}

/// Gives the rank at `place` on its node at most `most` of `nics`, which are alike but for where they are. `cpus` has
/// the [mask](tutti_os::cpus::allowed_mask) of each rank on the node.
///
/// Each rank in turn takes the least used of its nearest. If NICs outnumber ranks, those left over are shared out.
pub fn assign(nics: &[Nic], cpus: &[Vec<u8>], place: usize, most: usize) -> Assignment {
    let distances: Vec<Vec<u32>> =
        cpus.iter().map(|cpus| nics.iter().map(|nic| nic.distance(cpus)).collect()).collect();
    let (mut users, mut taken) = (vec![0; nics.len()], Vec::new());
    for distances in &distances {
        let nearest =
            (0..nics.len()).min_by_key(|&nic| (distances[nic], users[nic])).expect("there is a NIC");
        users[nearest] += 1;
        taken.push(vec![nearest]);
    }
    while nics.len() > cpus.len() {
        let pairs = (0..nics.len())
            .filter(|&nic| users[nic] == 0)
            .flat_map(|nic| (0..cpus.len()).map(move |rank| (rank, nic)));
        let pairs = pairs.filter(|&(rank, _)| taken[rank].len() < most);
        let Some((rank, nic)) = pairs.min_by_key(|&(rank, nic)| (taken[rank].len(), distances[rank][nic]))
        else {
            break;
        };
        users[nic] += 1;
        taken[rank].push(nic);
    }
    let (own, distances) = (taken.swap_remove(place), &distances[place]);
    let equals = distances.iter().filter(|&&distance| distance == distances[own[0]]).count();
    let mut reason = match (&nics[own[0]].name, nics.len(), equals) {
        (name, 1, _) => format!("{name} is the only such NIC"),
        (name, all, 1) => format!("{name} is the nearest of {all} NICs"),
        (name, _, _) => format!("{name} is this rank's turn among the {equals} nearest NICs"),
    };
    if own.len() > 1 {
        reason += &format!(", and long messages are striped over {}, since NICs outnumber ranks", own.len());
    }
    Assignment { nics: own, reason }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The NICs of ranks on these CPUs, in a node with two NICs by each of CPUs 0 to 3 and 4 to 7.
    fn spread(cpus: &[u8], most: usize) -> Vec<Vec<usize>> {
        let distances =
            |nic: usize| (0..8).map(|cpu| (cpu, if cpu / 4 == nic / 2 { 0 } else { 20 })).collect();
        let nics: Vec<_> =
            (0..4).map(|nic| Nic { name: nic.to_string(), distances: distances(nic) }).collect();
        let cpus: Vec<_> = cpus.iter().map(|&mask| vec![mask]).collect();
        (0..cpus.len()).map(|place| assign(&nics, &cpus, place, most).nics).collect()
    }

    #[test]
    fn ranks_are_spread_over_their_nearest_however_they_are_mapped() {
        assert_eq!(spread(&[1, 2, 4, 16, 32], 4), [[0], [1], [0], [2], [3]]);
        assert_eq!(spread(&[1, 16, 2, 32], 4), [[0], [2], [1], [3]]);
        assert_eq!(spread(&[255; 5], 4), [[0], [1], [2], [3], [0]]);
    }

    #[test]
    fn nics_that_outnumber_the_ranks_are_shared_out() {
        assert_eq!(spread(&[16], 4), [[2, 3, 0, 1]]);
        assert_eq!(spread(&[16], 2), [[2, 3]]);
        assert_eq!(spread(&[16, 1], 4), [[2, 3], [0, 1]]);
        assert_eq!(spread(&[16, 1], 1), [[2], [0]]);
    }

    #[test]
    fn distances_come_from_sysfs() {
        let sys = std::env::temp_dir().join(format!("tutti-nics-{}", std::process::id()));
        for (file, text) in [
            ("bus/pci/devices/0000:3b:00.0/local_cpulist", "0-1,4\n"),
            ("bus/pci/devices/0000:3b:00.0/numa_node", "0\n"),
            ("class/cxi/cxi0/device/local_cpulist", "3\n"),
            ("class/cxi/cxi0/device/numa_node", "-1\n"),
            ("devices/system/node/online", "0,2-3\n"),
            ("devices/system/node/node0/distance", "10 12 32\n"),
            ("devices/system/node/node2/cpulist", "2\n"),
            ("devices/system/node/node3/cpulist", "3\n"),
        ] {
            std::fs::create_dir_all(sys.join(file).parent().unwrap()).unwrap();
            std::fs::write(sys.join(file), text).unwrap();
        }
        let distances =
            |name, address| [16, 4, 8].map(|cpus| Nic::locate_in(&sys, name, address).distance(&[cpus]));
        assert_eq!(distances("mlx5_0", Some("0000:3b:00.0")), [0, 12, 32]);
        assert_eq!(distances("cxi0", None), [UNKNOWN, UNKNOWN, 0]);
        assert_eq!(distances("lo", None), [UNKNOWN; 3]);
        std::fs::remove_dir_all(sys).unwrap();
    }
}

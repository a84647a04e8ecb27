//! The networks that UCX has found, and the cards on which it is the default.

use std::fs;
use std::path::{Path, PathBuf};

const RDMA_DEVICES: &str = "/sys/class/infiniband";
/// The drivers of cards whose makers write for libfabric.
const DRIVEN_BY_LIBFABRIC: [&str; 4] = ["efa", "hfi1", "ib_qib", "usnic_verbs"];

/// One of UCX's transports on one device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    /// Such as `rc_mlx5`.
    pub transport: String,
    /// Such as `mlx5_0:1`.
    pub device: String,
}

impl Resource {
    /// Those in the text of `ucp_context_print_info` that lead to other hosts. No call lists them.
    pub fn parse_all(info: &str) -> Vec<Self> {
        let lines = info.lines().filter(|line| line.split_whitespace().nth(1) == Some("resource"));
        let names = lines.filter_map(|line| line.split_whitespace().last()?.split_once('/'));
        let resources =
            names.map(|(transport, device)| Self { transport: transport.into(), device: device.into() });
        resources.filter(|resource| resource.is_card() || resource.transport == "tcp").collect()
    }

    /// Whether a card does the work, and not the kernel's sockets.
    pub fn is_card(&self) -> bool {
        let family = self.transport.split('_').next();
        ["rc", "dc", "ud", "srd", "ugni"].iter().any(|&known| family == Some(known))
    }
}

/// The number at the start of a file such as `4: ACTIVE` or `100 Gb/sec (4X EDR)`.
fn first_number(file: &Path) -> Option<f64> {
    fs::read_to_string(file).ok()?.split([':', ' ']).next()?.parse().ok()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The speed in Gb/s of a card's port, named as UCX does.
pub fn rate(device: &str) -> Option<f64> {
    let (card, port) = device.split_once(':')?;
    first_number(&Path::new(RDMA_DEVICES).join(card).join("ports").join(port).join("rate"))
}

/// Whether this host's fabric is InfiniBand or RoCE. Beside a card for libfabric, such a port is for management.
pub fn has_card() -> bool {
    entries(Path::new("/sys/class/cxi")).next().is_none() && has_card_in(Path::new(RDMA_DEVICES))
}

fn has_card_in(devices: &Path) -> bool {
    const CHANNEL_ADAPTER: f64 = 1.0;
    const ACTIVE: f64 = 4.0;
    let is_up = |card: &PathBuf| {
        entries(&card.join("ports")).any(|port| first_number(&port.join("state")) == Some(ACTIVE))
    };
    let is_for_libfabric = |card: &PathBuf| {
        let driver = fs::read_link(card.join("device/driver")).unwrap_or_default();
        DRIVEN_BY_LIBFABRIC.iter().any(|name| driver.ends_with(name))
    };
    let cards: Vec<_> = entries(devices).filter(is_up).collect();
    cards.iter().any(|card| first_number(&card.join("node_type")) == Some(CHANNEL_ADAPTER))
        && !cards.iter().any(is_for_libfabric)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_networks_are_listed() {
        let info = "#     component 1  :  tcp\n#            md 1  :  component 1  tcp \n\
                    #      resource 0  :  md 0  dev 0  flags -- self/memory\n\
                    #      resource 1  :  md 1  dev 1  flags -- tcp/eth0\n\
                    #      resource 12 :  md 4  dev 2  flags a- ud_mlx5/mlx5_0:1\n\
                    #      resource 13 :  md 5  dev 3  flags -- cuda_copy/cuda\n";
        let found = Resource::parse_all(info);
        let found: Vec<_> = found.iter().map(|it| (it.device.as_str(), it.is_card())).collect();
        assert_eq!(found, [("eth0", false), ("mlx5_0:1", true)]);
    }

    #[test]
    fn it_is_the_default_only_on_a_live_infiniband_or_roce_port() {
        let devices = std::env::temp_dir().join(format!("tutti-ucx-{}", std::process::id()));
        let is_default_with = |name: &str, driver: &str, node_type: &str, state: &str| {
            let card = devices.join(name);
            ["ports/1", "device"].iter().for_each(|folder| fs::create_dir_all(card.join(folder)).unwrap());
            std::os::unix::fs::symlink(format!("../drivers/{driver}"), card.join("device/driver")).unwrap();
            fs::write(card.join("node_type"), node_type).unwrap();
            fs::write(card.join("ports/1/state"), state).unwrap();
            has_card_in(&devices)
        };
        assert!(!is_default_with("mlx5_0", "mlx5_core", "1: CA\n", "1: DOWN\n"));
        assert!(!is_default_with("cxgb4_0", "cxgb4", "4: RNIC\n", "4: ACTIVE\n"));
        assert!(is_default_with("mlx5_1", "mlx5_core", "1: CA\n", "4: ACTIVE\n"));
        assert!(!is_default_with("hfi1_0", "hfi1", "1: CA\n", "4: ACTIVE\n"));
        fs::remove_dir_all(devices).unwrap();
    }
}

//! Which of this host's addresses to offer, and in which order to try those of a peer.

use std::net::{IpAddr, SocketAddr};

use crate::{Error, Result};

/// An address, and how many of its first bits name its network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subnet {
    pub address: IpAddr,
    prefix: u32,
}

impl Subnet {
    /// Reads `10.1.0.0/16`, or an address alone.
    fn parse(text: &str) -> Option<Self> {
        let (address, prefix) =
            text.split_once('/').map_or((text, None), |(left, right)| (left, Some(right)));
        let address: IpAddr = address.parse().ok()?;
        let bits = if address.is_ipv4() { 32 } else { 128 };
        let prefix = prefix.map_or(Some(bits), |prefix| prefix.parse().ok())?;
        (prefix <= bits).then_some(Self { address, prefix })
    }

    fn contains(&self, other: IpAddr) -> bool {
        match (self.address, other) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros() >= self.prefix,
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros() >= self.prefix,
            _ => false,
        }
    }
}

/// One address of one of this host's interfaces.
#[derive(Clone, Debug)]
pub struct Interface {
    pub name: String,
    pub subnet: Subnet,
}

/// The interfaces that are up. Where the kernel will not say, there is still the loopback.
pub fn interfaces() -> Vec<Interface> {
    let describe = |found: if_addrs::Interface| {
        let prefix = match &found.addr {
            if_addrs::IfAddr::V4(address) => address.prefixlen,
            if_addrs::IfAddr::V6(address) => address.prefixlen,
        };
        Interface { subnet: Subnet { address: found.ip(), prefix: prefix.into() }, name: found.name }
    };
    let loopback = |_| {
        vec![Interface { name: "lo".into(), subnet: Subnet { address: [127, 0, 0, 1].into(), prefix: 8 } }]
    };
    if_addrs::get_if_addrs()
        .map_or_else(loopback, |all| all.into_iter().filter(|it| it.is_oper_up()).map(describe).collect())
}

/// Reads the setting `name`, and gives a test for the interfaces that it lists, unless it is empty.
fn listed<'a>(name: &str, list: &'a str) -> Result<Option<impl Fn(&Interface) -> bool + use<'a>>> {
    let items: Vec<_> = list.split(',').map(str::trim).filter(|item| !item.is_empty()).collect();
    if let Some(bad) = items.iter().find(|item| item.contains('/') && Subnet::parse(item).is_none()) {
        return Err(Error(format!("{name} holds {bad:?}, which is not a network such as 10.1.0.0/16")));
    }
    Ok((!items.is_empty()).then_some(move |it: &Interface| {
        let covers = |item| Subnet::parse(item).is_some_and(|subnet| subnet.contains(it.subnet.address));
        items.iter().any(|&item| item == it.name || covers(item))
    }))
}

/// The addresses that the two settings leave.
pub fn select(all: &[Interface], include: &str, exclude: &str) -> Result<Vec<IpAddr>> {
    let (included, excluded) =
        (listed("btl_tcp_if_include", include)?, listed("btl_tcp_if_exclude", exclude)?);
    let allowed = |it: &&Interface| {
        included.as_ref().is_none_or(|lists| lists(it)) && !excluded.as_ref().is_some_and(|lists| lists(it))
    };
    let chosen: Vec<_> = all.iter().filter(allowed).map(|it| it.subnet.address).collect();
    if !chosen.is_empty() {
        return Ok(chosen);
    }
    let names: Vec<_> = all.iter().map(|it| format!("{} ({})", it.name, it.subnet.address)).collect();
    Err(Error(if all.is_empty() {
        "TCP is needed, but this host has no network interface that is up".into()
    } else {
        format!(
            "btl_tcp_if_include={include:?} and btl_tcp_if_exclude={exclude:?} leave none of this host's \
             interfaces, which are {}",
            names.join(", ")
        )
    }))
}

/// The addresses at which a rank would take calls.
pub fn addresses(registry: &tutti_params::Registry) -> Result<Vec<IpAddr>> {
    select(
        &interfaces(),
        &registry.get(&super::settings::IF_INCLUDE),
        &registry.get(&super::settings::IF_EXCLUDE),
    )
}

/// Puts the likeliest of a peer's addresses first.
pub fn rank(addresses: &mut [SocketAddr], own: &[Interface], nearby: bool) {
    addresses.sort_by_key(|candidate| {
        let ip = candidate.ip();
        // An address that this host has too, as every docker0 does, leads back here.
        let leads_here = own.iter().any(|it| it.subnet.address == ip);
        let is_adjacent = own.iter().any(|it| it.subnet.contains(ip));
        (leads_here != nearby, ip.is_loopback() != nearby, !is_adjacent, ip.is_ipv6())
    });
}

/// What a rank publishes: its host's name, and where it listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    pub host: String,
    pub addresses: Vec<SocketAddr>,
}

impl Listing {
    pub fn encode(&self) -> Vec<u8> {
        let lines: Vec<_> = self.addresses.iter().map(|address| format!("\n{address}")).collect();
        (self.host.clone() + &lines.concat()).into_bytes()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut lines = str::from_utf8(bytes).ok()?.split('\n');
        let host = lines.next()?.to_owned();
        Some(Self { host, addresses: lines.map(|line| line.parse().ok()).collect::<Option<_>>()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host() -> Vec<Interface> {
        [("lo", "127.0.0.1/8"), ("docker0", "172.17.0.1/16"), ("eth0", "10.1.0.1/16"), ("eth0", "fd00::1/64")]
            .map(|(name, subnet)| Interface { name: name.into(), subnet: Subnet::parse(subnet).unwrap() })
            .into()
    }

    #[test]
    fn interfaces_are_chosen_by_name_or_network() {
        let chosen = |include, exclude| select(&host(), include, exclude).map(|found| format!("{found:?}"));
        assert_eq!(chosen("eth0", "").unwrap(), "[10.1.0.1, fd00::1]");
        assert_eq!(chosen("fd00::/8, 172.16.0.0/12", "").unwrap(), "[172.17.0.1, fd00::1]");
        assert_eq!(chosen("", "lo,docker0,::/0").unwrap(), "[10.1.0.1]");
        assert!(chosen("ib0", "").unwrap_err().0.contains("eth0 (10.1.0.1)"));
        assert!(
            chosen("", "10.0.0.0/33").unwrap_err().0.contains("btl_tcp_if_exclude holds \"10.0.0.0/33\"")
        );
    }

    #[test]
    fn addresses_that_lead_back_here_come_last_for_another_host() {
        let best_first = ["10.1.0.2:1", "[fd00::2]:1", "192.0.2.2:1", "172.17.0.1:1", "127.0.0.1:1"];
        let expected = best_first.map(|text| text.parse().unwrap());
        let mut addresses = expected;
        addresses.reverse();
        rank(&mut addresses, &host(), false);
        assert_eq!(addresses, expected);
        rank(&mut addresses, &host(), true);
        assert!(addresses[0].ip().is_loopback());
    }

    #[test]
    fn fuzzed_listings_and_networks() {
        let listing = "node1\n10.1.0.2:7000\n[fd00::2]:7000";
        tutti_fuzz::Fuzzer::new([listing]).run(|bytes| Listing::decode(bytes).is_some());
        let lists = ["eth0,lo", "fd00::/8, 172.16.0.0/12"];
        tutti_fuzz::Fuzzer::new(lists).run_on_text(|list| select(&host(), list, "").is_ok());
    }
}

//! Port names: `tutti+PLACE+SECRET`, and then `+ADDRESS` for as many network addresses as fit.

use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net;

use tutti_os::secret::{Secret, from_hex, to_hex};

use super::addresses::{PLACE, Place};

/// The smallest `MPI_MAX_PORT_NAME` of any ABI, less the terminator.
const LONGEST: usize = 255;

/// All that it takes to call on a port.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct PortName {
    pub place: Place,
    /// Drawn for this port alone.
    pub secret: Secret,
    pub addresses: Vec<SocketAddr>,
}

impl PortName {
    /// A fresh name for a port of this process.
    pub fn new(mut addresses: Vec<SocketAddr>) -> io::Result<Self> {
        addresses.sort_by_key(|address| (address.ip().is_loopback(), address.is_ipv6()));
        let mut name = Self { place: *PLACE, secret: Secret::random()?, addresses };
        while name.to_string().len() > LONGEST {
            name.addresses.pop();
        }
        Ok(name)
    }

    pub fn parse(text: &str) -> Option<Self> {
        // A name that was read from a file or passed through Fortran may have white space around it.
        let mut parts = text.trim().strip_prefix("tutti+")?.split('+');
        Some(Self {
            place: from_hex(parts.next()?)?.try_into().ok()?,
            secret: Secret::from_hex(parts.next()?)?,
            addresses: parts.map(|part| part.parse().ok()).collect::<Option<_>>()?,
        })
    }

    /// Tells the port from others, and gives nothing of its secret away.
    pub fn id(&self) -> [u8; 16] {
        self.secret.derive("port id")
    }

    /// Where callers in the same place find it.
    pub fn local_address(&self) -> io::Result<net::SocketAddr> {
        net::SocketAddr::from_abstract_name(format!("tutti-port-{}", to_hex(&self.id())))
    }
}

impl fmt::Display for PortName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tutti+{}+{}", to_hex(&self.place), self.secret.to_hex())?;
        self.addresses.iter().try_for_each(|address| write!(f, "+{address}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_with_many_addresses_keeps_the_best_within_256_characters() {
        let mut addresses: Vec<SocketAddr> =
            (0..20).map(|host| format!("[fd00:1:2:3:4:5:6:{host}]:50000").parse().unwrap()).collect();
        addresses.extend(["127.0.0.1:50000", "192.0.2.1:50000"].map(|it| it.parse::<SocketAddr>().unwrap()));
        let name = PortName::new(addresses).unwrap();
        assert!(name.to_string().len() <= LONGEST);
        assert_eq!(name.addresses[0].to_string(), "192.0.2.1:50000");
        assert_eq!(PortName::parse(&format!("{name}\n")), Some(name));
    }

    #[test]
    fn fuzzed_names_print_as_they_were_read() {
        let addresses = ["192.0.2.1:5", "[fd00::1]:5"].map(|it| it.parse().unwrap()).into();
        let name = PortName { place: [1; 16], secret: Secret::from_bytes([2; 32]), addresses };
        tutti_fuzz::Fuzzer::new([name.to_string()]).run_on_text(|text| {
            PortName::parse(text)
                .map(|name| assert_eq!(PortName::parse(&name.to_string()), Some(name)))
                .is_some()
        });
    }
}

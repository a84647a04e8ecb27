//! How a new daemon learns of its parent, reaches it, and how the two prove the secret to each other.
//!
//! The daemon reads a [`Bootstrap`] from standard input, and is the client in [`tutti_os::auth`], where it claims its
//! node's number. The secret itself is only ever in the former.

use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};
use tutti_codec::{FRAME_LIMIT, GREETING_LIMIT, Inbox, frame, receive_one, std_types};
use tutti_os::auth::{Challenge, Privacy, Protocol};
use tutti_os::noise::Ciphers;
use tutti_os::secret::Secret;
use tutti_pmi::native::protocol::VERSION;

use super::{context, limits, plain};
use crate::logic::message::{Config, Down};

/// What an agent carries to the daemons that it starts.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Bootstrap {
    pub secret: [u8; 32],
    /// All that the parent has. Which of them lead to it depends on where one stands.
    pub addresses: Vec<String>,
    pub port: u16,
    /// The nodes that are being started, with their hosts.
    pub nodes: Vec<(u32, String)>,
    /// The folder for socket files.
    #[borsh(serialize_with = "std_types::write", deserialize_with = "std_types::read")]
    pub folder: Option<PathBuf>,
    #[borsh(serialize_with = "std_types::write", deserialize_with = "std_types::read")]
    pub timeout: Duration,
    pub encrypts: bool,
}

/// A daemon's connection to its parent, once both have proved the secret.
pub(crate) struct Uplink {
    pub stream: TcpStream,
    pub ciphers: Option<Ciphers>,
}

impl Uplink {
    /// Waits for one message, and leaves what follows it unread.
    fn receive(&mut self) -> io::Result<Down> {
        let Some(ciphers) = &mut self.ciphers else { return receive_one(&self.stream, FRAME_LIMIT) };
        let mut inbox = Inbox::default();
        loop {
            // No record holds parts of two messages.
            inbox.extend(&ciphers.decryptor.read_record(&self.stream)?);
            if let Some(message) = inbox.take(FRAME_LIMIT)? {
                return Ok(message);
            }
        }
    }
}

pub(super) const PROTOCOL: Protocol = b"tutti-d2";

/// The name in the handshake of the node that listens on `port`.
pub(super) fn parent_name(secret: &Secret, port: u16) -> [u8; 16] {
    secret.derive(&format!("daemon port {port}"))
}

/// Daemons must be of the same release as `mpirun`, because nothing between them is kept compatible.
fn release() -> String {
    format!("{} (protocol {VERSION})", env!("CARGO_PKG_VERSION"))
}

impl Bootstrap {
    /// The bytes for the daemon's standard input.
    pub(super) fn issue(&self) -> Vec<u8> {
        [frame(&release()), frame(self)].concat()
    }

    pub(crate) fn read(mut source: impl io::Read) -> io::Result<Self> {
        let mut inbox = Inbox::default();
        let not_ours = |_| {
            io::Error::other("`tutti daemon` is for mpirun to start, with its instructions on standard input")
        };
        let theirs: String = inbox.receive(&mut source, GREETING_LIMIT).map_err(not_ours)?;
        if theirs != release() {
            return Err(io::Error::other(format!(
                "this host has Tutti {}, and mpirun is {theirs}",
                release()
            )));
        }
        inbox.receive(source, FRAME_LIMIT)
    }

    /// Which of the nodes this daemon is. Slurm gives the same input to several, and tells each its host.
    pub(crate) fn own_node(&self) -> io::Result<u32> {
        let name = std::env::var("SLURMD_NODENAME").unwrap_or_default();
        let own = self.nodes.iter().find(|(_, host)| self.nodes.len() == 1 || *host == name);
        own.map(|&(node, _)| node)
            .ok_or_else(|| io::Error::other(format!("mpirun expects no daemon on `{name}`")))
    }

    /// Tries all of the parent's addresses at once, and keeps the first on which the parent itself answers.
    pub(crate) fn call_parent(&self, node: u32) -> io::Result<(Uplink, Config)> {
        let (sender, attempts) = mpsc::channel();
        for address in self.addresses.iter().filter_map(|address| address.parse::<IpAddr>().ok()) {
            let (sender, bootstrap) = (sender.clone(), self.clone());
            let address = SocketAddr::new(address, self.port);
            let attempt = move || sender.send((address, bootstrap.connect(address))).is_ok();
            limits::start_thread(attempt).map_err(context("cannot start a thread"))?;
        }
        drop(sender);
        let mut failures = Vec::new();
        for (address, attempt) in attempts {
            match attempt.and_then(|(stream, challenge)| self.authenticate(stream, &challenge, node)) {
                Ok(mut uplink) => {
                    return match uplink.receive()? {
                        Down::Configure { config } if (node as usize) < config.hosts.len() => {
                            Ok((uplink, config))
                        }
                        _ => Err(io::Error::other("the parent did not begin with the configuration")),
                    };
                }
                Err(error) => failures.push(format!("{address}: {}", plain(&error))),
            }
        }
        Err(io::Error::other(format!(
            "cannot connect back to the host that started this one ({}); \
             if a firewall is in the way, set launch_ports to a range that it lets through",
            failures.join(", ")
        )))
    }

    fn connect(&self, address: SocketAddr) -> io::Result<(TcpStream, Challenge)> {
        // Half of the time, so that the reason still reaches a parent that waits for all of it.
        let stream = TcpStream::connect_timeout(&address, self.timeout / 2)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(self.timeout / 2))?;
        let challenge: Vec<u8> = receive_one(&stream, GREETING_LIMIT)?;
        let name = parent_name(&Secret::from_bytes(self.secret), self.port);
        let challenge =
            Challenge::parse_with_privacy(Privacy::new(self.encrypts), &challenge, PROTOCOL, &name);
        Ok((stream, challenge.map_err(|_| io::Error::other("another program answers there"))?))
    }

    fn authenticate(&self, mut stream: TcpStream, challenge: &Challenge, node: u32) -> io::Result<Uplink> {
        let (response, mut session) =
            challenge.respond(&node.to_le_bytes(), &Secret::from_bytes(self.secret))?;
        stream.write_all(&frame(&response))?;
        session.open(&receive_one::<Vec<u8>>(&stream, GREETING_LIMIT)?)?;
        Ok(Uplink { stream, ciphers: session.take_ciphers() })
    }
}

//! How a new daemon learns of its parent, reaches it, and how the two prove the secret to each other.
//!
//! The daemon reads a [`Ticket`] from standard input, sends a [`Knock`], checks the [`Challenge`] that comes back,
//! and sends a proof of its own. The secret itself is only ever in the ticket.

use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use tutti_os::secret::{Nonce, Proof, Secret, random};
use tutti_pmi::native::protocol::VERSION;
use tutti_pmi::native::wire::{FRAME_LIMIT, GREETING_LIMIT, Inbox, Wire, frame};
use tutti_pmi::wire;

use super::{context, limits, plain};
use crate::logic::message::{Config, Down};

wire! {
    /// What an agent carries to the daemons that it starts.
    pub(crate) struct Ticket {
        pub secret: [u8; 32],
        /// All that the parent has. Which of them lead to it depends on where one stands.
        pub addresses: Vec<String>,
        pub port: u16,
        /// The nodes that are being started, with their hosts.
        pub nodes: Vec<(u32, String)>,
        /// The folder for socket files.
        pub folder: Option<PathBuf>,
        pub patience: Duration,
    }
}

wire! {
    /// A daemon's first message.
    pub(crate) struct Knock {
        pub node: u32,
        pub nonce: Nonce,
    }
}

wire! {
    /// Its parent's answer.
    pub(crate) struct Challenge {
        pub nonce: Nonce,
        pub proof: Proof,
    }
}

/// Daemons must be of the same release as `mpirun`, because nothing between them is kept compatible.
fn release() -> String {
    format!("{} (protocol {VERSION})", env!("CARGO_PKG_VERSION"))
}

/// What the parent's and the child's proofs are both bound to.
pub(super) fn transcript(knock: &Knock, parents_nonce: Nonce) -> Vec<u8> {
    frame(&(knock.clone(), parents_nonce))
}

impl Ticket {
    /// The bytes for the daemon's standard input.
    pub(super) fn issue(&self) -> Vec<u8> {
        [frame(&release()), frame(self)].concat()
    }

    pub(crate) fn read(mut source: impl io::Read) -> io::Result<Self> {
        let mut inbox = Inbox::default();
        let not_ours =
            |_| io::Error::other("`tutti daemon` is for mpirun to start, with a ticket on standard input");
        let theirs: String = inbox.receive(&mut source, GREETING_LIMIT).map_err(not_ours)?;
        if theirs != release() {
            return Err(io::Error::other(format!(
                "this host has Tutti {}, and mpirun is {theirs}",
                release()
            )));
        }
        inbox.receive(source, FRAME_LIMIT)
    }

    /// Which of the nodes this daemon is. Slurm gives one ticket to several, and tells each its host.
    pub(crate) fn own_node(&self) -> io::Result<u32> {
        let name = std::env::var("SLURMD_NODENAME").unwrap_or_default();
        let own = self.nodes.iter().find(|(_, host)| self.nodes.len() == 1 || *host == name);
        own.map(|&(node, _)| node)
            .ok_or_else(|| io::Error::other(format!("mpirun expects no daemon on `{name}`")))
    }

    /// Tries all of the parent's addresses at once, and keeps the first on which the parent itself answers.
    pub(crate) fn call_parent(&self, node: u32) -> io::Result<(TcpStream, Config)> {
        let (sender, attempts) = mpsc::channel();
        for address in self.addresses.iter().filter_map(|address| address.parse::<IpAddr>().ok()) {
            let (sender, ticket) = (sender.clone(), self.clone());
            let address = SocketAddr::new(address, self.port);
            let attempt = move || sender.send((address, ticket.knock(address, node))).is_ok();
            limits::start_thread(attempt).map_err(context("cannot start a thread"))?;
        }
        drop(sender);
        let mut failures = Vec::new();
        for (address, attempt) in attempts {
            match attempt {
                Ok((mut stream, proof)) => {
                    stream.write_all(&frame(&proof))?;
                    return match receive_one(&stream, FRAME_LIMIT)? {
                        Down::Configure { config } if (node as usize) < config.hosts.len() => {
                            Ok((stream, config))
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

    fn knock(&self, address: SocketAddr, node: u32) -> io::Result<(TcpStream, Proof)> {
        // Half of the time, so that the reason still reaches a parent that waits for all of it.
        let mut stream = TcpStream::connect_timeout(&address, self.patience / 2)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(self.patience / 2))?;
        let knock = Knock { node, nonce: random()? };
        stream.write_all(&frame(&knock))?;
        let challenge: Challenge = receive_one(&stream, GREETING_LIMIT)?;
        let (secret, transcript) = (Secret::from_bytes(self.secret), transcript(&knock, challenge.nonce));
        if !secret.verify(&[b"parent", &transcript], &challenge.proof) {
            return Err(io::Error::other("another program answers there"));
        }
        Ok((stream, secret.prove(&[b"child", &transcript])))
    }
}

/// Reads one frame, and leaves what follows it in the socket.
fn receive_one<T: Wire>(mut stream: &TcpStream, limit: usize) -> io::Result<T> {
    use io::Read;
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    Inbox::default().receive(length.chain(stream.take(u32::from_le_bytes(length).into())), limit)
}

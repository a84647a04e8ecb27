//! The sockets behind a port, and the handshake of [`tutti_os::auth`] on them.
//!
//! ```text
//! caller                  port
//!                   <-    challenge              (on the I/O thread, which then queues the caller)
//!   response        ->
//!                   <-    reply                  (when the owner accepts)
//!   one byte        ->                           (unless the caller has given up)
//! ```

use std::collections::VecDeque;
use std::io;
use std::net::TcpStream;
use std::ops::ControlFlow;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{RecvFlags, Shutdown, SocketFlags, accept_with, recv, shutdown};
use tutti_engine::{Engine, Signal};
use tutti_os::auth::{self, Challenge, Privacy, Protocol, SEAL_BYTES, Session};
use tutti_os::descriptors::{self, Shortage};
use tutti_os::reactor::Reactor;
use tutti_transport::tcp::ConnectionManager;

use super::addresses::PLACE;
use super::leader_socket::transfer;
use super::name::PortName;

const PROTOCOL: Protocol = b"tutti-p2";
/// How many callers that have proved nothing a port keeps.
const MOST_UNPROVEN: usize = 256;
/// How long an address has to answer, and a caller to take up its turn.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Whether this process's ports and calls are encrypted.
pub(super) fn privacy(engine: &Engine) -> Privacy {
    Privacy::new(engine.registry().get(&tutti_params::ENCRYPT))
}

/// A caller that has proved the secret.
pub(super) struct Caller {
    socket: Arc<OwnedFd>,
    session: Session,
}

impl Caller {
    /// Tells the caller that its turn has come. Gives the port's end, if the caller is still there. It blocks.
    pub fn accept(mut self) -> Option<(Arc<OwnedFd>, Session)> {
        transfer(&self.socket, &self.session.seal(&[]), &mut [0], Some(Instant::now() + HANDSHAKE_TIMEOUT))
            .ok()?;
        Some((self.socket, self.session))
    }
}

/// The callers that wait for their turn, oldest first, and last, why the next cannot be answered. There is no queue
/// once the port is closed.
pub(super) type Queue = Signal<Option<VecDeque<io::Result<Caller>>>>;

/// An open port. Dropping it turns away all who wait.
pub(crate) struct OpenPort {
    pub(super) name: PortName,
    pub(super) queue: Arc<Queue>,
    listeners: Vec<Arc<OwnedFd>>,
    /// Anyone may call while it is open.
    _open: tutti_engine::OpenPort,
}

impl OpenPort {
    /// Listens for callers in this place, and on the network too if there may be some from `afar`.
    pub fn open(engine: &Engine, reactor: &Reactor, afar: bool) -> io::Result<Self> {
        let network = afar.then(|| ConnectionManager::listen_apart(engine.registry())).transpose();
        let (network, addresses) = network.map_err(io::Error::other)?.unwrap_or_default();
        let name = PortName::new(addresses)?;
        let local = UnixListener::bind_addr(&name.local_address()?)?;
        let listeners = network.into_iter().map(OwnedFd::from).chain([local.into()]).map(Arc::new).collect();
        let open_port = Self {
            name,
            queue: Arc::new(Signal::new(engine, Some(VecDeque::new()))),
            listeners,
            _open: engine.long_waits().open_port(),
        };
        for listener in &open_port.listeners {
            rustix::io::ioctl_fionbio(listener, true)?;
            let (name, queue) = (open_port.name.clone(), Arc::clone(&open_port.queue));
            let mut acceptor = Acceptor {
                name,
                queue,
                unproven: VecDeque::new(),
                shortage: Shortage::default(),
                privacy: privacy(engine),
            };
            reactor
                .watch(Arc::clone(listener), move |reactor, listener| acceptor.answer(reactor, listener))?;
        }
        Ok(open_port)
    }
}

impl Drop for OpenPort {
    fn drop(&mut self) {
        self.queue.update(Option::take);
        // This wakes the I/O thread, which then lets go of them.
        self.listeners.iter().for_each(|listener| _ = shutdown(listener, Shutdown::Both));
    }
}

/// Answers one listener, on the I/O thread.
struct Acceptor {
    name: PortName,
    queue: Arc<Queue>,
    /// The callers that are still in the handshake, oldest first, each known by a token that its handler holds.
    unproven: VecDeque<Weak<Arc<OwnedFd>>>,
    shortage: Shortage,
    privacy: Privacy,
}

impl Acceptor {
    fn answer(&mut self, reactor: &Reactor, listener: &OwnedFd) -> ControlFlow<()> {
        self.unproven.retain(|caller| caller.strong_count() > 0);
        let is_open = self.queue.with(|queue| queue.is_some());
        let excess = self.unproven.len().saturating_sub(if is_open { MOST_UNPROVEN } else { 0 });
        for caller in self.unproven.drain(..excess).filter_map(|caller| caller.upgrade()) {
            let _ = shutdown(&**caller, Shutdown::Both);
        }
        if !is_open {
            return ControlFlow::Break(());
        }
        let greeted = self.greet(reactor, listener);
        if let Some(greeted) = self.shortage.retry_if_transient(greeted) {
            // Any other error means that the caller has gone.
            let failure = greeted.err().filter(descriptors::is_exhaustion);
            self.queue.update(|queue| {
                queue.iter_mut().for_each(|queue| queue.retain(Result::is_ok));
                queue.as_mut().map(|queue| queue.extend(failure.map(Err)))
            });
        }
        ControlFlow::Continue(())
    }

    fn greet(&mut self, reactor: &Reactor, listener: &OwnedFd) -> io::Result<()> {
        let socket = Arc::new(descriptors::open_lasting(|| accept_with(listener, SocketFlags::CLOEXEC))?);
        let challenge = Challenge::with_privacy(self.privacy, PROTOCOL, &self.name.id())?;
        transfer(&socket, challenge.as_bytes(), &mut [], Some(Instant::now()))?;
        let token = Arc::new(Arc::clone(&socket));
        self.unproven.push_back(Arc::downgrade(&token));

        let (secret, queue) = (self.name.secret.clone(), Arc::clone(&self.queue));
        let (mut call, mut heard) = (vec![0; auth::response_len(0) + self.privacy.added_bytes()], 0);
        reactor.watch(socket, move |_, socket| {
            match recv(socket, &mut call[heard..], RecvFlags::DONTWAIT) {
                Ok((len @ 1.., _)) => heard += len,
                Err(Errno::AGAIN | Errno::INTR) => {}
                _ => return ControlFlow::Break(()),
            }
            if heard < call.len() {
                return ControlFlow::Continue(());
            }
            if let Some((_, session)) = challenge.verify(&call, |_| Some(secret.clone())) {
                let caller = Caller { socket: Arc::clone(&*token), session };
                queue.update(|queue| queue.as_mut().map(|queue| queue.push_back(Ok(caller))));
            }
            ControlFlow::Break(())
        })
    }
}

/// Gives the challenge, if it is the port `name` that has answered.
fn read_challenge(socket: OwnedFd, name: &PortName, privacy: Privacy) -> io::Result<(OwnedFd, Challenge)> {
    let mut challenge = [0; auth::challenge_len(16)];
    transfer(&socket, &[], &mut challenge, Some(Instant::now() + HANDSHAKE_TIMEOUT))?;
    Ok((socket, Challenge::parse_with_privacy(privacy, &challenge, PROTOCOL, &name.id())?))
}

fn reach(name: &PortName, privacy: Privacy, deadline: Option<Instant>) -> io::Result<(OwnedFd, Challenge)> {
    if name.place == *PLACE {
        let socket = UnixStream::connect_addr(&name.local_address()?);
        let explain = |error: io::Error| match error.kind() {
            io::ErrorKind::ConnectionRefused => io::Error::other("it is not open"),
            _ => error,
        };
        return read_challenge(socket.map_err(explain)?.into(), name, privacy);
    }
    let mut reasons = Vec::new();
    for address in ConnectionManager::likeliest_first(name.addresses.clone()) {
        let left =
            deadline.map_or(HANDSHAKE_TIMEOUT, |deadline| deadline.saturating_duration_since(Instant::now()));
        let socket =
            TcpStream::connect_timeout(&address, left.clamp(Duration::from_secs(1), HANDSHAKE_TIMEOUT));
        let socket = socket.and_then(|socket| socket.set_nodelay(true).map(|()| socket));
        match socket.and_then(|socket| read_challenge(socket.into(), name, privacy)) {
            Ok(reached) => return Ok(reached),
            Err(cause) => reasons.push(format!("{address}: {cause}")),
        }
    }
    Err(io::Error::other(match reasons[..] {
        [] => "it is on another host, and has no network address".into(),
        _ => format!("it is closed or out of reach ({})", reasons.join("; ")),
    }))
}

/// Calls on the port `name`, and blocks until its owner accepts. Gives the caller's end.
pub(super) fn call(
    name: &PortName,
    privacy: Privacy,
    deadline: Option<Instant>,
) -> io::Result<(Arc<OwnedFd>, Session)> {
    let ((socket, challenge), mut reply) =
        (reach(name, privacy, deadline)?, vec![0; SEAL_BYTES + privacy.added_bytes()]);
    let (response, mut session) = challenge.respond(&[], &name.secret)?;
    transfer(&socket, &response, &mut reply, deadline).map_err(|cause| match cause.kind() {
        io::ErrorKind::TimedOut => io::Error::other(
            "nobody accepted in time; the info key `timeout` or the setting dpm_timeout allows more",
        ),
        _ => io::Error::other("it was closed before it accepted"),
    })?;
    if session.open(&reply).is_err() {
        return Err(io::Error::other("whoever listens there does not know its secret"));
    }
    transfer(&socket, &[1], &mut [], None)?;
    Ok((Arc::new(socket), session))
}

//! Making TCP sockets, which never block and are closed on exec.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::ops::RangeInclusive;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use crate::descriptors;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// A socket for addresses of the kind of `ip`.
pub fn open(ip: IpAddr) -> io::Result<OwnedFd> {
    let family = if ip.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    descriptors::open_lasting(|| net::socket_with(family, SocketType::STREAM, FLAGS, None))
}

/// Listens at `ip`, on the first of `ports` that is free. The unspecified IPv6 address stands for all of both kinds.
pub fn listen(ip: IpAddr, ports: RangeInclusive<u16>) -> io::Result<TcpListener> {
    let mut result = Err(Errno::ADDRINUSE);
    for port in ports.clone() {
        let socket = match open(ip) {
            Err(_) if ip.is_ipv6() && ip.is_unspecified() => {
                return listen(Ipv4Addr::UNSPECIFIED.into(), ports);
            }
            socket => socket?,
        };
        if ip.is_ipv6() {
            sockopt::set_ipv6_v6only(&socket, false)?;
        }
        sockopt::set_socket_reuseaddr(&socket, port != 0)?;
        let bound = net::bind(&socket, &SocketAddr::new(ip, port));
        result = bound.and_then(|()| net::listen(&socket, i32::MAX)).map(|()| socket);
        if !matches!(result, Err(Errno::ADDRINUSE | Errno::ACCESS)) {
            break;
        }
    }
    Ok(result?.into())
}

/// Takes a connection that is waiting.
pub fn accept(listener: &TcpListener) -> io::Result<TcpStream> {
    descriptors::open_lasting(|| net::accept_with(listener, FLAGS)).map(Into::into)
}

//! Handing shared memory from one rank to the others on its node.
//!
//! Each receiver listens on a Unix socket with a random name, and then tells the sender that name and a random token in
//! a message, which only the job can send or read. The sender connects, and sends the token with the descriptor. Both
//! check that the other end is their own user's. No step waits on a socket, so ranks go on making progress.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;

use tutti_engine::{Channel, Rank, Result, Tag};
use tutti_os::memory::SharedMemory;
use tutti_os::secret::{Nonce, random, to_hex};
use tutti_os::socket::{Connection, Listener};

const TAG: Tag = Tag::MAX;

/// Where socket files go, if the ranks share a folder and perhaps no network.
fn folder(channel: &Channel) -> Option<PathBuf> {
    let folder = channel.engine().registry().get(&tutti_pmi::native::TMPDIR_BASE);
    (!folder.is_empty()).then(|| folder.into())
}

/// Sends `memory` to each of `receivers`, or tells them why there is none.
pub async fn send(channel: &Channel, receivers: &[Rank], memory: &io::Result<SharedMemory>) -> Result<()> {
    let folder = folder(channel);
    for &receiver in receivers {
        let (address, _) = channel.recv_vec(receiver, TAG).await?;
        let deliver = || -> io::Result<()> {
            let memory = memory
                .as_ref()
                .map_err(|why| io::Error::other(format!("the node's first rank could not make it: {why}")))?;
            let (token, name): (&Nonce, _) =
                address.split_first_chunk().ok_or(io::ErrorKind::NotConnected)?;
            let connection = Connection::open(&String::from_utf8_lossy(name), folder.as_deref())?;
            if !connection.peer()?.0 {
                return Err(io::Error::other("the ranks run as different users"));
            }
            connection.send(token, Some(memory.as_fd()))
        };
        let failure = deliver().err().map(|error| error.to_string()).unwrap_or_default();
        channel.send_vec(failure.into_bytes(), receiver, TAG).await?;
    }
    Ok(())
}

/// Receives what `sender` sends. The inner error says why that could not be done.
pub async fn receive(channel: &Channel, sender: Rank) -> Result<io::Result<SharedMemory>> {
    let listen = || -> io::Result<_> {
        let directory = channel.engine().directory();
        // The launcher knows a job's socket files by this prefix, and removes those that a crash leaves.
        let name =
            format!("tutti-{}-{}", to_hex(&directory.identity(directory.me()).job), to_hex(&random::<8>()?));
        let token: Nonce = random()?;
        Ok((Listener::bind(&name, folder(channel).as_deref())?, token, name))
    };
    let listening = listen();
    let address = listening.as_ref().map(|(_, token, name)| [token, name.as_bytes()].concat());
    channel.send_vec(address.unwrap_or_default(), sender, TAG).await?;
    let (failure, _) = channel.recv_vec(sender, TAG).await?;
    Ok(listening.and_then(|(listener, token, _)| match &failure[..] {
        [] => collect(&listener, &token),
        _ => Err(io::Error::other(String::from_utf8_lossy(&failure))),
    }))
}

/// Finds the sender's connection among those that wait.
fn collect(listener: &Listener, token: &Nonce) -> io::Result<SharedMemory> {
    loop {
        let (connection, mut buffer) = (listener.accept()?, Nonce::default());
        if connection.peer()?.0
            && let Ok((shown, descriptor)) = connection.receive(&mut buffer)
            && shown == token
        {
            let descriptor =
                descriptor.ok_or_else(|| io::Error::other("no descriptor is free (see `ulimit -n`)"));
            return descriptor.map(SharedMemory::from);
        }
    }
}

//! Handing shared memory from one rank to the others on its node.
//!
//! Each taker listens on a Unix socket with a random name, and then tells the giver that name and a random token in
//! a message, which only the job can send or read. The giver connects, and sends the token with the descriptor. Both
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

/// Gives `memory` to each of `takers`, or tells them why there is none.
pub async fn give(channel: &Channel, takers: &[Rank], memory: &io::Result<SharedMemory>) -> Result<()> {
    let folder = folder(channel);
    for &taker in takers {
        let (invitation, _) = channel.recv_vec(taker, TAG).await?;
        let deliver = || -> io::Result<()> {
            let memory = memory
                .as_ref()
                .map_err(|why| io::Error::other(format!("the node's first rank could not make it: {why}")))?;
            let (token, name): (&Nonce, _) =
                invitation.split_first_chunk().ok_or(io::ErrorKind::NotConnected)?;
            let connection = Connection::open(&String::from_utf8_lossy(name), folder.as_deref())?;
            if !connection.peer()?.0 {
                return Err(io::Error::other("the ranks run as different users"));
            }
            connection.send(token, Some(memory.as_fd()))
        };
        let complaint = deliver().err().map(|error| error.to_string()).unwrap_or_default();
        channel.send_vec(complaint.into_bytes(), taker, TAG).await?;
    }
    Ok(())
}

/// Takes what `giver` gives. The inner error says why that could not be done.
pub async fn take(channel: &Channel, giver: Rank) -> Result<io::Result<SharedMemory>> {
    let listen = || -> io::Result<_> {
        let directory = channel.engine().directory();
        // The launcher knows a job's socket files by this prefix, and removes those that a crash leaves.
        let name =
            format!("tutti-{}-{}", to_hex(&directory.identity(directory.me()).job), to_hex(&random::<8>()?));
        let token: Nonce = random()?;
        Ok((Listener::bind(&name, folder(channel).as_deref())?, token, name))
    };
    let listening = listen();
    let invitation = listening.as_ref().map(|(_, token, name)| [token, name.as_bytes()].concat());
    channel.send_vec(invitation.unwrap_or_default(), giver, TAG).await?;
    let (complaint, _) = channel.recv_vec(giver, TAG).await?;
    Ok(listening.and_then(|(listener, token, _)| match &complaint[..] {
        [] => collect(&listener, &token),
        _ => Err(io::Error::other(String::from_utf8_lossy(&complaint))),
    }))
}

/// Finds the giver's connection among those that wait.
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

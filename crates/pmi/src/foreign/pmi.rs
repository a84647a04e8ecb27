//! The client of PMI-1 and PMI-2.

use std::sync::Mutex;

use tutti_os::secret::{from_hex, to_hex};
use tutti_os::sync::lock;

use super::link::Link;
use super::{Identity, Launcher, claim, number, variable};
use crate::wire::{MAPPING_KEY, Message, Version};
use crate::{Error, NodeMap, Result};

/// Bytes in one piece of a value. Slurm allows 1,024 characters, and for PMI-1 that counts the whole line.
const PIECE: usize = 400;
/// Slurm allows keys of 64 characters, and the rank and the piece's number need some.
const MAX_NAME: usize = 32;
/// Ends each piece of a value but the last.
const MORE: char = '+';
/// Ends the last piece, so that no piece is empty.
const END: char = '.';

pub(super) struct Pmi {
    link: Link,
    version: Version,
    rank: u32,
    /// The name of the job's store.
    store: String,
    /// Held from a request to its answer. A fence does not take it, as its answer may be long in coming.
    turn: Mutex<()>,
}

impl Pmi {
    /// Opens the conversation on a socket that the launcher handed down.
    pub fn connect(link: Link, version: Version) -> Result<(Self, Identity)> {
        let place = number("PMI_RANK").zip(number("PMI_SIZE"));
        let (rank, size) =
            place.ok_or_else(|| Error("PMI_FD is set, but PMI_RANK or PMI_SIZE is not".to_owned()))?;
        Self::open(link, version, rank, size)
    }

    /// Connects to Hydra's `-pmi-port`, as the process that it knows by `id`.
    pub fn dial(address: &str, id: u32) -> Result<(Self, Identity)> {
        let link = Link::dial(address)?;
        link.send(&Message::new("initack").with("pmiid", id))?;
        link.receive(|message| message.command() == "initack")?;
        let told = |name| link.receive(|message| message.field(name).is_some())?.required::<u32>(name);
        let (size, rank, _) = (told("size")?, told("rank")?, told("debug")?);
        Self::open(link, Version::One, rank, size)
    }

    fn open(link: Link, version: Version, rank: u32, size: u32) -> Result<(Self, Identity)> {
        let mut pmi = Self { link, version, rank, store: String::new(), turn: Mutex::new(()) };
        let (major, minor) = pmi.by_version((1, 1), (2, 0));
        pmi.call(Message::new("init").with("pmi_version", major).with("pmi_subversion", minor))?;
        pmi.link.switch_to(version);

        // Slurm gives -1 for the program's number, and Hydra for a universe whose size it was not told.
        let (appnum, universe_size, nodes);
        match version {
            Version::One => {
                pmi.store = pmi.call(Message::new("get_my_kvsname"))?.required("kvsname")?;
                appnum = pmi.call(Message::new("get_appnum"))?.required("appnum").ok();
                universe_size = pmi.call(Message::new("get_universe_size"))?.required("size").ok();
                nodes = pmi.get_text(MAPPING_KEY)?;
            }
            Version::Two => {
                let hello = Message::new("fullinit").with("pmirank", rank).with("threaded", "FALSE");
                let hello =
                    variable("PMI_JOBID").into_iter().fold(hello, |hello, id| hello.with("pmijobid", id));
                appnum = pmi.call(hello)?.required("appnum").ok();
                pmi.store = pmi.call(Message::new("job-getid"))?.required("jobid")?;
                let attribute = |key| pmi.look_up(Message::new("info-getjobattr").with("key", key));
                universe_size = attribute("universeSize")?.and_then(|size| size.parse().ok());
                nodes = attribute(MAPPING_KEY)?;
            }
        }
        let nodes = nodes.and_then(|text| NodeMap::parse(&text, size));
        let (appnum, universe_size) = (appnum.unwrap_or(0), universe_size.unwrap_or(size));
        Ok((pmi, Identity { rank, size, appnum, universe_size, nodes }))
    }

    fn by_version<T>(&self, one: T, two: T) -> T {
        if self.version == Version::One { one } else { two }
    }

    fn exchange(&self, request: &Message) -> Result<Message> {
        let _turn = lock(&self.turn);
        self.link.send(request)?;
        self.link.receive(|reply| !ends_fence(reply))
    }

    fn call(&self, request: Message) -> Result<Message> {
        self.exchange(&request).and_then(|reply| check(&request, reply))
    }

    fn look_up(&self, request: Message) -> Result<Option<String>> {
        let reply = self.exchange(&request)?;
        let is_missing = reply.field("found").is_some_and(|found| found.eq_ignore_ascii_case("false"));
        Ok(reply.field("value").filter(|_| has_succeeded(&reply) && !is_missing).map(str::to_owned))
    }

    fn get_text(&self, key: &str) -> Result<Option<String>> {
        let request = match self.version {
            Version::One => Message::new("get").with("kvsname", &self.store),
            Version::Two => Message::new("kvs-get").with("jobid", &self.store).with("srcid", -1),
        };
        self.look_up(request.with("key", key))
    }
}

impl Launcher for Pmi {
    fn protocol(&self) -> &'static str {
        self.by_version("PMI-1", "PMI-2")
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let count = value.len().div_ceil(PIECE).max(1);
        for index in 0..count {
            let piece = to_hex(&value[index * PIECE..value.len().min((index + 1) * PIECE)]);
            let text = format!("{piece}{}", if index + 1 < count { MORE } else { END });
            let request =
                self.by_version(Message::new("put").with("kvsname", &self.store), Message::new("kvs-put"));
            self.call(request.with("key", piece_key(self.rank, key, index)).with("value", text))?;
        }
        Ok(())
    }

    fn fence(&self) -> Result<()> {
        let request = Message::new(self.by_version("barrier_in", "kvs-fence"));
        self.link.send(&request)?;
        check(&request, self.link.receive(ends_fence)?).map(drop)
    }

    fn get(&self, rank: u32, key: &str) -> Result<Option<Vec<u8>>> {
        let mut value = Vec::new();
        for index in 0.. {
            let Some(text) = self.get_text(&piece_key(rank, key, index))? else { break };
            let piece = text.strip_suffix([MORE, END]).and_then(from_hex);
            value.extend(piece.ok_or_else(|| Error(format!("the launcher damaged rank {rank}'s {key:?}")))?);
            if text.ends_with(END) {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    fn abort(&self, status: i32) {
        let request = Message::new("abort");
        let request = match self.version {
            Version::One => request,
            Version::Two => request.with("isworld", "TRUE").with("msg", "aborted"),
        };
        // If the launcher is gone, so is the job.
        let _ = self.link.send(&request.with("exitcode", status));
    }

    fn finalize(&self) {
        // The process is exiting, and a launcher that does not answer has nothing left to learn.
        let _ = self.call(Message::new("finalize"));
        self.link.close();
    }

    fn notices_early_exit(&self) -> bool {
        // Slurm lets the other tasks run on, and Hydra may end them and then report success.
        false
    }
}

fn ends_fence(reply: &Message) -> bool {
    matches!(reply.command(), "barrier_out" | "kvs-fence-response")
}

fn has_succeeded(reply: &Message) -> bool {
    reply.field("rc").is_none_or(|code| code == "0")
}

fn check(request: &Message, reply: Message) -> Result<Message> {
    if has_succeeded(&reply) {
        return Ok(reply);
    }
    let reason = ["errmsg", "msg", "rc"].into_iter().find_map(|name| reply.field(name)).unwrap_or_default();
    Err(Error(format!("the launcher refused the PMI command {}: {reason}", request.command())))
}

fn piece_key(rank: u32, key: &str, index: usize) -> String {
    let is_plain =
        key.len() < MAX_NAME && key.bytes().all(|c| c.is_ascii_alphanumeric() || b"._-".contains(&c));
    format!("tutti-{rank}-{index}-{}", if is_plain { key.to_owned() } else { claim::digest(key) })
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;
    use std::sync::mpsc::{self, Sender};
    use std::thread;

    use super::*;
    use crate::server::{Event, Layout, Server};

    /// Serves a one-rank job. It reports a fence, and holds it back until the rank has asked for the key `go`.
    fn serve(mut socket: UnixStream, in_fence: Sender<()>) {
        let mut server =
            Server::new(Layout { name: "job".into(), nodes: vec![0], node: 0, universe_size: 4 });
        server.add_rank(0, 2);
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = socket.read(&mut buffer) {
            assert!(length < 1024, "Slurm reads no more at once");
            server.receive(0, &buffer[..length]).unwrap();
            if String::from_utf8_lossy(&buffer[..length]).contains("-go") {
                server.release([]);
            }
            while let Some(event) = server.poll() {
                match event {
                    Event::Send { bytes, .. } => socket.write_all(&bytes).unwrap(),
                    Event::Fence(pairs) => {
                        assert!(pairs.iter().all(|(key, _)| key.len() < 64), "Slurm allows no longer key");
                        in_fence.send(()).unwrap();
                    }
                    _ => {}
                }
            }
        }
    }

    #[test]
    fn values_of_any_size_can_be_read_while_another_thread_is_in_a_fence() {
        let values =
            [0, 1, PIECE, PIECE + 1, 9000].map(|size| (format!("{size} ;=").repeat(20), vec![0xa5; size]));
        for version in [Version::One, Version::Two] {
            let ((ours, theirs), (entered, in_fence)) = (UnixStream::pair().unwrap(), mpsc::channel());
            let server = thread::spawn(|| serve(theirs, entered));
            let (pmi, identity) = Pmi::open(Link::new(ours.into()), version, 0, 1).unwrap();
            assert_eq!(
                (identity.appnum, identity.universe_size, identity.nodes),
                (2, 4, Some(NodeMap::new(&[0])))
            );
            values.iter().for_each(|(key, value)| pmi.put(key, value).unwrap());
            let read = thread::scope(|scope| {
                scope.spawn(|| pmi.fence().unwrap());
                in_fence.recv().unwrap();
                let read = values.each_ref().map(|(key, _)| pmi.get(0, key).ok().flatten());
                assert_eq!(pmi.get(0, "go").unwrap(), None);
                read
            });
            assert_eq!(read, values.clone().map(|(_, value)| Some(value)));
            pmi.finalize();
            server.join().unwrap();
        }
    }
}

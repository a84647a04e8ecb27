//! A PMI-1 and PMI-2 server for the ranks of one job on one node, with no I/O.
//!
//! The launcher gives each rank one end of a socket pair, feeds what it reads to [`Server::receive`], and acts
//! on each [`Event`] from [`Server::poll`].

use std::collections::{BTreeMap, HashMap, VecDeque};

use crate::wire::{Decoder, MAPPING_KEY, Message, Version};
use crate::{Error, NodeMap, Result};

/// The longest value that clients are told to use, and so the longest that they can read.
const MAX_VALUE: usize = 1024;

/// The shape of a job.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The job's name, with no spaces.
    pub name: String,
    /// The node of each rank.
    pub nodes: Vec<u32>,
    /// The node that this server is on.
    pub node: u32,
    /// How many processes the launcher could usefully run in all.
    pub universe_size: u32,
}

/// Something that the launcher must do or know.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are named for what they hold")]
pub enum Event {
    /// Write `bytes` to the socket of `rank`.
    Send { rank: u32, bytes: Vec<u8> },
    /// From now on, an exit of `rank` fails the job.
    Initialized { rank: u32 },
    /// `rank` may exit.
    Finalized { rank: u32 },
    /// End the job.
    Abort { rank: u32, code: i32, message: String },
    /// Every rank of this node is waiting. Gather these keys and values from all nodes, and give them to
    /// [`Server::release`] on each.
    Fence(Vec<(String, String)>),
}

/// What a rank is waiting for.
#[derive(Debug, PartialEq)]
enum Wait {
    Fence,
    Ring,
    NodeAttribute(String),
}

#[derive(Debug, Default)]
struct Client {
    appnum: u32,
    decoder: Decoder,
    initialized: bool,
}

/// The state of the protocol for all of a node's ranks.
#[derive(Debug)]
pub struct Server {
    layout: Layout,
    local_size: usize,
    clients: BTreeMap<u32, Client>,
    store: HashMap<String, String>,
    node_attributes: HashMap<String, String>,
    /// What was put since the last fence.
    fresh: Vec<(String, String)>,
    /// Each waiting rank, with its request.
    waiting: Vec<(u32, Wait, Message)>,
    events: VecDeque<Event>,
}

impl Server {
    /// A server with no ranks yet.
    pub fn new(layout: Layout) -> Self {
        let mut store = HashMap::from([("universeSize".to_owned(), layout.universe_size.to_string())]);
        // Without a mapping, clients compare host names.
        let mapping =
            Some(NodeMap::new(&layout.nodes).to_string()).filter(|mapping| mapping.len() < MAX_VALUE);
        store.extend(mapping.map(|text| (MAPPING_KEY.to_owned(), text)));
        Self {
            local_size: layout.nodes.iter().filter(|&&node| node == layout.node).count(),
            layout,
            clients: BTreeMap::new(),
            store,
            node_attributes: HashMap::new(),
            fresh: Vec::new(),
            waiting: Vec::new(),
            events: VecDeque::new(),
        }
    }

    /// Expects `rank`, which runs the launcher's program number `appnum`.
    pub fn add_rank(&mut self, rank: u32, appnum: u32) {
        self.clients.insert(rank, Client { appnum, ..Client::default() });
    }

    /// The variables by which `rank` finds its socket, which it has as `descriptor`.
    pub fn environment(&self, rank: u32, descriptor: i32) -> [(&'static str, String); 4] {
        [
            ("PMI_FD", descriptor.to_string()),
            ("PMI_RANK", rank.to_string()),
            ("PMI_SIZE", self.layout.nodes.len().to_string()),
            ("PMI_JOBID", self.layout.name.clone()),
        ]
    }

    /// Takes bytes that `rank` sent. After an error, close its socket.
    pub fn receive(&mut self, rank: u32, bytes: &[u8]) -> Result<()> {
        self.client(rank)?.decoder.push(bytes);
        while let Some(request) = self.client(rank)?.decoder.pop()? {
            let client = self.client(rank)?;
            let reply = match (client.initialized, client.decoder.version) {
                (false, _) => self.open(rank, &request).map(|()| None),
                (true, Version::One) => self.serve_one(rank, &request),
                (true, Version::Two) => self.serve_two(rank, &request),
            };
            if let Some(reply) = reply? {
                self.reply(rank, &request, reply);
            }
        }
        Ok(())
    }

    /// Ends a fence, with the pairs of every node's [`Event::Fence`].
    pub fn release(&mut self, pairs: impl IntoIterator<Item = (String, String)>) {
        self.store.extend(pairs);
        let size = self.layout.nodes.len() as u32;
        let released: Vec<_> = self.waiting.extract_if(.., |(_, wait, _)| wait.is_collective()).collect();
        for (rank, wait, request) in released {
            let facing =
                |side, rank| self.store.get(&ring_key(side, rank % size)).cloned().unwrap_or_default();
            let reply = match wait {
                Wait::Ring => response(&request)
                    .with("ring-count", rank)
                    .with("ring-left", facing("ring-right", rank + size - 1))
                    .with("ring-right", facing("ring-left", rank + 1)),
                _ if request.command() == "barrier_in" => success("barrier_out"),
                _ => response(&request),
            };
            self.reply(rank, &request, reply);
        }
    }

    /// The next thing to do.
    pub fn poll(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    fn client(&mut self, rank: u32) -> Result<&mut Client> {
        self.clients.get_mut(&rank).ok_or_else(|| Error(format!("rank {rank} is not on this node")))
    }

    fn open(&mut self, rank: u32, request: &Message) -> Result<()> {
        let (version, numbers) = match (request.command(), request.field("pmi_version")) {
            ("init", Some("1")) => (Version::One, (1, 1)),
            ("init", Some("2")) => (Version::Two, (2, 0)),
            _ => {
                return Err(Error("a PMI connection must open with cmd=init, for version 1 or 2".to_owned()));
            }
        };
        self.events.push_back(Event::Initialized { rank });
        let reply =
            success("response_to_init").with("pmi_version", numbers.0).with("pmi_subversion", numbers.1);
        self.reply(rank, request, reply);
        let client = self.client(rank)?;
        (client.initialized, client.decoder.version) = (true, version);
        Ok(())
    }

    fn serve_one(&mut self, rank: u32, request: &Message) -> Result<Option<Message>> {
        let refusal =
            |command| Message::new(command).with("rc", -1).with("info", "fail").with("msg", "unsupported");
        Ok(Some(match request.command() {
            // A process may hold two clients, such as MPICH's and a fabric library's.
            "init" => return self.open(rank, request).map(|()| None),
            "get_maxes" => {
                success("maxes").with("kvsname_max", 256).with("keylen_max", 64).with("vallen_max", MAX_VALUE)
            }
            "get_appnum" => success("appnum").with("appnum", self.client(rank)?.appnum),
            "get_my_kvsname" => success("my_kvsname").with("kvsname", &self.layout.name),
            "get_universe_size" => success("universe_size").with("size", self.layout.universe_size),
            "put" => self.put(request).map(|()| success("put_result").with("msg", "success"))?,
            "get" => match self.store.get(&request.required::<String>("key")?) {
                Some(value) => success("get_result").with("msg", "success").with("value", value),
                None => Message::new("get_result")
                    .with("rc", -1)
                    .with("msg", "not_found")
                    .with("value", "unknown"),
            },
            "barrier_in" => return self.wait(rank, Wait::Fence, request),
            "finalize" => self.finalize(rank, success("finalize_ack")),
            "abort" => return Ok(self.abort(rank, request)),
            "publish_name" => refusal("publish_result"),
            "unpublish_name" => refusal("unpublish_result"),
            "lookup_name" => refusal("lookup_result"),
            // Each program of a spawn is a message of its own, and only the last is answered.
            "spawn" if request.field("spawnssofar") != request.field("totspawns") => return Ok(None),
            "spawn" => refusal("spawn_result"),
            other => return Err(Error(format!("the PMI-1 command {other:?} is not known"))),
        }))
    }

    fn serve_two(&mut self, rank: u32, request: &Message) -> Result<Option<Message>> {
        Ok(Some(match request.command() {
            "fullinit" => response(request)
                .with("pmi-version", 2)
                .with("pmi-subversion", 0)
                .with("rank", rank)
                .with("size", self.layout.nodes.len())
                .with("appnum", self.client(rank)?.appnum)
                .with("debugged", "FALSE")
                .with("pmiverbose", "FALSE"),
            "job-getid" => response(request).with("jobid", &self.layout.name),
            "kvs-put" => self.put(request).map(|()| response(request))?,
            "kvs-get" | "info-getjobattr" => {
                found(request, self.store.get(&request.required::<String>("key")?))
            }
            "kvs-fence" => return self.wait(rank, Wait::Fence, request),
            "info-putnodeattr" => self.put_node_attribute(request).map(|()| response(request))?,
            "info-getnodeattr" => {
                let key: String = request.required("key")?;
                match self.node_attributes.get(&key) {
                    None if request.field("wait").is_some_and(|wait| wait.eq_ignore_ascii_case("true")) => {
                        return self.wait(rank, Wait::NodeAttribute(key), request);
                    }
                    value => found(request, value),
                }
            }
            "ring" => {
                for side in ["ring-left", "ring-right"] {
                    self.fresh.push((ring_key(side, rank), request.required(side)?));
                }
                return self.wait(rank, Wait::Ring, request);
            }
            "finalize" => self.finalize(rank, response(request)),
            "abort" => return Ok(self.abort(rank, request)),
            other => Message::new(&format!("{other}-response")).with("rc", -1).with("errmsg", "unsupported"),
        }))
    }

    fn put(&mut self, request: &Message) -> Result<()> {
        let (key, value): (String, String) = (request.required("key")?, request.required("value")?);
        self.store.insert(key.clone(), value.clone());
        self.fresh.push((key, value));
        Ok(())
    }

    fn put_node_attribute(&mut self, request: &Message) -> Result<()> {
        let (key, value): (String, String) = (request.required("key")?, request.required("value")?);
        let wanted = Wait::NodeAttribute(key.clone());
        let woken: Vec<_> = self.waiting.extract_if(.., |(_, wait, _)| *wait == wanted).collect();
        for (rank, _, request) in woken {
            self.reply(rank, &request, found(&request, Some(&value)));
        }
        self.node_attributes.insert(key, value);
        Ok(())
    }

    fn wait(&mut self, rank: u32, wait: Wait, request: &Message) -> Result<Option<Message>> {
        let is_collective = wait.is_collective();
        let fenced = || self.waiting.iter().filter(|(_, wait, _)| wait.is_collective());
        if is_collective && fenced().any(|&(waiter, ..)| waiter == rank) {
            return Err(Error("a PMI client entered a fence that it was already in".to_owned()));
        }
        if is_collective && fenced().count() + 1 == self.local_size {
            self.events.push_back(Event::Fence(std::mem::take(&mut self.fresh)));
        }
        self.waiting.push((rank, wait, request.clone()));
        Ok(None)
    }

    fn finalize(&mut self, rank: u32, reply: Message) -> Message {
        self.events.push_back(Event::Finalized { rank });
        reply
    }

    fn abort(&mut self, rank: u32, request: &Message) -> Option<Message> {
        let code = request.required("exitcode").unwrap_or(1);
        let message = ["msg", "message", "error_msg"].into_iter().find_map(|name| request.field(name));
        self.events.push_back(Event::Abort { rank, code, message: message.unwrap_or_default().to_owned() });
        None
    }

    fn reply(&mut self, rank: u32, request: &Message, reply: Message) {
        // A threaded PMI-2 client finds its answer by this.
        let reply =
            request.field("thrid").into_iter().fold(reply, |reply, thread| reply.with("thrid", thread));
        let bytes = reply.encode(self.clients[&rank].decoder.version);
        self.events.push_back(Event::Send { rank, bytes });
    }
}

impl Wait {
    fn is_collective(&self) -> bool {
        matches!(self, Self::Fence | Self::Ring)
    }
}

fn success(command: &str) -> Message {
    Message::new(command).with("rc", 0)
}

fn response(request: &Message) -> Message {
    success(&format!("{}-response", request.command()))
}

fn found(request: &Message, value: Option<&String>) -> Message {
    match value {
        Some(value) => response(request).with("found", "TRUE").with("value", value),
        None => response(request).with("found", "FALSE"),
    }
}

/// The ring's values travel with a fence, under keys that no client can put: PMI forbids `=` in a key.
fn ring_key(side: &str, rank: u32) -> String {
    format!("{side}={rank}")
}

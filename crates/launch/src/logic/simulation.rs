//! A whole run in one process: the real head and nodes, with scripted ranks, and links that deliver in a seeded order.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use tutti_codec::{FRAME_LIMIT, GREETING_LIMIT, Inbox, Message, frame};
use tutti_os::secret::Secret;
use tutti_pmi::Program;
use tutti_pmi::native::protocol::{Call, Entry, Hello, Notification, Reply, Welcome};
use tutti_pmi::native::table::{self, Table};

use super::message::{Config, Down, End, Failure, HostKind, HostLimits, Input, Layout, Up};
use super::*;
use crate::system::handshake::Bootstrap;

/// A xorshift generator.
struct Rng(u64);

impl Rng {
    fn below(&mut self, limit: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 % limit as u64) as usize
    }
}

/// Puts this many consecutive ranks on each node.
struct Blocks(u32);

impl Planner for Blocks {
    fn learn(&mut self, _node: u32, _topology: &str) {}

    fn place(&mut self, programs: Vec<Program>, _load: &[u32]) -> Result<Layout, String> {
        let size = programs.iter().map(|program| program.count).sum();
        Ok(Layout { programs, nodes: (0..size).map(|rank| rank / self.0).collect(), universe_size: size })
    }
}

/// Keeps the surveys that it is shown.
struct Recorder(Rc<RefCell<Vec<Survey>>>);

impl Monitor for Recorder {
    fn surveyed(&mut self, _head: &mut Head, survey: &Survey) {
        self.0.borrow_mut().push(survey.clone());
    }
}

/// A message on a link. It is passed as a value, so that 10,000 nodes share one plan and one copy of the entries.
#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "few exist at a time")]
enum Sent {
    Up(Up),
    Down(Down),
}

impl Sent {
    fn frame(&self) -> Vec<u8> {
        match self {
            Self::Up(message) => frame(message),
            Self::Down(message) => frame(message),
        }
    }
}

struct World {
    head: Head,
    tree: Tree,
    nodes: Vec<Node>,
    per_node: u32,
    rng: Rng,
    /// The messages on their way from one node to another.
    in_flight: BTreeMap<(u32, u32), VecDeque<Sent>>,
    /// Every message that was sent, with its link.
    traffic: Vec<((u32, u32), Sent)>,
    /// The entries with which each rank has left its last fence.
    tables: BTreeMap<RankId, Vec<Rc<[u8]>>>,
    replies: BTreeMap<RankId, Reply>,
    notifications: Vec<(RankId, Notification)>,
    said: Vec<String>,
    surveys: Rc<RefCell<Vec<Survey>>>,
    shut_down: BTreeSet<u32>,
    /// The node on which no spawned program exists.
    broken: Option<u32>,
}

fn decode<T: Message>(mut bytes: &[u8], limit: usize) -> std::io::Result<T> {
    Inbox::default().receive(&mut bytes, limit)
}

fn rank(rank: u32) -> RankId {
    RankId { job: 0, rank }
}

fn entry(rank: u32) -> Entry {
    Entry { rank, key: "address".into(), value: rank.to_le_bytes().repeat(16) }
}

fn config(nodes: u32, radix: u32) -> Config {
    Config {
        hosts: (0..nodes).map(|node| format!("n{node}")).collect(),
        radix,
        environment: vec![("A".into(), "b".into())],
        ..Config::default()
    }
}

impl World {
    /// A run whose ranks have been launched.
    fn new(nodes: u32, per_node: u32, radix: u32, survive: bool) -> Self {
        let config = config(nodes, radix);
        let programs = vec![Program { count: nodes * per_node, ..Program::default() }];
        let policy = Policy {
            programs,
            input: Input::Nobody,
            role: Role::Launcher { has_debugger: false },
            adopted: false,
            survive,
            statistics: false,
            grace: Duration::ZERO,
        };
        let surveys = Rc::default();
        let monitors: Vec<Box<dyn Monitor>> = vec![Box::new(Recorder(Rc::clone(&surveys)))];
        let secret = Secret::from_bytes([0; 32]);
        let mut world = Self {
            head: Head::new(&config, secret, policy, Box::new(Blocks(per_node)), monitors, Instant::now()),
            tree: config.tree(),
            nodes: (0..nodes).map(|index| Node::new(index, &config)).collect(),
            per_node,
            rng: Rng(0x9e37_79b9 + u64::from(nodes)),
            in_flight: BTreeMap::new(),
            traffic: Vec::new(),
            tables: BTreeMap::new(),
            replies: BTreeMap::new(),
            notifications: Vec::new(),
            said: Vec::new(),
            surveys,
            shut_down: BTreeSet::new(),
            broken: None,
        };
        for node in 1..nodes {
            let limits = HostLimits { descriptors: 1024, processes: 1024 };
            let own = HostKind { topology: format!("kind {}", node % 2), limits, nodes: vec![node] };
            world.nodes[node as usize].send(Up::Ready { hosts: vec![own] });
        }
        world.settle();
        world
    }

    fn node(&mut self, id: RankId) -> &mut Node {
        &mut self.nodes[(id.rank / self.per_node) as usize]
    }

    fn everyone(&self) -> impl Iterator<Item = RankId> + use<> {
        (0..self.tree.size * self.per_node).map(rank)
    }

    /// What `MPI_Init` does.
    fn initialise(&mut self) {
        for id in self.everyone() {
            self.node(id).claim(id, 1).expect("the place is free");
            self.node(id).call(id, 0, Call::Fence { entries: vec![entry(id.rank)] });
        }
        self.settle();
        for id in self.everyone() {
            assert!(self.tables.contains_key(&id));
            self.node(id).call(id, 0, Call::Active { active: true });
        }
    }

    fn finish(&mut self, id: RankId) {
        self.node(id).call(id, 0, Call::Active { active: false });
        self.node(id).exited(id, End::Exit { status: 0 });
    }

    fn transmit(&mut self, link: (u32, u32), message: Sent) {
        self.in_flight.entry(link).or_default().push_back(message.clone());
        self.traffic.push((link, message));
    }

    fn work(&mut self, index: u32) {
        loop {
            let node = &mut self.nodes[index as usize];
            match node.next_action() {
                Some(Action::Up(message)) => match self.tree.path_to_root(index).nth(1) {
                    Some(parent) => self.transmit((index, parent), Sent::Up(message)),
                    None => self.head.handle(message),
                },
                Some(Action::Down(child, message)) => self.transmit((index, child), Sent::Down(message)),
                Some(Action::Launch(plan)) => {
                    let is_broken = plan.job > 0 && self.broken == Some(index);
                    let failure =
                        is_broken.then(|| Failure { status: 127, reason: "no such program".into() });
                    node.send(Up::Started { job: plan.job, failure, pids: Vec::new() });
                }
                Some(Action::Reply(id, _, reply)) => drop(self.replies.insert(id, reply)),
                Some(Action::Table(callers, entries)) => {
                    self.tables.extend(callers.iter().map(|&(id, _)| (id, entries.clone())))
                }
                Some(Action::Notify(id, notification)) => self.notifications.push((id, notification)),
                Some(Action::Signal(id, signal @ (libc::SIGTERM | libc::SIGKILL))) => {
                    node.exited(id, End::Signal { signal })
                }
                Some(Action::Shutdown(_)) => drop(self.shut_down.insert(index)),
                Some(_) => {}
                None if index != 0 => return,
                None => match self.head.next_effect() {
                    Some(Effect::Down(message)) => node.descend(message),
                    Some(Effect::Say(text)) => self.said.push(text),
                    Some(_) => {}
                    None => return,
                },
            }
        }
    }

    /// Runs until nothing is in flight.
    fn settle(&mut self) {
        (0..self.tree.size).for_each(|index| self.work(index));
        while !self.in_flight.is_empty() {
            let from = self.rng.below(self.nodes.len()) as u32;
            let (&link, _) =
                self.in_flight.range((from, 0)..).next().or(self.in_flight.first_key_value()).unwrap();
            let queue = self.in_flight.get_mut(&link).unwrap();
            let message = queue.pop_front().unwrap();
            if queue.is_empty() {
                self.in_flight.remove(&link);
            }
            match message {
                Sent::Up(message) => self.nodes[link.1 as usize].ascend(message),
                Sent::Down(message) => self.nodes[link.1 as usize].descend(message),
            }
            self.work(link.1);
        }
    }

    fn wait(&mut self, seconds: u64) {
        self.head.tick(self.head.now() + Duration::from_secs(seconds));
        self.settle();
    }

    fn is_over_with(&self, status: u8) -> bool {
        self.shut_down.len() == self.nodes.len() && self.head.status() == status
    }
}

#[test]
fn no_node_takes_more_messages_among_10_000_hosts_than_among_100() {
    let (per_node, radix) = (4, 8);
    let most_messages = |nodes: u32| {
        let mut world = World::new(nodes, per_node, radix, false);
        world.initialise();
        // Every rank has been given the same parts, and their table has every rank's entry.
        let parts = world.tables[&rank(0)].clone();
        let is_same =
            |own: &Vec<_>| own.len() == parts.len() && own.iter().zip(&parts).all(|(a, b)| Rc::ptr_eq(a, b));
        assert!(world.tables.values().all(is_same));
        let table = Table(Box::new(table::build(parts.iter().map(|part| &**part))));
        assert!(world.everyone().all(|id| table.get(id.rank, "address") == Some(entry(id.rank).value)));
        world.everyone().for_each(|id| world.finish(id));
        world.settle();
        assert!(world.is_over_with(0) && world.said.is_empty());

        // The only connections are the tree's.
        let links: BTreeSet<_> = world.traffic.iter().map(|&((a, b), _)| (a.min(b), a.max(b))).collect();
        assert!(links.into_iter().eq((1..nodes).map(|node| ((node - 1) / radix, node))));
        world.nodes.iter().map(Node::messages_taken).max().unwrap()
    };
    // Six from each child, four from the parent, and three from each rank.
    assert_eq!([100, 10_000].map(most_messages), [6 * radix + 4 + 3 * per_node; 2]);
}

#[test]
fn entries_that_would_overfill_a_message_go_in_several() {
    let mut world = World::new(7, 2, 2, false);
    let large = |rank| Entry { value: vec![rank as u8; 1 << 20], ..entry(rank) };
    world.everyone().for_each(|id| world.node(id).call(id, 0, Call::Fence { entries: vec![large(id.rank)] }));
    world.settle();
    let parts = &world.tables[&rank(13)];
    assert!(parts.iter().all(|part| part.len() <= 4 << 20));
    let table = Table(Box::new(table::build(parts.iter().map(|part| &**part))));
    assert!(world.everyone().all(|id| table.get(id.rank, "address") == Some(large(id.rank).value)));
}

#[test]
fn a_regular_exit_waits_for_the_others_on_its_node_but_not_for_ever() {
    let mut world = World::new(2, 3, 2, false);
    world.initialise();
    world.finish(rank(3));
    world.settle();
    assert!(world.head.running().count() == 6 && world.nodes[1].holds_exits());
    world.nodes[1].report_exits();
    world.settle();
    assert!(world.head.running().count() == 5 && !world.nodes[1].holds_exits());
}

#[test]
fn a_crash_deep_in_the_tree_ends_everything_with_one_message() {
    let mut world = World::new(40, 3, 3, false);
    world.initialise();
    world.node(rank(118)).exited(rank(118), End::Signal { signal: libc::SIGSEGV });
    world.settle();
    assert!(world.is_over_with(139));
    assert!(
        matches!(&world.said[..], [only] if only.contains("rank 118 on host n39") && only.contains("SIGSEGV"))
    );
}

#[test]
fn an_exit_outside_mpi_is_a_failure_once_another_rank_initialises() {
    let mut world = World::new(4, 1, 2, false);
    world.node(rank(3)).exited(rank(3), End::Exit { status: 0 });
    world.settle();
    assert!(world.said.is_empty() && world.shut_down.is_empty());
    assert!(world.node(rank(2)).claim(rank(2), 1).is_some());
    assert!(world.node(rank(2)).claim(rank(2), 1).is_none());
    world.settle();
    assert!(
        world.is_over_with(1)
            && world.said[0].contains("rank 3 on host n3 exited with status 0 without calling MPI_Init")
    );
}

#[test]
fn when_every_rank_aborts_one_message_is_shown() {
    let mut world = World::new(8, 2, 2, false);
    world.initialise();
    world
        .everyone()
        .for_each(|id| world.node(id).call(id, 1, Call::Abort { code: 7, message: format!("{id}") }));
    world.settle();
    assert_eq!((world.said.len(), world.replies.len()), (1, 16));
    // These ranks do not exit by themselves.
    world.wait(1);
    assert!(world.is_over_with(7));
}

#[test]
fn no_fence_waits_for_a_rank_that_has_died() {
    let mut world = World::new(3, 1, 2, true);
    world.initialise();
    let fence = |world: &mut World, id| world.node(id).call(id, 1, Call::Fence { entries: Vec::new() });
    fence(&mut world, rank(0));
    world.node(rank(2)).exited(rank(2), End::Signal { signal: libc::SIGKILL });
    world.settle();
    fence(&mut world, rank(1));
    world.settle();
    let refusal = Reply::Failed { reason: "rank 2 died before the job had started".into() };
    assert_eq!([&world.replies[&rank(0)], &world.replies[&rank(1)]], [&refusal; 2]);
}

#[test]
fn survivors_hear_of_every_rank_below_a_lost_node() {
    let mut world = World::new(7, 1, 2, true);
    world.initialise();
    world.nodes[0].listen(rank(0), true);
    world.nodes[0].send(Up::Lost { node: 1, reason: "lost host n1".into() });
    world.settle();
    let heard = [1, 3, 4].map(|dead| (rank(0), Notification::Failed { id: rank(dead) }));
    assert_eq!(world.notifications, heard);
    [0, 2, 5, 6].into_iter().for_each(|survivor| world.finish(rank(survivor)));
    world.settle();
    assert!(world.is_over_with(0));
}

#[test]
fn a_spawn_that_fails_on_one_node_is_undone_and_the_spawner_goes_on() {
    let mut world = World::new(4, 1, 2, false);
    world.initialise();
    let spawn = Call::Spawn { programs: vec![Program { count: 4, ..Program::default() }], parent: vec![9] };
    world.broken = Some(2);
    world.node(rank(3)).call(rank(3), 1, spawn.clone());
    world.settle();
    assert_eq!(world.replies[&rank(3)], Reply::Failed { reason: "no such program".into() });
    assert_eq!((world.head.running().count(), world.said.len()), (4, 0));

    world.broken = None;
    world.node(rank(3)).call(rank(3), 2, spawn);
    world.settle();
    assert!(matches!(&world.replies[&rank(3)], Reply::Spawned { job } if job.nodes == [0, 1, 2, 3]));
    let child = RankId { job: 2, rank: 1 };
    assert_eq!(world.node(child).claim(child, 1).unwrap().parent, Some(vec![9]));
}

#[test]
fn a_survey_tells_answers_from_silence_deafness_and_exits() {
    let mut world = World::new(4, 1, 2, false);
    world.initialise();
    [0, 3].into_iter().for_each(|listener| world.node(rank(listener)).listen(rank(listener), true));
    world.finish(rank(2));
    world.settle();
    let number = world.head.ask(b"where?".into(), Duration::from_secs(2));
    world.settle();
    assert!(
        world.notifications.contains(&(rank(3), Notification::Query { number, question: b"where?".into() }))
    );
    world.nodes[3].send(Up::Answer { id: rank(3), number, answer: Some(b"here".into()) });
    world.wait(1);
    assert!(world.surveys.borrow().is_empty());
    world.wait(1);
    let answers: Vec<_> = world.surveys.borrow()[0].answers.values().cloned().collect();
    assert_eq!(answers, [Answer::Silent, Answer::Deaf, Answer::Ended, Answer::Given(b"here".into())]);
}

/// Whatever parses must be exactly what its value would be sent as, and nothing else may do worse than fail.
fn check_parser<T: Message>(bytes: &[u8]) -> bool {
    decode::<T>(bytes, FRAME_LIMIT).map(|message| assert!(bytes.starts_with(&frame(&message)))).is_ok()
}

#[test]
fn damaged_frames_are_refused_or_read_exactly() {
    let mut world = World::new(3, 2, 1, false);
    world.initialise();
    let programs =
        vec![Program { count: 1, wdir: Some("/w".into()), host: Some("n1".into()), ..Program::default() }];
    world.node(rank(5)).call(rank(5), 1, Call::Spawn { programs, parent: vec![1, 2] });
    world.finish(rank(4));
    world.node(rank(5)).exited(rank(5), End::Exit { status: 3 });
    world.settle();
    let mut samples: Vec<_> = world.traffic.into_iter().map(|(_, message)| message.frame()).collect();
    let nodes = vec![(1, "a".into())];
    let bootstrap = Bootstrap {
        secret: [1; 32],
        addresses: vec!["::1".into()],
        port: 1,
        nodes,
        folder: None,
        timeout: Duration::ZERO,
        encrypts: true,
    };
    samples.extend([frame(&Down::Configure { config: config(2, 2) }), frame(&bootstrap)]);

    let parsers = [
        check_parser::<Up>,
        check_parser::<Down>,
        check_parser::<Bootstrap>,
        check_parser::<Vec<u8>>,
        check_parser::<Hello>,
        check_parser::<Option<Welcome>>,
        check_parser::<(u32, Call)>,
        check_parser::<(u32, Reply)>,
    ];
    tutti_fuzz::Fuzzer::new(samples).run(|bytes| parsers.map(|parser| parser(bytes)).contains(&true));
    let oversized = decode::<Vec<u8>>(&u32::MAX.to_le_bytes(), GREETING_LIMIT).unwrap_err();
    assert!(oversized.to_string().contains("over the limit"));
}

//! Agreement among the members of a communicator that are alive, whoever dies meanwhile, and shrinking.
//!
//! Each member sends its ballot to the *coordinator*, the first member that it does not know to be dead. The
//! coordinator hears from every later member or of its death, merges the ballots, and sends all of them the result. If
//! the coordinator dies, everyone turns to the next. A member that has the result already sends that in place of a
//! ballot, even if it has returned to the program, and the new coordinator adopts it. So all survivors get the same
//! result, provided that news of a death is never wrong.
//!
//! Cost: two rounds, and `2(p - 1)` messages at the coordinator.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, OnceLock};

use tutti_os::sync::lock;

use crate::{Buf, Channel, Class, Comm, Context, Engine, Group, Rank, Result, Runner, Status, Tag, error};

/// What a communicator keeps for its agreements.
#[derive(Default)]
pub(crate) struct Agreements {
    /// To the members of both groups. Revoking the communicator leaves it open.
    channel: OnceLock<Channel>,
    /// How many have been started, and those of them that are undecided.
    numbers: Mutex<(u64, BTreeSet<u64>)>,
    /// How many of all failures, in the order of their news, are acknowledged.
    pub acknowledged: AtomicUsize,
}

/// One member's say, or the result. After the first two words, ballots merge by bitwise and.
#[derive(Clone)]
struct Ballot(Vec<u64>);

/// The sets of members that a ballot holds.
#[derive(Clone, Copy)]
enum Set {
    Alive,
    Acknowledged,
}

impl Ballot {
    const IS_RESULT: usize = 0;
    /// Every earlier agreement on the communicator is decided.
    const SETTLED: usize = 1;
    /// Each group of an intercommunicator has half of this word.
    const FLAGS: usize = 2;
    const SETS: usize = 3;

    fn new(settled: u64, flags: u64, members: usize) -> Self {
        let mut words = vec![0, settled, flags];
        words.extend([u64::MAX, 0].repeat(members.div_ceil(64)));
        Self(words)
    }

    fn place(set: Set, member: usize) -> (usize, u64) {
        (Self::SETS + member / 64 * 2 + set as usize, 1 << (member % 64))
    }

    fn has(&self, set: Set, member: usize) -> bool {
        let (word, bit) = Self::place(set, member);
        self.0[word] & bit != 0
    }

    fn put(&mut self, set: Set, member: usize, is_in: bool) {
        let (word, bit) = Self::place(set, member);
        self.0[word] = if is_in { self.0[word] | bit } else { self.0[word] & !bit };
    }

    fn is_result(&self) -> bool {
        self.0[Self::IS_RESULT] != 0
    }

    /// Takes in what `member` has said, if it lived to say anything.
    fn hear(&mut self, member: usize, said: Option<Self>) {
        match said {
            _ if self.is_result() => {}
            Some(result) if result.is_result() => *self = result,
            Some(Self(words)) => {
                self.0[Self::SETTLED] = self.0[Self::SETTLED].min(words[Self::SETTLED]);
                self.0.iter_mut().zip(words).skip(Self::FLAGS).for_each(|(own, theirs)| *own &= theirs);
            }
            None => self.put(Set::Alive, member, false),
        }
    }
}

/// One member's part in one agreement.
struct Part {
    channel: Channel,
    number: u64,
    ballot: Ballot,
    coordinator: usize,
}

impl Part {
    fn tag(&self) -> Tag {
        Tag(self.number as u32 & Tag::MAX.0)
    }

    /// Gives `None` if the peer has died.
    fn unless_dead(result: Result<Status>) -> Result<Option<()>> {
        match result {
            Err(error) if error.class() != Class::ProcFailed => Err(error),
            result => Ok(result.ok().map(drop)),
        }
    }

    async fn tell(&self, member: usize) -> Result<()> {
        // SAFETY: the ballot is borrowed for longer than the send lasts.
        let words = unsafe { Buf::bytes(self.ballot.0.as_ptr().cast(), size_of_val(&self.ballot.0[..])) };
        Self::unless_dead(self.channel.send_async(&words, member.into(), self.tag()).await).map(drop)
    }

    async fn listen(&self, member: usize) -> Result<Option<Ballot>> {
        let mut said = vec![0_u64; self.ballot.0.len()];
        // SAFETY: `said` outlives the receive, and any bytes are valid for it.
        let words = unsafe { Buf::bytes(said.as_mut_ptr().cast(), size_of_val(&said[..])) };
        let heard = self.channel.recv_async(&words, member.into(), self.tag()).await;
        Ok(Self::unless_dead(heard)?.map(|()| Ballot(said)))
    }

    /// Goes on until there is a result, and gives that.
    async fn play(mut self) -> Result<Ballot> {
        let (me, size) = (self.channel.rank().index(), self.channel.peers().size());
        while self.coordinator < me {
            self.tell(self.coordinator).await?;
            if let Some(result) = self.listen(self.coordinator).await? {
                self.ballot = result;
                return Ok(self.file());
            }
            self.ballot.hear(self.coordinator, None);
            self.coordinator += 1;
        }
        for member in me + 1..size {
            let said = self.listen(member).await?;
            self.ballot.hear(member, said);
        }
        self.ballot.0[Ballot::IS_RESULT] = 1;
        for member in me + 1..size {
            self.tell(member).await?;
        }
        Ok(self.file())
    }

    /// Keeps this part in case the coordinator dies, and gives the result.
    fn file(self) -> Ballot {
        let (engine, result) = (Arc::clone(self.channel.engine()), self.ballot.clone());
        if let Some(failures) = engine.failures.get() {
            let coordinator_has_died =
                || engine.dead().contains(&self.channel.peers().members()[self.coordinator]);
            let mut archive = lock(&failures.archive.0);
            let is_overtaken = coordinator_has_died();
            let parts = archive.entry(self.channel.context()).or_default();
            parts.retain(|part| part.number >= result.0[Ballot::SETTLED]);
            parts.push(self);
            drop(archive);
            if is_overtaken {
                failures.archive.reopen(&engine);
            }
        }
        result
    }
}

/// The agreements that are decided here, and that others may still be in. A communicator's last stays for good.
#[derive(Default)]
pub(crate) struct Archive(Mutex<HashMap<Context, Vec<Part>>>);

impl Archive {
    /// Takes each result whose coordinator has died to the next coordinator.
    pub fn reopen(&self, engine: &Engine) {
        let (dead, mut orphans) = (engine.dead(), Vec::new());
        for parts in lock(&self.0).values_mut() {
            orphans.extend(
                parts.extract_if(.., |part| dead.contains(&part.channel.peers().members()[part.coordinator])),
            );
        }
        for part in orphans {
            let channel = part.channel.clone();
            let job = async move {
                Part { coordinator: part.coordinator + 1, ..part }.play().await.map(|_| Status::EMPTY)
            };
            let started = channel.spawn(Runner::Anyone, Box::pin(job)).and_then(|task| engine.free(task));
            started.expect("there is room for one more request");
        }
    }

    pub fn clear(&self) {
        let parts = std::mem::take(&mut *lock(&self.0));
        drop(parts);
    }
}

/// What an agreement has found.
struct Finding {
    number: u64,
    flag: u32,
    survivors: Group,
    /// The first member whose failure not all had acknowledged.
    surprise: Option<crate::PeerId>,
}

impl Comm {
    /// Whether this process's group comes first among the members.
    fn leads(&self) -> bool {
        let first = |group: &Group| group.get(Rank(0)).map(|peer| self.engine().directory().identity(peer));
        first(self.group()) <= first(self.peers())
    }

    fn agreement_channel(&self) -> &Channel {
        self.agreements.channel.get_or_init(|| {
            let all = if self.leads() {
                self.group().union(self.peers())
            } else {
                self.peers().union(self.group())
            };
            let me = all.rank_of(self.engine().directory().me()).expect("this process is a member");
            let context = self.context().derive(&[b"agreement"]);
            Channel::new(self.engine(), self.shard_number, context, me, all).urgent()
        })
    }

    /// Starts an agreement, which takes its place in the communicator's order now.
    fn vote(self: &Arc<Self>, flag: u32) -> impl Future<Output = Result<Finding>> + Send + use<> {
        let (comm, channel) = (Arc::clone(self), self.agreement_channel().clone());
        let (number, settled) = {
            let (started, undecided) = &mut *lock(&self.agreements.numbers);
            undecided.insert(*started);
            *started += 1;
            (*started - 1, undecided.first().copied().unwrap_or(0))
        };
        let own_half = if self.leads() { 0 } else { 32 };
        let their_half = if self.remote_group().is_some() { 32 - own_half } else { own_half };
        let all = channel.peers().clone();
        let mut ballot = Ballot::new(settled, !(u64::from(!flag) << own_half), all.size());
        for (set, group, is_in) in
            [(Set::Acknowledged, self.acknowledged(), true), (Set::Alive, self.failed(), false)]
        {
            let ranks = group.members().iter().filter_map(|&peer| all.rank_of(peer));
            ranks.for_each(|rank| ballot.put(set, rank.index(), is_in));
        }
        async move {
            let result = Part { channel, number, ballot, coordinator: 0 }.play().await?;
            lock(&comm.agreements.numbers).1.remove(&number);
            let members = || all.members().iter().copied().enumerate();
            let dead = || members().filter(|&(member, _)| !result.has(Set::Alive, member));
            dead().for_each(|(_, peer)| comm.engine().report_failure(peer));
            Ok(Finding {
                number,
                flag: (result.0[Ballot::FLAGS] >> their_half) as u32,
                survivors: members()
                    .filter(|&(member, _)| result.has(Set::Alive, member))
                    .map(|it| it.1)
                    .collect(),
                surprise: dead().find(|&(member, _)| !result.has(Set::Acknowledged, member)).map(|it| it.1),
            })
        }
    }

    /// `MPIX_Comm_agree`: the bitwise and of the flags of the live members, or of those of the remote group. Beside
    /// it is an error if a member has failed, unless all had acknowledged that. Every survivor gets the same.
    pub fn agree(self: &Arc<Self>, flag: u32) -> impl Future<Output = (u32, Result<()>)> + Send + use<> {
        let (vote, engine) = (self.vote(flag), Arc::clone(self.engine()));
        async move {
            match vote.await {
                Ok(Finding { flag, surprise: Some(peer), .. }) => {
                    (flag, Err(error!(ProcFailed, "{} has failed", engine.directory().describe(peer))))
                }
                Ok(Finding { flag, .. }) => (flag, Ok(())),
                Err(error) => (flag, Err(error)),
            }
        }
    }

    /// `MPIX_Comm_shrink`: a new communicator of the members that none of them knows to have failed.
    pub fn shrink(self: &Arc<Self>) -> impl Future<Output = Result<Arc<Self>>> + Send + use<> {
        let (vote, comm) = (self.vote(0), Arc::clone(self));
        async move {
            let Finding { number, survivors, .. } = vote.await?;
            let local = comm.group().intersection(&survivors);
            if local.rank_of(comm.engine().directory().me()).is_none() {
                return Err(error!(ProcFailed, "the other members have lost this process's host"));
            }
            // After a failure, members may differ on how many children the communicator has.
            let identity = comm.context().derive(&[b"shrunk", &number.to_le_bytes()]);
            let remote = comm.remote_group().map(|remote| remote.intersection(&survivors));
            Ok(Self::new(comm.engine(), identity, comm.shard_number, local, remote))
        }
    }
}

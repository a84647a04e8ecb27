//! Each two groups exchange one message. A member of each is its proxy for the other: it collects its group's blocks for
//! that group, and deals out those that come from there. The members share that work.
//!
//! Uneven blocks travel each behind a byte with its length. Long ones go straight instead, as `flat` sends them.

use crate::coll::arena::Room;
use crate::coll::blocks::piece;
use crate::coll::choice::{Choice, Kind, Offers, Variant};
use crate::coll::cost::{Model, Round};
use crate::coll::layout::Parts;
use crate::coll::levels::Levels;
use crate::coll::settings::Algorithm;
use crate::coll::team::Team;
use crate::coll::{Blocks, Shares};
use crate::{Buf, Result};

/// The longest uneven block that goes through the proxies.
const LONGEST: usize = 128;
/// In place of a length.
const STRAIGHT: u8 = u8::MAX;

pub fn cost(model: &Model<'_>, parts: &Parts, n: f64) -> f64 {
    let (members, others) = (parts.within.size as f64, parts.leaders.size as f64 - 1.0);
    let (proxied, within) = ((others / members).ceil(), Model { shape: &parts.within, ..*model });
    let (blocks, busy) = (proxied * members * members, others.min(members) / members);
    let to_proxies =
        within.round(Round { messages: members * (1.0 + busy), bytes: blocks * n, work: 0.0, busy });
    let across = model.round(Round { messages: 2.0 * proxied, bytes: blocks * n, work: 0.0, busy });
    let time = 2.0 * to_proxies
        + across
        + model.copy_blocks(2.0 * model.size() + blocks, n)
        + model.best(Kind::Alltoall, &parts.within, n);
    match model.variant {
        // Long blocks gain nothing, and pay for this too.
        Variant::Uneven => 2.0 * time,
        // Its scratch is several times the data, and on a node `bruck` has few partners too.
        _ if model.is_on_node() => Offers::IF_FORCED,
        _ => time,
    }
}

/// A stream of blocks, each as a record.
struct Records {
    rest: Buf,
    /// The length of every block, if they are even.
    each: Option<usize>,
}

impl Records {
    fn longest(each: Option<usize>) -> usize {
        each.unwrap_or(1 + LONGEST)
    }

    fn len_of(each: Option<usize>, block: usize) -> usize {
        each.unwrap_or(if block <= LONGEST { 1 + block } else { 1 })
    }

    fn advance(&mut self, len: usize) -> Buf {
        let first = piece(&self.rest, 0, len);
        self.rest = piece(&self.rest, len, usize::MAX);
        first
    }

    fn write(&mut self, team: &Team<'_>, block: &Buf) {
        match self.each {
            Some(each) => team.call.copy(block, &self.advance(each)),
            None if block.size() > LONGEST => self.advance(1).write(0, &[STRAIGHT]),
            None => {
                self.advance(1).write(0, &[block.size() as u8]);
                self.advance(block.size()).copy_from(block);
            }
        }
    }

    /// The next record, whole.
    fn next(&mut self) -> Buf {
        let len = self.each.unwrap_or_else(|| Self::len_of(None, self.rest.array::<1>(0)[0].into()));
        self.advance(len)
    }

    /// The next block, unless it goes straight.
    fn read(&mut self) -> Option<Buf> {
        let record = self.next();
        if self.each.is_some() {
            return Some(record);
        }
        (record.array(0) != [STRAIGHT]).then(|| piece(&record, 1, LONGEST))
    }
}

/// Scratch with a part for each of some ranks.
struct Parted<'a> {
    _room: Room<'a>,
    parts: Vec<Buf>,
}

impl<'a> Parted<'a> {
    fn new(team: &Team<'a>, lens: impl ExactSizeIterator<Item = usize>) -> Result<Self> {
        let (count, shares) = (lens.len(), Shares::of(lens));
        let room = team.call.scratch(shares.start(count))?;
        Ok(Self { parts: (0..count).map(|part| shares.of_member(&room, part)).collect(), _room: room })
    }

    fn records(&self, each: Option<usize>) -> Vec<Records> {
        self.parts.iter().map(|part| Records { rest: part.clone(), each }).collect()
    }
}

/// Exchanges blocks within a group, none of them through a proxy.
async fn directly(within: &Team<'_>, send: Vec<Buf>, receive: &[Buf]) -> Result<()> {
    let choice = Choice { algorithm: Algorithm::Flat, ..super::choose(within, None) };
    super::among(within, &Blocks::Listed(send), &Blocks::Listed(receive.into()), choice, None).await
}

pub async fn run(
    team: &Team<'_>,
    send: &Blocks,
    receive: &Blocks,
    each: Option<usize>,
    choice: Choice,
) -> Result<()> {
    let Levels { groups, group: ours, ref within, .. } = Levels::new(team, choice, 0);
    let size = |group: usize| groups.places(group).len();
    // The groups for which a member of this one is the proxy, and their members.
    let proxied = |proxy: usize| {
        let first = (proxy + within.size - ours % within.size) % within.size;
        (first..groups.count()).step_by(within.size).filter(move |&group| group != ours)
    };
    let beyond = |proxy| proxied(proxy).flat_map(|group| groups.members(group));
    let counterpart = |group| groups.member(groups.places(group).start + (group + ours) % size(group));
    let (members, longest) = (0..within.size, Records::longest(each));
    let from_one = beyond(within.me).count() * longest;

    // Each member gives each proxy its blocks for the ranks beyond that proxy.
    let len_for = |proxy| beyond(proxy).map(|to| Records::len_of(each, send.len(to))).sum();
    let given = Parted::new(team, members.clone().map(len_for))?;
    for (proxy, mut records) in given.records(each).into_iter().enumerate() {
        beyond(proxy).for_each(|to| records.write(team, &send.get(to)));
    }
    let collected = Parted::new(team, members.clone().map(|_| from_one))?;
    directly(within, given.parts.clone(), &collected.parts).await?;
    drop(given);

    // Proxies exchange the blocks between their groups, in order of sender and then of receiver.
    let mine: Vec<_> = proxied(within.me).collect();
    let rooms = || Parted::new(team, mine.iter().map(|&group| within.size * size(group) * longest));
    let (outgoing, incoming) = (rooms()?, rooms()?);
    let (mut sources, mut batch) = (collected.records(each), team.batch());
    for ((&group, message), room) in mine.iter().zip(&outgoing.parts).zip(&incoming.parts) {
        let mut filled = 0;
        for source in sources.iter_mut().filter(|_| !team.call.has_failed()) {
            let start = source.rest.clone();
            let len = (0..size(group)).map(|_| source.next().size()).sum();
            message.part(filled, len).copy_from(&start);
            filled += len;
        }
        batch.post(room, counterpart(group));
        batch.send(&message.part(0, filled), counterpart(group));
    }
    let of_ours =
        |blocks: &Blocks| Blocks::Listed(groups.members(ours).map(|member| blocks.get(member)).collect());
    super::among(within, &of_ours(send), &of_ours(receive), super::choose(within, each), each).await?;
    batch.finish().await;
    drop(outgoing);

    // Each proxy deals them out, in the room where it collected.
    let mut dealt = collected.records(each);
    for (&group, mut records) in mine.iter().zip(incoming.records(each)).filter(|_| !team.call.has_failed()) {
        for member in (0..size(group)).flat_map(|_| members.clone()) {
            let record = records.next();
            dealt[member].advance(record.size()).copy_from(&record);
        }
    }
    let dealt =
        collected.parts.iter().zip(dealt).map(|(part, rest)| part.part(0, part.size() - rest.rest.size()));
    let taken = Parted::new(team, members.clone().map(|proxy| beyond(proxy).count() * longest))?;
    directly(within, dealt.collect(), &taken.parts).await?;

    let mut straight = vec![Buf::EMPTY; if each.is_none() { team.size } else { 0 }];
    for (proxy, mut records) in
        taken.records(each).into_iter().enumerate().filter(|_| !team.call.has_failed())
    {
        for (from, room) in beyond(proxy).map(|from| (from, receive.get(from))) {
            match records.read() {
                Some(block) => {
                    room.copy_from(&block);
                    team.call.require_room(block.size(), &room);
                }
                None => straight[from] = room,
            }
        }
    }
    if each.is_none() {
        let is_long = |to: usize| send.len(to) > LONGEST && groups.find(to).0 != ours;
        let long = (0..team.size).map(|to| if is_long(to) { send.get(to) } else { Buf::EMPTY }).collect();
        super::flat::run(team, &Blocks::Listed(long), &Blocks::Listed(straight), super::flat::WINDOW, false)
            .await;
    }
    Ok(())
}

//! A host for each rank by name: Open MPI's rankfiles, and Hydra's `-rankmap`.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::str::FromStr;

use tutti_params::text;

use crate::hosts::check_name;
use crate::pinning::pick;
use crate::ranges::{format_numbers, parse_cpus};
use crate::{Error, Host, Level, MAX_RANKS, Result, Topology, parse_count};

/// Lines such as `rank 0=a slot=1:0-2`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rankfile {
    /// For each rank.
    hosts: Vec<Place>,
    pub(crate) slots: Vec<Slots>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Place {
    Named(String),
    /// `+n1`: an index into the job's hosts.
    Relative(u32),
}

impl Rankfile {
    /// Reads the file at `path`.
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let content =
            text::read(path).map_err(|why| Error(format!("cannot read the rankfile {name}: {why}")))?;
        Self::parse(&name, &content)
    }

    /// Reads the `content` of a rankfile that errors call `name`.
    pub fn parse(name: &str, content: &str) -> Result<Self> {
        let mut ranks = BTreeMap::new();
        for (number, line) in text::lines(content) {
            let add = |(rank, place, slots)| match ranks.insert(rank, (place, slots)) {
                Some(_) => Err(Error(format!("rank {rank} has an earlier line too"))),
                None => Ok(()),
            };
            let line = line.split_once('#').map_or(line, |(before, _)| before);
            parse_line(line).and_then(add).map_err(|error| error.within(format_args!("{name}:{number}")))?;
        }
        match (0..ranks.len().max(1) as u32).find(|rank| !ranks.contains_key(rank)) {
            Some(missing) => Err(Error(format!("the rankfile {name} has no line for rank {missing}"))),
            None => {
                let (hosts, slots) = ranks.into_values().unzip();
                Ok(Self { hosts, slots })
            }
        }
    }

    /// The host of each rank, with one slot. `+n0` is the first of `known`.
    pub fn hosts(&self, known: &[&str]) -> Result<Vec<Host>> {
        let host = |place: &Place| {
            let name = match place {
                Place::Named(name) => name.as_str(),
                Place::Relative(index) => known.get(*index as usize).ok_or_else(|| {
                    let count = known.len();
                    Error(format!(
                        "the rankfile names the host +n{index}, but the job has {count}, counted from +n0"
                    ))
                })?,
            };
            Ok(Host { slots: Some(1), ..Host::new(name.to_owned()) })
        };
        self.hosts.iter().map(host).collect()
    }
}

fn parse_line(line: &str) -> Result<(u32, Place, Slots)> {
    let malformed =
        || Error(format!("expected a line such as `rank 0=HOST slot=1:0-2`, not {:?}", line.trim()));
    let (before, after) = line.split_once('=').ok_or_else(malformed)?;
    let rank = parse_count(before.to_ascii_lowercase().strip_prefix("rank").ok_or_else(malformed)?, 0)?;
    let (host, rest) = after.trim().split_once(char::is_whitespace).unwrap_or((after.trim(), ""));
    let place = match host.to_ascii_lowercase().strip_prefix("+n") {
        Some(index) => Place::Relative(parse_count(index, 0)?),
        None => check_name(host).map(|()| Place::Named(host.to_owned()))?,
    };
    let slots = match rest.split_once('=') {
        Some((key, slots)) if ["slot", "slots"].contains(&key.trim().to_ascii_lowercase().as_str()) => {
            slots.trim().parse()?
        }
        None if rest.is_empty() => Slots(Vec::new()),
        _ => return Err(malformed()),
    };
    Ok((rank, place, slots))
}

/// What follows `slot=`. With no terms, the rank is not bound.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Slots(Vec<Term>);

/// `CORES`, `SOCKETS:CORES` or `SOCKETS:CORES:THREADS`. Each list counts within the one before, and `None` is `*`.
type Term = Vec<Option<Vec<u32>>>;

impl Slots {
    /// The CPUs that these are on a host. A term of one list counts in `unit`s, or if `is_physical` in CPUs.
    pub(crate) fn cpus(
        &self,
        topology: &Topology,
        unit: Level,
        is_physical: bool,
    ) -> Result<Option<Vec<u32>>> {
        let mut cpus = Vec::new();
        for term in &self.0 {
            if let ([Some(listed)], true) = (&term[..], is_physical) {
                if let Some(cpu) = listed.iter().find(|cpu| !topology.cpus().contains(cpu)) {
                    let allowed = format_numbers(topology.cpus());
                    return Err(Error(format!("CPU {cpu} is not among those that may be used, {allowed}")));
                }
                cpus.extend(listed);
                continue;
            }
            let levels = match term.len() {
                1 => &[unit][..],
                2 => &[Level::Socket, unit],
                _ => &[Level::Socket, Level::Core, Level::HardwareThread],
            };
            let mut chosen = vec![topology.cpus().to_vec()];
            for (indices, &level) in term.iter().zip(levels) {
                let parts = topology.parts(level);
                for outer in std::mem::take(&mut chosen) {
                    let inside: Vec<_> =
                        parts.iter().filter(|part| outer.contains(&part[0])).cloned().collect();
                    match indices {
                        Some(indices) => {
                            for &index in indices {
                                chosen.push(pick(&inside, index, level)?);
                            }
                        }
                        None => chosen.extend(inside),
                    }
                }
            }
            cpus.extend(chosen.concat());
        }
        cpus.sort_unstable();
        cpus.dedup();
        Ok((!cpus.is_empty()).then_some(cpus))
    }
}

impl FromStr for Slots {
    type Err = Error;

    /// A `;` begins a new term, and so does a comma that is followed by a socket, as in `0:1,1:0-2`.
    fn from_str(text: &str) -> Result<Self> {
        let malformed = || Error(format!("expected slots such as 1, 0-3, 1:0-2 or 0:*, not {text:?}"));
        let mut terms: Vec<String> = Vec::new();
        for group in text.split_terminator(';') {
            for (position, piece) in group.split(',').enumerate() {
                match terms.last_mut() {
                    Some(term) if position > 0 && !piece.contains(':') => *term += &format!(",{piece}"),
                    _ => terms.push(piece.into()),
                }
            }
        }
        let list = |list: &str| match list.trim().trim_start_matches(['S', 's', 'C', 'c']) {
            "*" => Some(None),
            list => parse_cpus(list).map(Some),
        };
        let term = |term: &String| {
            let mut lists: Term = term.split(':').map(list).collect::<Option<_>>()?;
            // `S1` alone is a whole socket.
            lists.extend((lists.len() == 1 && term.trim().starts_with(['S', 's'])).then_some(None));
            (lists.len() <= 3).then_some(lists)
        };
        terms.iter().map(term).collect::<Option<_>>().map(Self).ok_or_else(malformed)
    }
}

impl fmt::Display for Slots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |list: &Option<Vec<u32>>| list.as_deref().map_or("*".to_owned(), format_numbers);
        let term = |term: &Term| term.iter().map(list).collect::<Vec<_>>().join(":");
        f.write_str(&self.0.iter().map(term).collect::<Vec<_>>().join(";"))
    }
}

/// The index of each rank's host, from a list such as `1,1,0`. In it, `(FIRST,HOSTS,RANKS)` gives so many ranks to
/// each of so many hosts.
pub fn parse_rankmap(text: &str) -> Result<Vec<u32>> {
    let tight: String = text.split_whitespace().collect();
    let mut rest = tight.strip_prefix("(vector,").and_then(|it| it.strip_suffix(')')).unwrap_or(&tight);
    let mut hosts = Vec::new();
    loop {
        let (item, after) = match rest.strip_prefix('(').and_then(|block| block.split_once(')')) {
            Some((block, after)) => (block, after.strip_prefix(',').unwrap_or(after)),
            None => rest.split_once(',').unwrap_or((rest, "")),
        };
        match item.split(',').map(|number| parse_count(number, 0)).collect::<Result<Vec<_>>>()?[..] {
            [host] => hosts.push(host),
            [first, count, ranks] if hosts.len() + count as usize * ranks as usize <= MAX_RANKS as usize => {
                hosts.extend(
                    (first..first + count).flat_map(|host| std::iter::repeat_n(host, ranks as usize)),
                );
            }
            _ => return Err(Error(format!("expected (FIRST,HOSTS,RANKS), not ({item})"))),
        }
        if after.is_empty() {
            return Ok(hosts);
        }
        rest = after;
    }
}

//! The user's hosts: `--host` lists, and hostfiles in the dialects of Open MPI and Hydra.

use std::collections::HashMap;
use std::net::Ipv6Addr;
use std::path::Path;

use tutti_params::text;

use crate::{Error, MAX_HOSTS, MAX_RANKS, Result, parse_count, ranges};

/// A machine that may run ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    /// Its name or address, perhaps after `user@`. An IPv6 address has no brackets.
    pub name: String,
    /// How many ranks it takes before the next host is used. `None` means one for each core.
    pub slots: Option<u32>,
    /// The most ranks that it may run, even when a job has more ranks than slots.
    pub max_slots: Option<u32>,
}

impl Host {
    /// A host with one slot for each core.
    pub fn new(name: String) -> Self {
        Self { name, slots: None, max_slots: None }
    }
}

/// Reads a list such as `a:2,b,b,node[1-4]`. The slots of a repeated name add up, a bare name counting one.
pub fn parse_list(list: &str) -> Result<Vec<Host>> {
    let mut tally = Tally::default();
    tally.add_list(list, None)?;
    tally.finish().map_err(|error| error.within(format_args!("the host list {list:?}")))
}

/// Reads a hostfile of at most [`text::MAX_FILE_SIZE`] bytes.
pub fn read_file(path: &Path) -> Result<Vec<Host>> {
    read_lines(path, Tally::add_line)
}

/// Reads the `content` of a hostfile that errors call `name`.
pub fn parse_file(name: &str, content: &[u8]) -> Result<Vec<Host>> {
    parse_lines(name, &text::decode(content), Tally::add_line)
}

/// Narrows a scheduler's hosts to those `asked` for, whose slots hold where they have any.
pub fn restrict(allocated: &[Host], asked: &[Host]) -> Result<Vec<Host>> {
    let exact: HashMap<_, _> = allocated.iter().map(|host| (host.name.as_str(), host)).collect();
    let is_short_for = |short: &str, long: &str| long.split_once('.').is_some_and(|parts| parts.0 == short);
    let narrow = |host: &Host| {
        let alike = |it: &&Host| is_short_for(&it.name, &host.name) || is_short_for(&host.name, &it.name);
        let found = exact.get(host.name.as_str()).copied().or_else(|| allocated.iter().find(alike));
        let found = found.ok_or_else(|| {
            let names: Vec<_> = allocated.iter().take(8).map(|host| host.name.as_str()).collect();
            let more = if allocated.len() > names.len() { ", ..." } else { "" };
            Error(format!("host {} is not in the job's allocation ({}{more})", host.name, names.join(", ")))
        })?;
        Ok(Host { name: found.name.clone(), slots: host.slots.or(found.slots), ..*host })
    };
    asked.iter().map(narrow).collect()
}

pub(crate) type LineReader = fn(&mut Tally, &str) -> Result<()>;

pub(crate) fn read_lines(path: &Path, add_line: LineReader) -> Result<Vec<Host>> {
    parse_lines(&path.display().to_string(), &read_text(path)?, add_line)
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    text::read(path).map_err(|why| Error(format!("cannot read the hostfile {}: {why}", path.display())))
}

fn parse_lines(name: &str, content: &str, add_line: LineReader) -> Result<Vec<Host>> {
    let mut tally = Tally::default();
    tally.add_lines(name, content, add_line)?;
    tally.finish().map_err(|error| error.within(name))
}

/// Hosts in the order of their first mention, with repeats added up.
#[derive(Default)]
pub(crate) struct Tally {
    pub hosts: Vec<Host>,
    positions: HashMap<String, usize>,
    /// For each mention, its host's position and the slots that it gave.
    pub mentions: Vec<(u32, Option<u32>)>,
    pub syntax: Syntax,
}

/// The forms that the lines of a hostfile had, which tell what it was written for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Syntax {
    /// Open MPI's `slots=4` or `max_slots=4`.
    pub slots_keyword: bool,
    /// Hydra's `a:4`.
    pub colon: bool,
    /// Hydra's `binding=`, which Tutti does not apply.
    pub binding: bool,
}

impl Tally {
    /// Adds a list such as `a:2,b`, in which a host without a count has `bare` slots.
    pub fn add_list(&mut self, list: &str, bare: Option<u32>) -> Result<()> {
        let read = ranges::split_list(list).try_for_each(|item| {
            let (pattern, slots) = split_slots(item)?;
            self.add_pattern(pattern, if pattern == item { bare } else { slots }, None)
        });
        read.map_err(|error| error.within(format_args!("the host list {list:?}")))
    }

    /// Adds the `content` of the file `name`.
    pub fn add_lines(&mut self, name: &str, content: &str, add_line: LineReader) -> Result<()> {
        text::lines(content).try_for_each(|(number, line)| {
            let line = line.split_once('#').map_or(line, |(before, _)| before);
            add_line(self, line).map_err(|error| error.within(format_args!("{name}:{number}")))
        })
    }

    pub fn add(&mut self, name: &str, slots: Option<u32>) -> Result<()> {
        self.add_limited(name, slots, None)
    }

    fn add_limited(&mut self, name: &str, slots: Option<u32>, max_slots: Option<u32>) -> Result<()> {
        check_name(name)?;
        let position = *self.positions.entry(name.to_ascii_lowercase()).or_insert(self.hosts.len());
        self.mentions.push((position as u32, slots));
        if let Some(host) = self.hosts.get_mut(position) {
            host.slots = Some((host.slots.unwrap_or(1) + slots.unwrap_or(1)).min(MAX_RANKS));
            host.max_slots = host.max_slots.zip(max_slots).map(|(old, new)| old.saturating_add(new));
        } else {
            self.hosts.push(Host { name: name.to_owned(), slots, max_slots });
        }
        if self.hosts.len() > MAX_HOSTS || self.mentions.len() > MAX_RANKS as usize {
            return Err(ranges::too_many());
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<Host>> {
        self.hosts.retain(|host| host.slots != Some(0));
        if self.hosts.is_empty() {
            return Err(Error("it names no host that has a slot".to_owned()));
        }
        Ok(self.hosts)
    }

    fn add_pattern(&mut self, pattern: &str, slots: Option<u32>, max_slots: Option<u32>) -> Result<()> {
        let bracketed = pattern.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        if let Some(address) = bracketed.filter(|inside| is_ipv6(inside)) {
            return self.add_limited(address, slots, max_slots);
        }
        let names = ranges::expand_pattern(pattern, MAX_HOSTS)?;
        names.iter().try_for_each(|name| self.add_limited(name, slots, max_slots))
    }

    /// Reads `a`, `a:4` or `a slots=4`, with further options after them.
    pub fn add_line(&mut self, line: &str) -> Result<()> {
        let tight = ['=', ':'].into_iter().fold(line.to_owned(), |line, sign| {
            // An IPv6 address may end in a colon, and the space after that is a real one.
            let is_address = sign == ':' && line.contains("::");
            let parts: Vec<_> = line.split(sign).map(str::trim).collect();
            if is_address { line } else { parts.join(&sign.to_string()) }
        });
        let mut words = tight.split_whitespace();
        let (pattern, mut slots) = split_slots(words.next().unwrap_or_default())?;
        let (mut most, mut user) = (None, None);
        self.syntax.colon |= slots.is_some();
        for word in words {
            let (key, value) = word.split_once('=').unwrap_or(("", word));
            let value = value.trim_matches(['"', '\'']);
            let key = key.to_ascii_lowercase();
            self.syntax.slots_keyword |= key.ends_with("slots");
            match key.as_str() {
                "slots" | "cpu" | "count" if slots.is_none() => slots = Some(parse_count(value, 0)?),
                "slots" | "cpu" | "count" => return Err(Error("the slots are given twice".to_owned())),
                "max_slots" | "max-slots" => most = Some(parse_count(value, 0)?),
                "user" | "username" => user = Some(value),
                // Hydra's name for the host's interface, which Tutti works out for itself.
                "ifhn" => {}
                "binding" => self.syntax.binding = true,
                _ => {
                    return Err(Error(format!(
                        "expected `host`, `host:N` or `host slots=N`, but found {word:?}"
                    )));
                }
            }
        }
        if let Some((slots, most)) = slots.zip(most).filter(|(slots, most)| slots > most) {
            return Err(Error(format!("slots={slots} is more than max_slots={most}")));
        }
        match user {
            Some(user) => self.add_pattern(&format!("{user}@{pattern}"), slots.or(most), most),
            None => self.add_pattern(pattern, slots.or(most), most),
        }
    }
}

/// Divides `a:4` or `[::1]:4`. A bare IPv6 address keeps all of its colons.
fn split_slots(item: &str) -> Result<(&str, Option<u32>)> {
    match item.rsplit_once(':') {
        Some((name, slots)) if !is_ipv6(item) && !item.ends_with(']') => {
            Ok((name, if slots == "*" { None } else { Some(parse_count(slots, 0)?) }))
        }
        _ => Ok((item, None)),
    }
}

fn is_ipv6(name: &str) -> bool {
    let address = name.rsplit('@').next().unwrap_or(name);
    address.split_once('%').map_or(address, |(address, _zone)| address).parse::<Ipv6Addr>().is_ok()
}

/// Names go on the command line of ssh, so one must never look like an option or mean anything to a shell.
pub(crate) fn check_name(name: &str) -> Result<()> {
    let is_address = is_ipv6(name);
    let is_plain =
        |c: char| c.is_ascii_alphanumeric() || "._-".contains(c) || (is_address && ":%".contains(c));
    let is_word = |word: &str| !word.is_empty() && !word.starts_with('-') && word.chars().all(is_plain);
    if name.len() <= ranges::MAX_NAME && name.splitn(2, '@').all(is_word) {
        return Ok(());
    }
    Err(Error(format!("{name:?} is not a host's name or address")))
}

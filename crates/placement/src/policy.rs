//! The user's wishes for placement, as `--map-by`, `--rank-by`, `--bind-to` and their kin express them.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::pinning::{Pinning, cpu_list};
use crate::ranges::format_numbers;
use crate::{Error, Level, Result, parse_count};

/// The first name of each level is the one that messages use.
const LEVELS: &[(&str, Level)] = &[
    ("node", Level::Machine),
    ("board", Level::Machine),
    ("machine", Level::Machine),
    ("socket", Level::Socket),
    ("package", Level::Socket),
    ("numa", Level::Numa),
    ("l3cache", Level::Cache(3)),
    ("l2cache", Level::Cache(2)),
    ("l1cache", Level::Cache(1)),
    ("l3", Level::Cache(3)),
    ("l2", Level::Cache(2)),
    ("l1", Level::Cache(1)),
    ("l3dcache", Level::Cache(3)),
    ("l3ucache", Level::Cache(3)),
    ("l2dcache", Level::Cache(2)),
    ("l2ucache", Level::Cache(2)),
    ("l1dcache", Level::Cache(1)),
    ("l1icache", Level::Cache(1)),
    ("l1ucache", Level::Cache(1)),
    ("core", Level::Core),
    ("hwthread", Level::HardwareThread),
    ("thread", Level::HardwareThread),
];
const PARTS: &str = "hwthread, core, l1cache, l2cache, l3cache, numa, socket";

/// The modifiers that take no value.
const MODIFIERS: &str = "span hwtcpus nooversubscribe nolocal ordered oversubscribe overload-allowed \
    no-overload if-supported corecpus inherit noinherit";

/// Open MPI lets a word be cut short. With fewer letters than this, it could be another of the option's words.
const SHORTEST_ABBREVIATION: usize = 3;

/// How to place ranks. The default fills each host's slots in turn, and gives each rank an even share of its
/// host's cores. That leaves room for a rank's threads, and two jobs on one machine do not crowd its first cores.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// The parts that take ranks in turn. `None` is `slot`.
    pub(crate) map_by: Option<Level>,
    /// So many ranks go on each part of `map_by`.
    pub(crate) per_part: Option<u32>,
    /// So many ranks go on each host, whatever its slots.
    pub(crate) per_node: Option<u32>,
    pub(crate) cpus_per_rank: Option<u32>,
    /// Spread the ranks over all hosts, rather than fill the first.
    pub(crate) span: bool,
    /// Count hardware threads, rather than cores, as CPUs.
    pub(crate) count_threads: bool,
    pub(crate) refuse_oversubscription: bool,
    /// It is allowed by default, but this overrules a weaker policy that refuses it.
    pub(crate) allow_oversubscription: bool,
    pub(crate) rank_by: Option<RankBy>,
    /// Number the ranks on all hosts' parts in turn, rather than host by host.
    pub(crate) rank_span: bool,
    pub(crate) bind_to: Option<BindTo>,
    /// Whether the user chose a mapping, if only the default one.
    pub(crate) is_mapped: bool,
    pub(crate) mapper: Mapper,
    /// The hostfile or rankfile of `mapper`.
    pub(crate) file: Option<PathBuf>,
    /// Whether the launcher's host takes no ranks.
    pub(crate) no_local: bool,
    /// What a host without a count has a slot for.
    pub(crate) default_slots: Option<DefaultSlots>,
    /// Hydra's `-map-by core:2`: each rank starts this many parts after the one before.
    pub(crate) stride: Option<u32>,
    /// The only cores that the job may use, by their logical numbers and in the user's order. Empty means all.
    pub(crate) cpu_set: Vec<u32>,
    /// CPUs that the job may not use, by the kernel's numbers.
    pub(crate) excluded: Vec<u32>,
    /// Takes the place of `bind_to`.
    pub(crate) pinning: Option<Pinning>,
}

/// What gives each rank its host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mapper {
    /// The hosts' slots.
    #[default]
    Slots,
    /// A hostfile with one line for each rank.
    Sequential,
    /// A rankfile.
    Rankfile,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DefaultSlots {
    Count(u32),
    Each(Level),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RankBy {
    /// Host after host, in the order of mapping.
    Slot,
    /// Neighbours have neighbouring ranks.
    Fill,
    /// One to each of these parts in turn.
    Turns(Level),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BindTo {
    Nothing,
    Part(Level),
}

impl Policy {
    /// Takes the argument of `--map-by`, such as `socket:PE=4`, `ppr:2:numa` or `rankfile:file=ranks`.
    pub fn set_map_by(&mut self, text: &str) -> Result<()> {
        read_option("--map-by", text, |_| {
            // A path keeps its case, and a list of CPUs its commas.
            let mut plain = Vec::new();
            for word in text.trim().split(':') {
                match word.split_once('=').map(|(key, value)| (key.to_ascii_lowercase(), value)) {
                    Some((key, path)) if key == "file" => self.file = Some(path.into()),
                    Some((key, cpus)) if key == "pe-list" => {
                        self.cpu_set = cpu_list(cpus)?;
                        plain.extend(plain.is_empty().then(|| "slot".to_owned()));
                    }
                    _ => plain.push(word.to_ascii_lowercase()),
                }
            }
            self.map_by_words(&mut plain.join(":").split([':', ',']))
        })
    }

    fn map_by_words(&mut self, words: &mut Words) -> Result<()> {
        let first = words.next().unwrap_or_default();
        if !first.is_empty() {
            (self.is_mapped, self.mapper) = (true, Mapper::Slots);
        }
        match first {
            "" => {}
            "slot" => (self.map_by, self.per_part) = (None, None),
            "seq" | "sequential" => self.mapper = Mapper::Sequential,
            "rankfile" => self.mapper = Mapper::Rankfile,
            "ppr" => {
                let count = parse_count(words.next().unwrap_or_default(), 1)?;
                match parse_level(words.next().unwrap_or_default(), "node")? {
                    Level::Machine => self.per_node = Some(count),
                    level => (self.map_by, self.per_part) = (Some(level), Some(count)),
                }
            }
            word => {
                let level = parse_level(word, "node, slot, seq, rankfile, ppr:N:PART, pe-list=CPUS")?;
                (self.map_by, self.per_part) = (Some(level), None);
            }
        }
        words.try_for_each(|word| match word.starts_with(|c: char| c.is_ascii_digit()) {
            true if self.map_by.is_some() => parse_count(word, 1).map(|parts| self.stride = Some(parts)),
            _ => self.add_modifier(word),
        })
    }

    /// Takes the argument of `--rank-by`.
    pub fn set_rank_by(&mut self, text: &str) -> Result<()> {
        read_option("--rank-by", text, |words| {
            let first = words.next().unwrap_or_default();
            self.rank_span = first == "span";
            self.rank_by = Some(match first {
                "slot" | "span" => RankBy::Slot,
                "fill" => RankBy::Fill,
                word => RankBy::Turns(parse_level(word, "node, slot, fill, span")?),
            });
            for word in words {
                match word {
                    "fill" => self.rank_by = Some(RankBy::Fill),
                    "span" => self.rank_span = true,
                    _ => return Err(Error(format!("expected the modifier `fill` or `span`, not {word:?}"))),
                }
            }
            Ok(())
        })
    }

    /// Takes the argument of `--bind-to`. As in Hydra, `core:N` gives each rank `N` cores, and `user:0+1,2` gives
    /// a host's first rank the CPUs 0 and 1 and its second the CPU 2.
    pub fn set_bind_to(&mut self, text: &str) -> Result<()> {
        read_option("--bind-to", text, |words| {
            let bind_to = match words.next().unwrap_or_default() {
                "none" => BindTo::Nothing,
                "user" => return self.pin(Pinning::from_lists(words, false)?),
                "rr" => return self.pin(Pinning::RoundRobin),
                // The CPU set does the binding, and `ordered` hands its cores out in ascending order.
                "cpu-list" | "cpulist" if words.any(|word| word == "ordered") => BindTo::Part(self.unit()),
                "cpu-list" | "cpulist" => BindTo::Nothing,
                word => BindTo::Part(parse_level(word, "none, rr, user:CPUS, cpu-list")?),
            };
            self.bind_to = Some(bind_to);
            self.pinning.take_if(|pinning| *pinning != Pinning::Ordered);
            words.try_for_each(|word| match (word.parse(), bind_to) {
                (Ok(1), BindTo::Part(level)) if level != Level::Core && level != Level::HardwareThread => {
                    Ok(())
                }
                (Ok(count), BindTo::Part(Level::Core | Level::HardwareThread)) => {
                    self.set_cpus_per_rank(count)
                }
                _ => self.add_modifier(word),
            })
        })
    }

    /// Deals each host's ranks to its sockets in turn. If they are `bunched`, a socket's ranks are then consecutive.
    pub fn deal_to_sockets(&mut self, bunched: bool) {
        (self.map_by, self.rank_by) = (Some(Level::Socket), bunched.then_some(RankBy::Fill));
    }

    /// Places the ranks as the rankfile at `path` says.
    pub fn set_rankfile(&mut self, path: &Path) {
        (self.is_mapped, self.mapper, self.file) = (true, Mapper::Rankfile, Some(path.into()));
    }

    /// Says how many slots a host without a count has: a number, or `cores`, `sockets`, `numas` or `hwthreads`.
    pub fn set_default_slots(&mut self, text: &str) -> Result<()> {
        let word = text.trim().to_ascii_lowercase();
        self.default_slots = Some(match word.as_str() {
            "none" => DefaultSlots::Count(1),
            _ if word.starts_with(|c: char| c.is_ascii_digit()) => {
                DefaultSlots::Count(parse_count(&word, 1)?)
            }
            _ => DefaultSlots::Each(parse_level(word.trim_end_matches('s'), "a number")?),
        });
        Ok(())
    }

    /// What gives each rank its host, and the file that was named for it.
    pub fn mapper(&self) -> (Mapper, Option<&Path>) {
        (self.mapper, self.file.as_deref())
    }

    /// Whether the launcher's host takes no ranks.
    pub fn is_no_local(&self) -> bool {
        self.no_local
    }

    /// Takes from a `weaker` policy its mapping, its ranking and its binding, each only if this one has none.
    pub fn or(self, weaker: Self) -> Self {
        let has_binding = self.bind_to.is_some() || self.pinning.is_some() || self.cpus_per_rank.is_some();
        let choose = |is_given| if is_given { &self } else { &weaker };
        let (ranking, binding) = (choose(self.rank_by.is_some()), choose(has_binding));
        Self {
            rank_by: ranking.rank_by,
            rank_span: ranking.rank_span,
            bind_to: binding.bind_to,
            pinning: binding.pinning.clone(),
            cpus_per_rank: self.cpus_per_rank.or(weaker.cpus_per_rank),
            cpu_set: choose(!self.cpu_set.is_empty()).cpu_set.clone(),
            excluded: choose(!self.excluded.is_empty()).excluded.clone(),
            default_slots: self.default_slots.or(weaker.default_slots),
            span: self.span || choose(self.is_mapped).span,
            count_threads: self.count_threads || weaker.count_threads,
            refuse_oversubscription: self.refuse_oversubscription
                || (weaker.refuse_oversubscription && !self.allow_oversubscription),
            no_local: self.no_local || weaker.no_local,
            // `-ppn` says nothing of the parts within a host.
            map_by: match (self.per_node, self.map_by) {
                (Some(_), None) if weaker.per_part.is_none() => {
                    weaker.map_by.filter(|&it| it != Level::Machine)
                }
                _ => choose(self.is_mapped).map_by,
            },
            ..choose(self.is_mapped).clone()
        }
    }

    /// Takes the argument of `-ppn` or `-N`.
    pub fn set_per_node(&mut self, ranks: u32) -> Result<()> {
        self.per_node = Some(parse_count(&ranks.to_string(), 1).map_err(|it| it.within("ranks per node"))?);
        self.is_mapped = true;
        Ok(())
    }

    /// Gives each rank this many cores, as `PE=n` does.
    pub fn set_cpus_per_rank(&mut self, cpus: u32) -> Result<()> {
        self.cpus_per_rank =
            Some(parse_count(&cpus.to_string(), 1).map_err(|it| it.within("CPUs per rank"))?);
        Ok(())
    }

    /// What counts as one CPU: for slots, for `PE=n`, and for a rank's own place.
    pub(crate) fn unit(&self) -> Level {
        let thread = Level::HardwareThread;
        let is_named = self.map_by == Some(thread) || self.bind_to == Some(BindTo::Part(thread));
        if self.count_threads || is_named { thread } else { Level::Core }
    }

    fn add_modifier(&mut self, word: &str) -> Result<()> {
        if let Some(count) = word.strip_prefix("pe=") {
            return parse_count(count, 1).map(|count| self.cpus_per_rank = Some(count));
        }
        match MODIFIERS.split(' ').find(|known| abbreviates(word, known)) {
            Some("span") => self.span = true,
            Some("hwtcpus") => self.count_threads = true,
            Some("nooversubscribe") => self.refuse_oversubscription = true,
            Some("oversubscribe") => self.allow_oversubscription = true,
            Some("nolocal") => self.no_local = true,
            Some("ordered") => self.pinning = Some(Pinning::Ordered),
            // The rest ask for what Tutti does anyway.
            Some(_) => {}
            None => {
                let known =
                    "PE=n, span, hwtcpus, nolocal, oversubscribe, nooversubscribe or overload-allowed";
                return Err(Error(format!("expected a modifier such as {known}, not {word:?}")));
            }
        }
        Ok(())
    }
}

type Words<'a> = std::str::Split<'a, [char; 2]>;

fn abbreviates(word: &str, full: &str) -> bool {
    word == full || (word.len() >= SHORTEST_ABBREVIATION && full.starts_with(word))
}

/// Hands the lower-case words of an option's argument to `read`, and blames the option for any error.
fn read_option(option: &str, text: &str, read: impl FnOnce(&mut Words) -> Result<()>) -> Result<()> {
    let words = text.trim().to_ascii_lowercase();
    read(&mut words.split([':', ','])).map_err(|error| error.within(format_args!("{option} {text}")))
}

fn parse_level(word: &str, others: &str) -> Result<Level> {
    let level = LEVELS.iter().find(|(name, _)| abbreviates(word, name)).map(|&(_, level)| level);
    level.ok_or_else(|| Error(format!("expected one of {PARTS}, {others}; not {word:?}")))
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(LEVELS.iter().find(|(_, level)| level == self).map_or("cache", |(name, _)| name))
    }
}

/// The form in which the daemons get their part of a policy: options as `name=argument`, with spaces between.
impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.map_by, self.per_part) {
            (None, _) => write!(f, "map-by=slot"),
            (Some(level), None) => write!(f, "map-by={level}"),
            (Some(level), Some(count)) => write!(f, "map-by=ppr:{count}:{level}"),
        }?;
        self.stride.filter(|_| self.map_by.is_some()).map_or(Ok(()), |parts| write!(f, ":{parts}"))?;
        self.cpus_per_rank.map_or(Ok(()), |count| write!(f, ":pe={count}"))?;
        let modifiers = [
            (self.span, "span"),
            (self.count_threads, "hwtcpus"),
            (self.refuse_oversubscription, "nooversubscribe"),
        ];
        modifiers.iter().filter(|(is_set, _)| *is_set).try_for_each(|(_, word)| write!(f, ":{word}"))?;
        self.per_node.map_or(Ok(()), |count| write!(f, " map-by=ppr:{count}:node"))?;
        self.rank_by.map_or(Ok(()), |rank_by| match rank_by {
            RankBy::Slot => write!(f, " rank-by=slot"),
            RankBy::Fill => write!(f, " rank-by=fill"),
            RankBy::Turns(level) => write!(f, " rank-by={level}"),
        })?;
        self.bind_to.map_or(Ok(()), |bind_to| match bind_to {
            BindTo::Nothing => write!(f, " bind-to=none"),
            BindTo::Part(level) => write!(f, " bind-to={level}"),
        })?;
        let mut lists = [("cpu-set", &self.cpu_set), ("exclude", &self.excluded)].into_iter();
        lists.try_for_each(|(name, cpus)| match cpus.is_empty() {
            true => Ok(()),
            false => write!(f, " {name}={}", format_numbers(cpus)),
        })?;
        self.pinning.as_ref().map_or(Ok(()), |pinning| write!(f, " pin={pinning}"))
    }
}

impl FromStr for Policy {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut policy = Self::default();
        for option in text.split_whitespace() {
            match option.split_once('=') {
                Some(("map-by", argument)) => policy.set_map_by(argument),
                Some(("rank-by", argument)) => policy.set_rank_by(argument),
                Some(("bind-to", argument)) => policy.set_bind_to(argument),
                Some(("cpu-set", argument)) => policy.set_cpu_set(argument),
                Some(("exclude", argument)) => policy.exclude_cpus(argument),
                Some(("pin", argument)) => argument.parse().map(|pinning| policy.pinning = Some(pinning)),
                _ => Err(Error(format!("{option:?} is not part of a placement policy"))),
            }?;
        }
        Ok(policy)
    }
}

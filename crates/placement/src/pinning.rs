//! Binding to CPUs that the user names: CPU sets, lists for each rank, and the slots of a rankfile.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use crate::ranges::{format_numbers, parse_cpus};
use crate::rankfile::Slots;
use crate::{Error, Level, Policy, Rankfile, Result, Topology, parse_count};

/// A way to bind that does not go by the parts of the machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Pinning {
    /// The kernel's numbers of the CPUs for each rank of a host. Further ranks start again from the first list if it
    /// `repeats`, as in Intel MPI, and otherwise are not bound, as in Hydra.
    Lists { lists: Vec<Vec<u32>>, repeats: bool },
    /// One CPU to each rank, in the kernel's order.
    RoundRobin,
    /// One core of the CPU set to each rank, in the order given.
    Ordered,
    /// This many neighbouring CPUs to each rank, or all if the host has fewer.
    Domains(u32),
    /// A rankfile's slots, for each rank of the job. If `is_physical`, they hold the kernel's numbers.
    Rankfile { slots: Vec<Slots>, is_physical: bool },
}

impl Pinning {
    /// Reads one list for each rank, such as `0+2` or `0-3`.
    pub(crate) fn from_lists<'a>(lists: impl Iterator<Item = &'a str>, repeats: bool) -> Result<Self> {
        let lists = lists.map(|list| cpu_list(&list.replace('+', ","))).collect::<Result<Vec<_>>>()?;
        if lists.is_empty() {
            return Err(Error("expected the CPUs of each rank, as in user:0+1,2+3".to_owned()));
        }
        Ok(Self::Lists { lists, repeats })
    }
}

pub(crate) fn cpu_list(list: &str) -> Result<Vec<u32>> {
    parse_cpus(list).ok_or_else(|| Error(format!("expected a list of CPUs such as 0-3,8, not {list:?}")))
}

impl Policy {
    /// Keeps the job on these cores, as `--cpu-set` does. They are counted from 0, among those that it may use.
    pub fn set_cpu_set(&mut self, list: &str) -> Result<()> {
        cpu_list(list).map(|cores| self.cpu_set = cores)
    }

    /// Keeps the job off these CPUs, which have the kernel's numbers.
    pub fn exclude_cpus(&mut self, list: &str) -> Result<()> {
        cpu_list(list).map(|cpus| self.excluded = cpus)
    }

    /// Binds each rank of a host to the next CPU of a list such as `0,2-4`, which has the kernel's numbers.
    pub fn pin_to_each(&mut self, list: &str) -> Result<()> {
        let lists = cpu_list(list)?.into_iter().map(|cpu| vec![cpu]).collect();
        self.pin(Pinning::Lists { lists, repeats: true })
    }

    /// Binds each rank of a host to the next of `lists`, each such as `0,2-4`.
    pub fn pin_to_lists<'a>(&mut self, lists: impl Iterator<Item = &'a str>) -> Result<()> {
        self.pin(Pinning::from_lists(lists, true)?)
    }

    /// Binds each rank to so many neighbouring hardware threads.
    pub fn pin_to_domains(&mut self, width: &str) -> Result<()> {
        self.pin(Pinning::Domains(parse_count(width, 1)?))
    }

    /// Binds each rank to its slots in `rankfile`.
    pub fn pin_to_rankfile(&mut self, rankfile: &Rankfile, is_physical: bool) {
        self.pinning = Some(Pinning::Rankfile { slots: rankfile.slots.clone(), is_physical });
    }

    pub(crate) fn pin(&mut self, pinning: Pinning) -> Result<()> {
        (self.bind_to, self.pinning) = (None, Some(pinning));
        Ok(())
    }

    /// What the CPU set and the excluded CPUs leave of `topology`.
    pub(crate) fn usable<'a>(&self, topology: &'a Topology) -> Result<Cow<'a, Topology>> {
        // A copy would read sysfs again.
        if self.cpu_set.is_empty() && self.excluded.is_empty() {
            return Ok(Cow::Borrowed(topology));
        }
        let chosen = self.cpu_set_units(topology)?.concat();
        let keep = |cpu: &u32| (chosen.is_empty() || chosen.contains(cpu)) && !self.excluded.contains(cpu);
        topology.narrowed(keep).map(Cow::Owned).ok_or_else(|| {
            Error(format!("no CPU is left without the excluded ones, {}", format_numbers(&self.excluded)))
        })
    }

    fn cpu_set_units(&self, topology: &Topology) -> Result<Vec<Vec<u32>>> {
        let units = topology.parts(self.unit());
        let unit = |&index| pick(&units, index, self.unit()).map_err(|error| error.within("the CPU set"));
        self.cpu_set.iter().map(unit).collect()
    }

    pub(crate) fn pin_ranks(
        &self,
        pinning: &Pinning,
        topology: &Topology,
        usable: &Topology,
        ranks: &[u32],
    ) -> Result<Vec<Option<Vec<u32>>>> {
        let (lists, repeats) = match pinning {
            Pinning::Lists { lists, repeats } => (lists.clone(), *repeats),
            Pinning::Ordered if !self.cpu_set.is_empty() => (self.cpu_set_units(topology)?, true),
            Pinning::Ordered => (usable.parts(self.unit()), true),
            Pinning::RoundRobin | Pinning::Domains(_) => {
                (usable.cpus().iter().map(|&cpu| vec![cpu]).collect(), true)
            }
            Pinning::Rankfile { slots, is_physical } => {
                let place = |&rank: &u32| {
                    let Some(slots) = slots.get(rank as usize) else { return Ok(None) };
                    let cpus = slots.cpus(topology, self.unit(), *is_physical);
                    cpus.map_err(|error| {
                        error.within(format_args!("rank {rank} has slot={slots} in the rankfile"))
                    })
                };
                return ranks.iter().map(place).collect();
            }
        };
        let place = |local: usize| {
            let list = lists.get(if repeats { local % lists.len() } else { local })?;
            Some(usable.narrowed(|cpu| list.contains(cpu))?.cpus().to_vec())
        };
        Ok((0..ranks.len()).map(place).collect())
    }

    /// Says which CPUs are listed for a host's `ranks` but cannot be used there. [`Policy::bind`] leaves them out.
    pub fn unusable_cpus(&self, topology: &Topology, ranks: usize) -> Option<String> {
        let Some(Pinning::Lists { lists, .. }) = &self.pinning else { return None };
        let usable = self.usable(topology).ok()?;
        let listed = lists.iter().take(ranks).flatten().copied();
        let missing: std::collections::BTreeSet<_> =
            listed.filter(|cpu| !usable.cpus().contains(cpu)).collect();
        (!missing.is_empty()).then(|| {
            format!(
                "no rank is bound to the listed CPUs {}, since only {} may be used",
                format_numbers(&Vec::from_iter(missing)),
                format_numbers(usable.cpus())
            )
        })
    }
}

/// The one of `parts` that has the logical number `index`.
pub(crate) fn pick(parts: &[Vec<u32>], index: u32, level: Level) -> Result<Vec<u32>> {
    parts.get(index as usize).cloned().ok_or_else(|| {
        Error(format!("there is no {level} {index}, since the last that may be used is {}", parts.len() - 1))
    })
}

/// The form in which it travels to the daemons, without spaces.
impl fmt::Display for Pinning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, items): (_, Vec<_>) = match self {
            Self::Lists { lists, repeats } => (
                if *repeats { "repeated" } else { "once" },
                lists.iter().map(|it| format_numbers(it)).collect(),
            ),
            Self::RoundRobin => ("rr", Vec::new()),
            Self::Ordered => ("ordered", Vec::new()),
            Self::Domains(width) => ("domains", vec![width.to_string()]),
            Self::Rankfile { slots, is_physical } => (
                if *is_physical { "physical" } else { "logical" },
                slots.iter().map(Slots::to_string).collect(),
            ),
        };
        write!(f, "{kind}/{}", items.join("/"))
    }
}

impl FromStr for Pinning {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut items = text.split('/');
        match items.next().unwrap_or_default() {
            kind @ ("repeated" | "once") => Self::from_lists(items, kind == "repeated"),
            "rr" => Ok(Self::RoundRobin),
            "ordered" => Ok(Self::Ordered),
            "domains" => parse_count(items.next().unwrap_or_default(), 1).map(Self::Domains),
            kind @ ("physical" | "logical") => {
                let slots = items.map(str::parse).collect::<Result<_>>()?;
                Ok(Self::Rankfile { slots, is_physical: kind == "physical" })
            }
            _ => Err(Error(format!("{text:?} is not a way to pin ranks"))),
        }
    }
}

//! The second step of placement: CPUs for each rank of one host.

use crate::pinning::Pinning;
use crate::policy::{BindTo, RankBy};
use crate::ranges::format_numbers;
use crate::{Error, Level, Policy, Result, Topology};

/// CPUs, in the order of [`Topology::parts`].
type Cpus = Vec<u32>;

impl Policy {
    /// The CPUs of each of a host's `ranks`, which are given by their numbers in the job, ascending. `None` leaves
    /// a rank free to use all.
    ///
    /// Where ranks outnumber CPUs, they are bound only if the user asked for that, and then share CPUs evenly.
    pub fn bind(&self, topology: &Topology, ranks: &[u32]) -> Result<Vec<Option<Vec<u32>>>> {
        let usable = self.usable(topology)?;
        let is_divided = matches!(self.bind_to, Some(BindTo::Part(_))) || self.cpus_per_rank.is_some();
        let mut places = match &self.pinning {
            Some(Pinning::Domains(width)) => {
                let cpus_per_rank = Some((*width).min(usable.cpus().len() as u32));
                let bind_to = Some(BindTo::Part(Level::HardwareThread));
                Self { cpus_per_rank, bind_to, ..self.clone() }.divide(&usable, ranks.len())?
            }
            Some(pinning) => self.pin_ranks(pinning, topology, &usable, ranks)?,
            None if !self.cpu_set.is_empty() && !is_divided => vec![None; ranks.len()],
            None => self.divide(&usable, ranks.len())?,
        };
        if usable.cpus() != topology.cpus() {
            places.iter_mut().for_each(|place| _ = place.get_or_insert_with(|| usable.cpus().into()));
        }
        places.iter_mut().flatten().for_each(|place| place.sort_unstable());
        Ok(places)
    }

    /// Whether the user has said that ranks are to stay unbound.
    pub fn binds_to_nothing(&self) -> bool {
        self.bind_to == Some(BindTo::Nothing)
    }

    /// Divides the parts of `topology` among `ranks`.
    fn divide(&self, topology: &Topology, ranks: usize) -> Result<Vec<Option<Cpus>>> {
        let width = self.cpus_per_rank.unwrap_or(1) as usize;
        let is_crowded = ranks * width > topology.cpus().len();
        let needs_no_binding =
            is_crowded || (ranks == 1 && self.cpus_per_rank.is_none() && self.map_by.is_none());
        if ranks == 0 || self.bind_to.map_or(needs_no_binding, |bind_to| bind_to == BindTo::Nothing) {
            return Ok(vec![None; ranks]);
        }
        let mut units = topology.parts(self.unit());
        if self.bind_to.is_none() && ranks * width > units.len() {
            units = topology.parts(Level::HardwareThread);
        }
        if width > units.len() {
            let (count, unit) = (units.len(), self.unit());
            return Err(Error(format!(
                "cannot bind a rank to {width} {unit}s: only {count} may be used here"
            )));
        }

        let mut places = match self.stride.zip(self.map_by) {
            Some((stride, level)) => {
                let parts = topology.parts(level);
                let place = |rank: usize| {
                    let first = parts[rank * stride as usize % parts.len()][0];
                    let from = units.iter().position(|unit| unit.contains(&first)).unwrap_or(0);
                    units.iter().cycle().skip(from).take(width).flatten().copied().collect()
                };
                (0..ranks).map(place).collect()
            }
            None => self.map(topology, &units, ranks),
        };
        self.order(topology, &mut places);
        if let Some(BindTo::Part(level)) = self.bind_to {
            let parts = topology.parts(level);
            for place in &mut places {
                let touched = parts.iter().filter(|part| part.iter().any(|cpu| place.contains(cpu)));
                *place = touched.flatten().copied().collect();
            }
        }
        Ok(places.into_iter().map(Some).collect())
    }

    /// Deals the ranks out to the parts that the policy maps by, and the `units` of each part to its ranks.
    fn map(&self, topology: &Topology, units: &[Cpus], ranks: usize) -> Vec<Cpus> {
        let width = self.cpus_per_rank.unwrap_or(1) as usize;
        let level = match self.map_by {
            // A core is too small a part for a rank of several.
            Some(Level::Core | Level::HardwareThread) if width > 1 => Level::Machine,
            Some(level) => level,
            None => match self.bind_to {
                Some(BindTo::Part(level @ (Level::Socket | Level::Numa | Level::Cache(_)))) => level,
                _ => Level::Machine,
            },
        };
        let parts = topology.parts(level);
        let inside = |part: &Cpus| units.iter().filter(|unit| part.contains(&unit[0])).cloned().collect();
        let mut parts: Vec<Vec<Cpus>> = parts.iter().map(inside).collect();
        parts.retain(|part| part.len() >= width);
        if parts.is_empty() {
            parts.push(units.to_vec());
        }

        let room: Vec<usize> = parts.iter().map(|part| part.len() / width).collect();
        let mut loads = vec![0; parts.len()];
        let mut dealt = Vec::with_capacity(ranks);
        for rank in 0..ranks {
            let part = match self.per_part {
                Some(count) => rank / count as usize % parts.len(),
                // In turn, but a full part waits until all are full.
                None => (0..parts.len())
                    .min_by_key(|&it| (loads[it] / room[it], loads[it] % room[it]))
                    .unwrap_or(0),
            };
            dealt.push((part, loads[part]));
            loads[part] += 1;
        }
        if self.map_by.is_none() {
            dealt.sort_unstable();
        }

        let shares_evenly = self.bind_to.is_none() && self.cpus_per_rank.is_none();
        let place = |(part, position): (usize, usize)| {
            let (units, load) = (&parts[part], loads[part]);
            if shares_evenly && load <= units.len() {
                return units[position * units.len() / load..(position + 1) * units.len() / load].concat();
            }
            units[position % room[part] * width..][..width].concat()
        };
        dealt.into_iter().map(place).collect()
    }

    /// Puts `places`, which are in the order of mapping, in the order of their ranks.
    fn order(&self, topology: &Topology, places: &mut [Cpus]) {
        let (level, in_turns) = match self.rank_by {
            None | Some(RankBy::Slot | RankBy::Turns(Level::Machine)) => return,
            Some(RankBy::Fill) => (Level::HardwareThread, false),
            Some(RankBy::Turns(level)) => (level, true),
        };
        let parts = topology.parts(level);
        let mut loads = vec![0; parts.len()];
        let key = |place: &mut Cpus| {
            let part = parts.iter().position(|part| part.contains(&place[0])).unwrap_or(0);
            loads[part] += usize::from(in_turns);
            ((loads[part], part), std::mem::take(place))
        };
        let mut keyed: Vec<_> = places.iter_mut().map(key).collect();
        keyed.sort_by_key(|(key, _)| *key);
        places.iter_mut().zip(keyed).for_each(|(place, (_, cpus))| *place = cpus);
    }
}

/// The line that `--report-bindings` prints for a rank. Its picture has brackets round each socket, slashes
/// between cores, and a `B` for each hardware thread that the rank may use.
pub fn report_binding(topology: &Topology, host: &str, rank: u32, cpus: Option<&[u32]>) -> String {
    let Some(cpus) = cpus else {
        return format!(
            "[{host}] rank {rank} is not bound: it may use CPUs {}",
            format_numbers(topology.cpus())
        );
    };
    let cores = topology.parts(Level::Core);
    let draw_core = |core: &Cpus| core.iter().map(|cpu| if cpus.contains(cpu) { 'B' } else { '.' }).collect();
    let draw_socket = |socket: &Cpus| {
        let cores: Vec<String> =
            cores.iter().filter(|core| socket.contains(&core[0])).map(draw_core).collect();
        format!("[{}]", cores.join("/"))
    };
    let picture: String = topology.parts(Level::Socket).iter().map(draw_socket).collect();
    format!("[{host}] rank {rank} bound to CPUs {}: {picture}", format_numbers(cpus))
}

//! `--profile`: where a job's time went, as text, as a page and as a trace.

mod blame;
mod page;
mod tables;
mod trace;

use std::collections::{BTreeMap, HashMap};

use tutti_evidence::RankId;
use tutti_evidence::profile::Profile;

use crate::sites::{NameTable, Numbering, Translation};

/// One rank's profile.
struct Member {
    id: RankId,
    host: String,
    profile: Profile,
    translation: Translation,
    /// From the start of the first rank to that of this one, in nanoseconds.
    delay: u64,
}

/// The profiles of a run's ranks.
pub struct JobProfile {
    command: String,
    members: Vec<Member>,
    name_table: NameTable,
    /// The calls and their places in words. Several sites may be one line.
    lines: Numbering<(String, String)>,
    line_of: HashMap<u32, u32>,
    /// The time that was spent waiting, by the member that waited, the one waited for, and the line.
    waits: BTreeMap<(usize, usize, u32), u64>,
}

impl Member {
    fn time_in_mpi(&self) -> u64 {
        self.profile.totals.iter().map(|total| total.time).sum()
    }
}

impl JobProfile {
    /// Takes the profile and the host of each rank of `command`. Without any there is none.
    pub fn new(command: String, profiles: BTreeMap<RankId, (String, Profile)>) -> Option<Self> {
        let origin = profiles.values().map(|(_, profile)| profile.origin).min()?;
        let mut name_table = NameTable::default();
        let member = |(id, (host, profile)): (_, (_, Profile))| {
            let mut translation = Translation::default();
            name_table.learn(&profile.names, &mut translation);
            Member { id, host, delay: profile.origin - origin, profile, translation }
        };
        let members = profiles.into_iter().map(member).collect();
        let (places, mut lines) = (name_table.places(name_table.sites()), Numbering::default());
        let line = |site| (site, lines.number((name_table.call(site).to_owned(), places[&site].clone())));
        let line_of = name_table.sites().map(line).collect();
        let job_profile = Self { command, members, name_table, lines, line_of, waits: BTreeMap::new() };
        Some(Self { waits: job_profile.blame(), ..job_profile })
    }

    /// The line of one of a member's own sites.
    fn line(&self, member: &Member, site: u32) -> u32 {
        self.line_of[&member.translation.site(site)]
    }

    /// The call and the place of a line.
    fn words(&self, line: u32) -> &(String, String) {
        &self.lines.values[line as usize]
    }

    /// The index of the member with `rank` in the job of `member`.
    fn member_index(&self, member: &Member, rank: u32) -> Option<usize> {
        self.members.binary_search_by_key(&RankId { rank, ..member.id }, |it| it.id).ok()
    }

    /// From the first rank's start to the last one's end.
    fn length(&self) -> u64 {
        self.members.iter().map(|member| member.delay + member.profile.end).max().unwrap_or(0).max(1)
    }

    /// How many calls the timeline has, and how many there were.
    fn coverage(&self) -> (u64, u64) {
        let profiles = || self.members.iter().map(|member| &member.profile);
        (
            profiles().map(|it| it.spans.len() as u64).sum(),
            profiles().flat_map(|it| &it.totals).map(|it| it.calls).sum(),
        )
    }
}

/// For example "1.25 s" and "340 µs".
fn time(nanos: u64) -> String {
    let (scale, unit) = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")]
        .into_iter()
        .find(|it| nanos as f64 >= it.0)
        .unwrap_or((1.0, "ns"));
    let value = nanos as f64 / scale;
    let decimals = if scale == 1.0 { 0 } else { usize::from(value < 100.0) + usize::from(value < 10.0) };
    format!("{value:.decimals$} {unit}")
}

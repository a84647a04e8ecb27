//! The order in which hosts are filled, which depends on the launcher that their list was written for.

use std::path::Path;

use crate::hosts::{self, Syntax, Tally};
use crate::{Error, Host, MAX_HOSTS, MAX_RANKS, Mapper, Policy, Result, ranges};

/// Whose rules a list of hosts follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// The entries for a host add up, and a host without a count has a slot for each core.
    OpenMpi,
    /// The entries are used in order, and one without a count has one slot.
    Hydra,
    /// The entries are used in order, and one without a count has a slot for each core.
    Intel,
}

/// How ranks are dealt to the entries of a [`HostList`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// By [`Policy::assign`]. Each host has one entry.
    Blocks,
    /// By [`Policy::assign_in_rounds`].
    Rounds,
    /// One rank to each entry, and no more.
    Sequence,
}

/// Hosts, ready to be filled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostList {
    /// The entries. Unless the order is [`Order::Blocks`], a host may have several.
    pub hosts: Vec<Host>,
    /// How they are filled.
    pub order: Order,
}

/// The entries of hostfiles and host lists, as they were written.
#[derive(Default)]
pub struct Listing(Tally);

impl Listing {
    /// Adds a list such as `a:2,b`, in which a host without a count has `bare` slots.
    pub fn add_list(&mut self, list: &str, bare: Option<u32>) -> Result<()> {
        self.0.add_list(list, bare)
    }

    /// Adds the lines of a hostfile.
    pub fn add_file(&mut self, path: &Path) -> Result<()> {
        self.0.add_lines(&path.display().to_string(), &hosts::read_text(path)?, Tally::add_line)
    }

    /// Whether no host has a slot.
    pub fn is_empty(&self) -> bool {
        self.0.hosts.iter().all(|host| host.slots == Some(0))
    }

    /// The forms that the hostfiles' lines had.
    pub fn syntax(&self) -> Syntax {
        self.0.syntax
    }

    /// The hosts as the launcher of `dialect` would see them.
    pub fn arrange(self, dialect: Dialect, policy: &Policy) -> Result<HostList> {
        if self.is_empty() {
            return Err(Error("it names no host that has a slot".to_owned()));
        }
        let has_limits = self.0.hosts.iter().any(|host| host.max_slots.is_some());
        let order = match policy.mapper().0 {
            Mapper::Sequential => Order::Sequence,
            _ if dialect == Dialect::OpenMpi || has_limits || policy.chooses_hosts() => Order::Blocks,
            _ => Order::Rounds,
        };
        let bare = (dialect == Dialect::Hydra || order == Order::Sequence).then_some(1);
        if order == Order::Blocks {
            let hosts = self.0.finish()?.into_iter().map(|host| Host { slots: host.slots.or(bare), ..host });
            return Ok(HostList { hosts: hosts.collect(), order });
        }
        let Tally { hosts, mut mentions, .. } = self.0;
        mentions.retain(|&(_, slots)| slots != Some(0));
        // Hydra takes neighbouring lines for one host as one entry, which matters to `-ppn`.
        let runs = mentions.chunk_by(|one, next| order == Order::Rounds && one.0 == next.0);
        if runs.clone().count() > MAX_HOSTS {
            return Err(ranges::too_many());
        }
        let entry = |run: &[(u32, Option<u32>)]| {
            let slots = run.iter().filter_map(|(_, slots)| slots.or(bare));
            let slots = slots.reduce(|sum, slots| (sum + slots).min(MAX_RANKS));
            Host { slots, ..Host::new(hosts[run[0].0 as usize].name.clone()) }
        };
        Ok(HostList { hosts: runs.map(entry).collect(), order })
    }
}

//! From the options and variables that name hosts to lists of them, each in the order that its launcher would use.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::PathBuf;

use tutti_placement::{Dialect, Host, HostList, Listing, Mapper, Rankfile};

use super::Request;
use super::values::text;
use crate::place::HostOptions;

/// Which launchers have an option or variable, as it was spelt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Spelling {
    OpenMpi,
    Hydra,
    Intel,
    /// `-host` and `-machinefile`: Hydra's, unless the rest of the command line or the file is Open MPI's.
    Either,
    /// `-hostfile`: Open MPI's, unless the file has lines that Open MPI cannot read.
    OneDashHostfile,
}

/// A host list or hostfile that has yet to be read.
#[derive(Clone, Debug)]
pub(super) struct HostSource {
    content: Content,
    spelling: Spelling,
    /// The variable that named it.
    pub(super) origin: Option<String>,
}

#[derive(Clone, Debug)]
enum Content {
    List(String),
    File(PathBuf),
}

impl HostSource {
    pub(super) fn list(list: &OsStr, spelling: Spelling) -> Result<Self, String> {
        tutti_placement::hosts::parse_list(text(list)?).map_err(|error| error.0)?;
        Ok(Self { content: Content::List(text(list)?.into()), spelling, origin: None })
    }

    pub(super) fn file(path: &OsStr, spelling: Spelling) -> Self {
        Self { content: Content::File(path.into()), spelling, origin: None }
    }

    /// The start of a message about it.
    fn blame(&self) -> String {
        self.origin.as_ref().map_or(String::new(), |origin| format!("{origin}: "))
    }
}

impl Request {
    /// The spelling of the option that is being read. With two dashes, it is Open MPI's.
    pub(super) fn spelling(&self, with_one_dash: Spelling) -> Spelling {
        if self.has_one_dash { with_one_dash } else { Spelling::OpenMpi }
    }

    /// Reads the hostfiles and the rankfile. In an allocation, a host of `--host` without a count keeps its slots.
    pub(crate) fn resolve_hosts(&mut self, is_allocated: bool) -> Result<HostOptions, String> {
        let (mapper, file) = self.placement.mapper();
        let (mut rankfile, mut for_all) = (None, self.hosts.clone());
        match (mapper, file) {
            (Mapper::Rankfile, Some(path)) => rankfile = Some(Rankfile::read(path).map_err(|error| error.0)?),
            (Mapper::Rankfile, None) => {
                return Err("name the rankfile, as in --map-by rankfile:file=ranks".into());
            }
            (Mapper::Sequential, Some(path)) => {
                for_all = vec![HostSource::file(path.as_ref(), Spelling::OpenMpi)]
            }
            (Mapper::Slots, Some(_)) => return Err("--map-by takes file= only with seq or rankfile".into()),
            (_, None) => {}
        }
        let has_sequence_file = mapper == Mapper::Sequential && file.is_some();
        if let Some(rankfile) = &rankfile {
            self.placement.pin_to_rankfile(rankfile, self.is_rankfile_physical);
            self.binding_requested = true;
        }

        let sections: Vec<_> =
            self.sections.iter().map(|it| (it.hostfiles.clone(), it.host_lists.clone())).collect();
        let has_shared = !for_all.is_empty() || sections.iter().any(|(files, _)| !files.is_empty());
        if !has_shared && (sections.is_empty() || sections.iter().any(|(_, lists)| lists.is_empty())) {
            for_all.extend(self.default_hosts.clone());
        }
        let mut shared = self.read_hosts(&for_all, Some(1))?;
        let bare = (!is_allocated || has_shared).then_some(1);
        let mut programs = Vec::new();
        for (files, lists) in sections {
            let filed = self.read_hosts(&files, None)?;
            match (&mut shared, &filed) {
                (Some(shared), Some(filed)) => {
                    let known: HashSet<_> =
                        shared.hosts.iter().map(|host| host.name.to_ascii_lowercase()).collect();
                    let new =
                        filed.hosts.iter().filter(|host| !known.contains(&host.name.to_ascii_lowercase()));
                    shared.hosts.extend(new.filter(|_| !has_sequence_file).cloned());
                }
                (None, _) => shared.clone_from(&filed),
                (_, None) => {}
            }
            programs.push(self.read_hosts(&lists, bare)?.or(filed).filter(|_| !has_sequence_file));
        }
        // The process that has started its own launcher has no options, and holds a slot on this host.
        if let Some(shared) = shared.as_ref().filter(|_| programs.is_empty()) {
            let own = Host { slots: Some(1), ..Host::new(tutti_os::host::name()) };
            programs.push(Some(HostList { hosts: vec![own], order: shared.order }));
        }
        Ok(HostOptions {
            shared,
            programs,
            rankfile,
            rankmap: self.rankmap.take(),
            universe_size: self.universe_size,
            is_limited_by_cpus: self.placement.has_wide_ranks(),
            report: self.report_hosts,
        })
    }

    /// The hosts of all `sources`, by the rules of the first. In Open MPI's lists, one without a count has `bare` slots.
    fn read_hosts(&mut self, sources: &[HostSource], bare: Option<u32>) -> Result<Option<HostList>, String> {
        let Some(first) = sources.first() else { return Ok(None) };
        let mut listing = Listing::default();
        for source in sources {
            let added = match &source.content {
                Content::List(list) => {
                    listing.add_list(list, bare.filter(|_| source.spelling != Spelling::Intel))
                }
                Content::File(path) => listing.add_file(path),
            };
            added.map_err(|error| format!("{}{error}", source.blame()))?;
        }
        // Open MPI installs a default hostfile that has only comments.
        if listing.is_empty() && first.origin.is_some() && first.spelling == Spelling::OpenMpi {
            return Ok(None);
        }
        let syntax = listing.syntax();
        if syntax.binding {
            self.ignore("binding= in the hostfile", "-bind-to takes the same value, for all hosts.");
        }
        let is_open_mpi = self.is_open_mpi || syntax.slots_keyword;
        let keeps_allocated_slots = bare.is_none() && matches!(first.content, Content::List(_));
        let dialect = match first.spelling {
            Spelling::Hydra => Dialect::Hydra,
            Spelling::Intel => Dialect::Intel,
            Spelling::Either if !is_open_mpi && !keeps_allocated_slots => Dialect::Hydra,
            Spelling::OneDashHostfile if !is_open_mpi && syntax.colon => Dialect::Intel,
            _ => Dialect::OpenMpi,
        };
        let mut list = listing.arrange(dialect, &self.placement).map_err(|error| match &first.content {
            Content::List(list) => format!("{}the host list {list:?}: {error}", first.blame()),
            Content::File(path) => format!("{}{}: {error}", first.blame(), path.display()),
        })?;
        if let Some(is_ascending) = self.ascending_hosts {
            list.hosts
                .sort_by_key(|host| i64::from(host.slots.unwrap_or(1)) * if is_ascending { 1 } else { -1 });
        }
        Ok(Some(list))
    }
}

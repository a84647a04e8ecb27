//! `--profile`: collects the ranks' profiles, and shows them at the end.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};

use tutti_diagnosis::JobProfile;
use tutti_evidence::profile::Profile;
use tutti_evidence::{PROFILE_HTML, PROFILE_TRACE, Report};
use tutti_params::Registry;

use super::NO_CALLS;
use crate::logic::{Head, Monitor, RankId};
use crate::system::plain;

type Writer = fn(&JobProfile, &mut BufWriter<File>) -> io::Result<()>;

pub(super) struct Profiler {
    command: String,
    profiles: BTreeMap<RankId, (String, Profile)>,
    files: Vec<(String, Writer)>,
}

fn cannot_write(path: &str, error: &io::Error) -> String {
    format!("cannot write the profile to {path}: {}", plain(error))
}

impl Profiler {
    /// Fails now, and not after the run, if a file cannot be written.
    pub(super) fn new(command: String, registry: &Registry) -> Result<Self, String> {
        let page: Writer = |job_profile, out| out.write_all(job_profile.page().as_bytes());
        let mut files = vec![
            (registry.get(&PROFILE_HTML), page),
            (registry.get(&PROFILE_TRACE), JobProfile::write_trace),
        ];
        files.retain(|(path, _)| !path.is_empty());
        for (path, _) in &files {
            File::create(path).map_err(|error| cannot_write(path, &error))?;
        }
        Ok(Self { command, profiles: BTreeMap::new(), files })
    }
}

impl Monitor for Profiler {
    fn reported(&mut self, head: &mut Head, id: RankId, report: &[u8]) {
        if let Some(Report::Profile { profile }) = tutti_evidence::decode(report) {
            self.profiles.insert(id, (head.host_of(id).into(), profile));
        }
    }

    fn finished(&mut self, head: &mut Head) {
        let Some(job_profile) = JobProfile::new(self.command.clone(), std::mem::take(&mut self.profiles))
        else {
            return head.say(format!("mpirun: there is no profile: {NO_CALLS}."));
        };
        head.say(format!("mpirun: profile: {}", job_profile.text()));
        for (path, write) in &self.files {
            let fill = |mut out| write(&job_profile, &mut out).and_then(|()| out.flush());
            if let Err(error) = File::create(path).map(BufWriter::new).and_then(fill) {
                head.say(format!("mpirun: {}", cannot_write(path, &error)));
                head.fault(1);
            }
        }
    }
}

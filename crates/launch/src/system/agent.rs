//! Starting daemons on other hosts, through ssh or srun.

use std::ffi::{OsStr, OsString};
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use super::handshake::Bootstrap;
use super::poller::{Owner, Poller};
use super::process::{Process, c_string};
use super::{context, environment, slurm};
use crate::logic::message::{Agent, Config};

/// How much of the end of an agent's output is shown when it fails.
const AGENT_OUTPUT: usize = 2000;

/// A running ssh or srun.
pub(super) struct Running {
    pub(super) name: String,
    /// The nodes that it is to start.
    pub(super) nodes: Vec<u32>,
    pub(super) bootstrap: Bootstrap,
    /// Where it and its daemons print, until they have all ended. A file would be subject to `ulimit -f`.
    output: Option<PipeReader>,
    /// The end of what they have printed.
    tail: Vec<u8>,
}

impl Running {
    /// Takes in what it has printed.
    pub(super) fn listen(&mut self) {
        let Some(output) = &self.output else { return };
        // It stops with an error when the pipe is empty but open.
        let taken = output.take(1 << 20).read_to_end(&mut self.tail);
        self.tail.drain(..self.tail.len().saturating_sub(AGENT_OUTPUT));
        if matches!(taken, Ok(0)) {
            self.output = None;
        }
    }

    /// The end of what it printed, on one line.
    pub(super) fn agent_output(&mut self) -> String {
        self.listen();
        let text = String::from_utf8_lossy(&self.tail);
        text.lines().map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" / ")
    }
}

/// `word` for the remote shell. An ordinary path is left alone, for agents that use no shell.
fn quote(word: &OsStr) -> OsString {
    if word.as_bytes().iter().all(|byte| byte.is_ascii_alphanumeric() || b"/._-+".contains(byte)) {
        return word.into();
    }
    let parts: Vec<_> = word.as_bytes().split(|&byte| byte == b'\'').collect();
    OsString::from_vec([b"'", &parts.join(&br"'\''"[..])[..], b"'"].concat())
}

/// What srun needs for `host` alone. Hosts with the same options can share an srun.
pub(super) fn srun_options<'a>(config: &'a Config, host: &str) -> &'a [String] {
    let has_host = |hosts: &[String]| hosts.binary_search_by(|name| name.as_str().cmp(host)).is_ok();
    config.srun_options.iter().find(|it| has_host(&it.hosts)).map_or(&[], |it| &it.options)
}

fn command_line(config: &Config, hosts: &[&str]) -> Vec<OsString> {
    let mut words = Vec::new();
    let program = match &config.agent {
        Agent::Shell { words: agent } => {
            words.clone_from(agent);
            if agent.first().is_some_and(|first| Path::new(first).ends_with("ssh")) {
                // A prompt would wait unseen, and a terminal would mangle the daemon's input. Earlier options win.
                let timeout = format!("-oConnectTimeout={}", (config.start_timeout.as_secs() / 2).max(1));
                words.extend(["-x", "-T", "-oBatchMode=yes", &timeout].map(String::from));
            }
            words.push(hosts.concat());
            quote(config.program.as_os_str())
        }
        Agent::Slurm { arguments } => {
            let (count, list) = (hosts.len(), hosts.join(","));
            // One task on each host, with all that the job has there, beside any other step.
            let options = "srun --ntasks-per-node=1 --overlap --whole --cpu-bind=none --mpi=none --input=all \
                           --export=ALL --kill-on-bad-exit=0 --wait=0 --no-kill --job-name=tutti";
            words.extend(options.split_whitespace().map(String::from));
            words.extend([
                format!("--nodes={count}"),
                format!("--ntasks={count}"),
                format!("--nodelist={list}"),
            ]);
            words.extend_from_slice(srun_options(config, hosts[0]));
            words.extend_from_slice(arguments);
            config.program.clone().into()
        }
    };
    words.into_iter().map(OsString::from).chain([program, "daemon".into()]).collect()
}

/// A pipe that holds `bytes`, and ends after them.
fn filled_pipe(bytes: &[u8]) -> io::Result<PipeReader> {
    let (reader, mut writer) = io::pipe()?;
    if bytes.len() > libc::PIPE_BUF {
        rustix::pipe::fcntl_setpipe_size(&writer, bytes.len())?;
    }
    writer.write_all(bytes)?;
    Ok(reader)
}

/// Starts the agent that starts the nodes on `bootstrap`, and gives its pid.
pub(super) fn start(config: &Config, bootstrap: &Bootstrap, poller: &Poller) -> io::Result<(i32, Running)> {
    let hosts: Vec<_> = bootstrap.nodes.iter().map(|(_, host)| host.as_str()).collect();
    let words = command_line(config, &hosts);
    let name = words[0].to_string_lossy().into_owned();
    let start = || {
        let (input, (output, log)) = (filled_pipe(&bootstrap.issue())?, io::pipe()?);
        rustix::io::ioctl_fionbio(&output, true)?;
        let variables = std::env::vars_os().filter(|(name, _)| slurm::is_for_srun(name));
        let variables = environment::encode(variables)?;
        let process = Process {
            program: &words[0],
            arguments: &words.iter().map(c_string).collect::<io::Result<Vec<_>>>()?,
            environment: variables.iter().collect(),
            directory: None,
            stdio: [input.as_fd(), log.as_fd(), log.as_fd()],
            inherited: None,
            cpus: None,
            descriptor_limit: None,
        };
        let pid = process.start()?;
        poller.watch(&output, (Owner::Agent, pid as u32))?;
        io::Result::Ok((pid, output))
    };
    let (pid, output) = start().map_err(context(format!("cannot run {name}")))?;
    let nodes = bootstrap.nodes.iter().map(|&(node, _)| node).collect();
    Ok((pid, Running { name, nodes, bootstrap: bootstrap.clone(), output: Some(output), tail: Vec::new() }))
}

//! Every option of `mpirun`.

use std::path::Path;

use tutti_evidence::{CHECK, PROFILE, PROFILE_HTML, PROFILE_TRACE};
use tutti_placement::parse_rankmap;
use tutti_pmi::native::TMPDIR_BASE;

use super::actions::*;
use super::hosts::{HostSource, Spelling};
use super::values::{count, duration, input, split_words, text, variable, variable_names, variables};
use super::{Flag, Information, Support, intel};
use crate::settings;

/// Declares the table. Each row has names, what the values stand for, and help. The rows of the options that work
/// come first, and end with statements that apply them.
macro_rules! flags {
    (
        Works { $($names:tt $values:tt $help:literal |$request:pat_param, $given:pat_param| $body:expr;)* }
        $($support:ident { $($other_names:tt $other_values:tt $reason:literal;)* })*
    ) => {
        &[$(Flag {
            names: &$names,
            values: &$values,
            help: $help,
            support: Support::Works,
            apply: |$request, $given| {
                let _: () = $body;
                Ok(())
            },
        },)* $($(Flag {
            names: &$other_names,
            values: &$other_values,
            help: $reason,
            support: Support::$support,
            apply: |_, _| Ok(()),
        },)*)*]
    };
}

/// The options, in the order of `--help`.
pub static OPTIONS: &[Flag] = flags! {
Works {
    ["n", "np", "c"] ["COUNT"] "Run this many ranks of the program. By default there is one for each slot."
        |it, given| it.current.count = count(&given[0])?;
    ["wdir", "wd"] ["FOLDER"] "The program's working directory."
        |it, given| it.current.wdir = Some(given[0].clone().into());
    ["gwdir"] ["FOLDER"] "The working directory of all programs."
        |it, given| it.wdir = Some(given[0].clone().into());
    ["path"] ["FOLDERS"] "Look for the program here before PATH."
        |it, given| it.current.path = Some(given[0].clone());
    ["gpath"] ["FOLDERS"] "Look for all programs here before PATH."
        |it, given| it.path = Some(given[0].clone());
    ["exec-agent"] ["COMMAND"] "Put this command before each program."
        |it, given| it.exec_agent = split_words(text(&given[0])?)?;
    ["app", "configfile"] ["FILE"] "Read options and programs from a file, one program to a line."
        |it, given| it.include(Path::new(&given[0]))?;

    ["x", "set-env"] ["NAME[=VALUE]"] "Set a variable for this program, and for those that do not set it themselves."
        |it, given| export_for_program(it, variables(&given[0])?);
    ["prepend-env"] ["NAME[SEPARATOR]", "VALUE"] "Like -x, but put this before the variable's value, as in PATH[:] /opt/bin."
        |it, given| extend_variable(it, &given[0], &given[1], true)?;
    ["append-env"] ["NAME[SEPARATOR]", "VALUE"] "Like -x, but put this after the variable's value."
        |it, given| extend_variable(it, &given[0], &given[1], false)?;
    ["genv"] ["NAME", "VALUE"] "Set a variable for all programs."
        |it, given| it.env.push(variable(&given[0], &given[1])?);
    ["env"] ["NAME", "VALUE"] "Set a variable for this program."
        |it, given| it.current.env.push(variable(&given[0], &given[1])?);
    ["genvlist"] ["NAMES"] "Pass on these variables, even with --genvnone. On other hosts, the rest are the login's."
        |it, given| it.has_env_list = export_list(it, &given[0]).map(|()| true)?;
    ["envlist"] ["NAMES"] "The same, for this program."
        |it, given| it.section.has_env_list = export_list(it, &given[0]).map(|()| true)?;
    ["genvnone"] [] "Pass on no variables but those named in options."
        |it, _| it.withheld = variable_names("*".as_ref())?;
    ["envnone"] [] "Pass to this program no variables but those named in options."
        |it, _| it.section.withheld = variable_names("*".as_ref())?;
    ["genvexcl"] ["NAMES"] "Do not pass on these variables."
        |it, given| it.withheld.extend(variable_names(&given[0])?);
    ["envexcl", "unset-env"] ["NAMES"] "Do not pass these variables to this program. A name may end in *."
        |it, given| it.section.withheld.extend(variable_names(&given[0])?);
    ["mca", "gmca", "omca", "gomca", "prtemca", "pmixmca", "gpmixmca"] ["NAME", "VALUE"] "Change a setting. `tutti info` lists them."
        |it, given| set(it, text(&given[0])?, &given[1])?;
    ["tune", "am", "amca"] ["FILES"] "Read settings and -x options from files."
        |it, given| it.tune_files.extend(text(&given[0])?.split(',').map(Into::into));
    ["gpus-per-proc"] ["COUNT"] "Show each rank only this many GPUs: the nearest to its CPUs, shared out evenly."
        |it, given| set(it, settings::GPUS_PER_RANK.name(), &given[0])?;
    ["gpu-support"] ["on|off"] "Whether buffers may be in GPU memory. They may by default."
        |it, given| set(it, "mpi_gpu_support", &given[0])?;
    ["memory-alloc-kinds"] ["KINDS"] "The kinds of memory that the program will use, such as cuda:device."
        |it, given| set(it, "mpi_memory_alloc_kinds", &given[0])?;
    ["encrypt"] [] "Encrypt and authenticate all that Tutti sends between hosts."
        |it, _| set(it, tutti_params::ENCRYPT.name(), "true".as_ref())?;
    ["keep-library"] [] "Leave programs on the MPI library that they were built with. They start through PMI."
        |it, _| it.keep_library = true;
    ["initial-errhandler"] ["NAME"] "Start with this error handler, such as mpi_errors_return."
        |it, given| set(it, "mpi_initial_errhandler", &given[0].to_ascii_lowercase())?;
    ["with-ft"] ["ulfm|no"] "With ulfm, the other ranks go on when one dies."
        |it, given| set(it, settings::SURVIVE.name(), tolerance(&given[0])?)?;
    ["enable-recovery", "disable-auto-cleanup", "dac"] [] "The same as --with-ft ulfm."
        |it, _| set(it, settings::SURVIVE.name(), "true".as_ref())?;
    ["disable-recovery", "enable-auto-cleanup"] [] "The same as --with-ft no."
        |it, _| set(it, settings::SURVIVE.name(), "false".as_ref())?;
    ["runtime-options", "rtos"] ["LIST"] "Of Open MPI 5's, recoverable and exec-agent=COMMAND work. The rest draw a message."
        |it, given| runtime_options(it, text(&given[0])?)?;
    ["tmpdir"] ["FOLDER"] "Keep the job's sockets in this folder."
        |it, given| set(it, TMPDIR_BASE.name(), &given[0])?;

    ["host", "H"] ["HOSTS"] "Run this program on these hosts, as in a:4,b:2."
        |it, given| it.section.host_lists.push(HostSource::list(&given[0], it.spelling(Spelling::Either))?);
    ["hostfile"] ["FILE"] "Run this program on the hosts in a file. Programs without hosts use all of the job's."
        |it, given| it.section.hostfiles.push(HostSource::file(&given[0], it.spelling(Spelling::OneDashHostfile)));
    ["machinefile", "machine"] ["FILE"] "Like --hostfile. With one dash, the hosts are filled as Hydra would."
        |it, given| it.section.hostfiles.push(HostSource::file(&given[0], it.spelling(Spelling::Either)));
    ["default-hostfile", "add-hostfile"] ["FILE"] "Add the hosts in a file to the job's."
        |it, given| it.hosts.push(HostSource::file(&given[0], Spelling::OpenMpi));
    ["add-host"] ["HOSTS"] "Add these hosts to the job's."
        |it, given| it.hosts.push(HostSource::list(&given[0], Spelling::OpenMpi)?);
    ["hosts", "hostlist", "machines", "machinelist"] ["HOSTS"] "Run all programs on these hosts, filled as Hydra would."
        |it, given| it.hosts.push(HostSource::list(&given[0], Spelling::Hydra)?);
    ["f"] ["FILE"] "Run all programs on the hosts in a file, filled as Hydra would."
        |it, given| it.hosts.push(HostSource::file(&given[0], Spelling::Hydra));
    ["hosts-group"] ["HOSTS"] "Run all programs on these hosts, as in node[01-04], filled as Intel MPI would."
        |it, given| it.hosts.push(HostSource::list(&given[0], Spelling::Intel)?);
    ["nolocal", "skip-launch-node"] [] "Run no rank on mpirun's own host."
        |it, _| map_by(it, ":nolocal")?;
    ["order-nodes"] ["ascending|descending"] "Sort the hosts by their slots."
        |it, given| it.ascending_hosts = Some(is_ascending(text(&given[0])?)?);
    ["rmk"] ["SCHEDULER|user"] "With user, take no hosts from an allocation. Otherwise it is found by itself."
        |it, given| scheduler(it, text(&given[0])?);
    ["usize"] ["COUNT|system"] "Give MPI_UNIVERSE_SIZE this value."
        |it, given| universe_size(it, &given[0])?;
    ["display-allocation", "display-devel-allocation"] [] "Say which hosts the job has, and their slots."
        |it, _| it.report_hosts = true;
    ["launcher", "bootstrap"] ["ssh|rsh|slurm|fork"] "Reach other hosts in this way. With fork, their ranks run on this host."
        |it, given| launcher(it, text(&given[0])?)?;
    ["launcher-exec", "bootstrap-exec", "rsh", "r"] ["COMMAND"] "Reach other hosts with this command in the place of ssh."
        |it, given| set(it, settings::AGENT.name(), &given[0])?;
    ["bootstrap-exec-args"] ["ARGUMENTS"] "Give ssh, srun or that command more arguments."
        |it, given| set(it, settings::AGENT_ARGUMENTS.name(), &given[0])?;
    ["spawn-timeout"] ["SECONDS"] "Give each host's daemon this long to start."
        |it, given| start_timeout(it, &given[0])?;

    ["N", "ppn", "npernode", "perhost", "grr"] ["COUNT"] "Put this many ranks on each host."
        |it, given| it.placement.set_per_node(count(&given[0])?).map_err(|error| error.0)?;
    ["pernode"] [] "Put one rank on each host."
        |it, _| it.placement.set_per_node(1).map_err(|error| error.0)?;
    ["npersocket"] ["COUNT"] "Put this many ranks on each socket."
        |it, given| map_by(it, &format!("ppr:{}:socket", count(&given[0])?))?;
    ["map-by"] ["UNIT[:PE=n]"] "Deal ranks out by slot, hwthread, core, socket, numa or node, as ppr:N:UNIT, or by seq."
        |it, given| map_by(it, text(&given[0])?)?;
    ["ppr"] ["COUNT:UNIT"] "The same as --map-by ppr:COUNT:UNIT."
        |it, given| map_by(it, &format!("ppr:{}", text(&given[0])?))?;
    ["rankfile", "rf"] ["FILE"] "Take each rank's host and cores from lines such as `rank 0=a slot=1:0-2`."
        |it, given| it.placement.set_rankfile(Path::new(&given[0]));
    ["rankmap"] ["INDICES"] "Take each rank's host from a list such as 1,1,0."
        |it, given| it.rankmap = Some(parse_rankmap(text(&given[0])?).map_err(|error| error.0)?);
    ["nooversubscribe"] [] "Refuse to run more ranks than there are slots."
        |it, _| map_by(it, ":nooversubscribe")?;
    ["use-hwthread-cpus"] [] "Count hardware threads, and not cores, as slots and CPUs."
        |it, _| map_by(it, ":hwtcpus")?;
    ["bynode", "rr"] [] "The same as --map-by node."
        |it, _| map_by(it, "node")?;
    ["byslot", "bycore"] [] "The same as --map-by slot."
        |it, _| map_by(it, "slot")?;
    ["bysocket"] [] "The same as --map-by socket."
        |it, _| map_by(it, "socket")?;
    ["rank-by"] ["UNIT"] "Number the placed ranks by slot, core, socket, numa or node."
        |it, given| it.placement.set_rank_by(text(&given[0])?).map_err(|error| error.0)?;
    ["bind-to", "binding"] ["UNIT"] "Bind each rank to a hwthread, core, socket or numa, to none, or as user:0+1,2+3."
        |it, given| bind_to(it, text(&given[0])?)?;
    ["bind-to-core"] [] "The same as --bind-to core."
        |it, _| bind_to(it, "core")?;
    ["bind-to-socket"] [] "The same as --bind-to socket."
        |it, _| bind_to(it, "socket")?;
    ["cpus-per-rank", "cpus-per-proc"] ["COUNT"] "Give each rank this many cores."
        |it, given| cpus_per_rank(it, count(&given[0])?)?;
    ["cpu-set", "cpu-list"] ["CORES"] "Keep the job on these cores of each host, as in 0-3,8."
        |it, given| bind_with(it, |policy| policy.set_cpu_set(&given[0].to_string_lossy()))?;
    ["cpu-bind"] ["COUNT|list:CPUS:CPUS"] "Bind each rank to so many CPUs, or to the next of the lists."
        |it, given| intel::cpu_bind(it, text(&given[0])?)?;
    [
        "report-bindings", "display-map", "print-rank-map", "display-devel-map", "display-diffable-map", "display-topo"
    ] [] "Say which host and CPUs each rank has."
        |it, _| it.report_bindings = true;
    ["display"] ["LIST"] "With allocation, the same as --display-allocation. With map or bindings, as --report-bindings."
        |it, given| display(it, text(&given[0])?)?;
    ["report-pid"] ["FILE|-|+"] "Write mpirun's process id to a file, standard output or standard error."
        |it, given| it.report_pid = Some(given[0].clone());

    ["stdin", "s"] ["RANK|all|none"] "Who reads standard input. By default rank 0 does."
        |it, given| it.input = Some(input(&given[0])?);
    ["tag-output"] [] "Begin each line with [job,rank]<stream>:."
        |it, _| it.style.prefix += "[%G,%r]<%s>:";
    ["l", "prepend-rank"] [] "Begin each line with [rank]."
        |it, _| it.style.prefix += "[%r] ";
    ["timestamp-output", "prepend-timestamp"] [] "Begin each line with the time, in seconds since 1970."
        |it, _| it.style.prefix.insert_str(0, "[%t]");
    ["prepend-pattern"] ["PATTERN"] "Begin each line with this, where %r is the rank and %h the host."
        |it, given| it.style.prefix += text(&given[0])?;
    ["merge-stderr-to-stdout"] [] "Send the ranks' standard error to standard output."
        |it, _| it.style.merge = true;
    ["output-filename", "output-directory"] ["FOLDER[:nocopy]"] "Also write output to FOLDER/1/rank.N/stdout and stderr."
        |it, given| output_folder(it, text(&given[0])?);
    ["output"] ["LIST[:nocopy]"] "Any of tag, timestamp, merge, dir=FOLDER and file=NAME, with commas between them."
        |it, given| output(it, text(&given[0])?)?;
    ["outfile-pattern", "outfile"] ["PATTERN"] "Write standard output to these files instead."
        |it, given| it.style.files[0] = Some(text(&given[0])?.into());
    ["errfile-pattern", "errfile"] ["PATTERN"] "Write standard error to these files instead."
        |it, given| it.style.files[1] = Some(text(&given[0])?.into());
    ["timeout"] ["SECONDS"] "After this long, say where each rank is and exit with status 124. MPIEXEC_TIMEOUT sets it too."
        |it, given| it.timeout = duration(&given[0])?;
    ["check", "check-mpi"] [] "Look for misuse of MPI, and exit with status 70 if there is any."
        |it, _| set(it, CHECK.name(), "true".as_ref())?;
    ["profile"] [] "Say at the end where the time went, and who waited for whom."
        |it, _| set(it, PROFILE.name(), "true".as_ref())?;
    ["profile-html"] ["FILE"] "Like --profile, and also write a page with a timeline and heat maps."
        |it, given| profile_to(it, PROFILE_HTML.name(), &given[0])?;
    ["profile-trace"] ["FILE"] "Like --profile, and also write a trace that Perfetto opens."
        |it, given| profile_to(it, PROFILE_TRACE.name(), &given[0])?;

    ["help", "h"] [] "Print this text."
        |it, _| it.information = Some(Information::Help);
    ["version", "V", "info"] [] "Print the version."
        |it, _| it.information = Some(Information::Version);
}
Harmless {
    ["allow-run-as-root", "oversubscribe", "genvall", "envall", "fwd-environment", "ordered-output", "hetero-nodes"] []
        "Tutti does this by default.";
    ["report-state-on-timeout"] [] "At a time limit, Tutti always says where each rank is.";
    ["q", "quiet", "v", "verbose", "show-progress", "no-ready-msg", "no-aggregate-help"] []
        "These choose how much another launcher says of its own work.";
    ["prefix", "pmix-prefix", "app-pmix-prefix", "launch-agent"] ["PATH"] "Daemons run from mpirun's own path.";
    ["iface", "localhost"] ["NAME"] "Daemons and ranks try every address of a host.";
    ["demux", "topolib", "personality", "branch-count", "tree-width", "pmi-connect"] ["VALUE"]
        "These choose how another launcher does its work.";
    ["noprefix", "no-app-prefix", "set-sid", "fwd-mpirun-port", "novm", "use-regexp", "prefork"] []
        "These choose how another launcher starts its daemons.";
    ["pmi-port", "pmi-aggregate", "pmi-noaggregate", "enable-instant-on-support"] []
        "These choose how another launcher talks to its ranks.";
    ["do-not-resolve", "disable-hostname-propagation", "enable-hostname-propagation", "v6"] []
        "Ranks find each other by address, in IPv4 or IPv6.";
    ["enable-x", "disable-x"] [] "Ranks on mpirun's host get its DISPLAY, and ssh forwards none.";
    ["noconf"] [] "Tutti reads none of Intel MPI's files.";
}
Warns {
    ["get-stack-traces"] [] "At a time limit, Tutti says which MPI call each rank is in, but shows no stacks.";
    ["print-all-exitcodes", "silent-abort", "report-child-jobs-separately"] []
        "mpirun reports failures in one way, and exits with the status of the first.";
    ["d", "debug-devel", "debug-daemons", "debug-daemons-file", "leave-session-attached"] []
        "Daemons keep no log. What one printed is shown if it fails.";
    ["output-proctable", "prot", "display-comm", "display-comm-finalize"] []
        "Tutti has no such report. `tutti ps` shows a running job.";
    ["report-uri", "report-events", "ompi-server", "nameserver", "keepalive"] ["PLACE"]
        "mpirun talks to no server or tool. Published names are seen within a job, and on the publisher's host.";
    ["system-server"] [] "mpirun serves only its own job.";
    ["xml"] [] "Output is plain text.";
    ["xml-file"] ["FILE"] "Output is plain text.";
    ["output-from"] ["RANK"] "The output of all ranks is shown.";
    ["stream-buffering"] ["MODE"] "Standard output is buffered by line.";
    ["preload-binary", "hybrid-hosts"] [] "The program and the working directory must be at the same path on every host.";
    ["preload-files"] ["FILES"] "No files are copied to other hosts.";
    ["set-cwd-to-session-dir"] [] "There is no session directory. -wdir chooses the working directory.";
    ["index-argv-by-rank"] [] "Every rank gets the program's own name.";
    ["continuous"] [] "Ranks are never restarted. With --with-ft ulfm, the others go on when one dies.";
    ["max-restarts"] ["COUNT"] "Ranks are never restarted. With --with-ft ulfm, the others go on when one dies.";
    ["max-vm-size"] ["COUNT"] "All of the job's hosts are used. --host chooses some of them.";
    ["forward-signals"] ["SIGNALS"] "The signals that are passed on to the ranks cannot be changed.";
    ["membind"] ["POLICY"] "Memory is not bound. Put numactl before the program for that.";
    ["cf", "cartofile"] ["FILE"] "The topology is read from the kernel.";
    ["gpu-subdevs-per-proc"] ["COUNT"] "Only whole GPUs are given out, by --gpus-per-proc.";
    ["pset"] ["NAME"] "The process sets are mpi://WORLD, mpi://SELF and mpix://SHARED.";
    ["soft", "arch", "file"] ["VALUE"] "The number of ranks is -n's, and their hosts are the job's.";
    ["aps", "mps", "trace", "trace-pt2pt", "trace-collectives", "trace-imbalance"] []
        "Intel's tools are not loaded. --profile says where the time went.";
    ["use-app-topology"] ["FILE"] "Ranks are placed without regard to their traffic.";
}
Refused {
    ["do-not-launch"] [] "To see the placement, run `true` with --report-bindings.";
    [
        "debug", "debugger", "tv", "tva", "gdb", "gdb-args", "gdb-ia", "gdba", "idb", "gtool", "gtoolfile", "xterm",
        "stop-on-exec", "stop-in-init", "stop-in-app"
    ] [] "Put the tool before the program, as in `mpirun -n 2 xterm -e gdb ./a.out`.";
    ["dvm", "hnp", "singleton", "terminate"] [] "There is no lasting set of daemons: each mpirun starts its own.";
    ["ilp64"] [] "Fortran programs must have 4-byte default integers.";
}
};

//! The reference has a row for every option, variable, MCA name and spawn key that the other launchers have.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use tutti_harness::{Peer, Rig, Run, has_peer};
use tutti_mpi_launch::options::reference;

/// The names in one section of the reference, without those of the row for all unknown names.
fn known(section: &str) -> Vec<String> {
    let page = reference();
    let section = page.split("\n## ").find(|text| text.starts_with(section)).expect("the section");
    let rows = section.lines().filter(|line| line.starts_with("| `") && !line.contains("Any other name"));
    let names =
        rows.flat_map(|row| row.split(" | ").next().unwrap_or_default().split('`').skip(1).step_by(2));
    names.map(|name| name.trim_start_matches('-').to_owned()).collect()
}

/// Asserts that there are at least `least` `names`, and that each is in `section`.
#[track_caller]
fn assert_known(section: &str, least: usize, names: impl IntoIterator<Item: Into<String>>) {
    let (known, names) = (known(section), BTreeSet::from_iter(names.into_iter().map(Into::into)));
    assert!(names.len() >= least, "only found {names:?}");
    let matches = |name: &str, pattern: &str| match pattern.split_once('*') {
        Some((start, end)) => name.starts_with(start) && name.ends_with(end),
        None => name == pattern,
    };
    let missing: Vec<_> =
        names.iter().filter(|name| !known.iter().any(|known| matches(name, known))).collect();
    assert!(missing.is_empty(), "{section} lacks {missing:?}");
}

fn printed(peer: Peer, program: &str, words: &str) -> String {
    peer.run(program).unwrap().words(words).under(Rig::Loopback.command()).run().stdout
}

/// The options among the words of `text`, without their dashes.
fn options(text: &str) -> Vec<String> {
    let words = text.split([' ', '\n', '|', '/', '"', ',', '=']).filter(|word| word.starts_with('-'));
    let names = words.map(|word| word.trim_start_matches('-').replace('_', "-"));
    names.filter(|name| name.starts_with(char::is_alphabetic)).collect()
}

/// The first word of each line that starts with an option.
fn first_words(help: &str) -> String {
    let words = help.lines().filter_map(|line| line.split_whitespace().next());
    words.filter(|word| word.starts_with('-')).collect::<Vec<_>>().join(" ")
}

/// The C strings in a binary.
fn strings(path: &Path) -> Vec<String> {
    let bytes = fs::read(path).unwrap();
    bytes
        .split(|&byte| byte == 0)
        .filter_map(|text| Some(std::str::from_utf8(text).ok()?.to_owned()))
        .collect()
}

fn is_of_the_launcher(name: &str) -> bool {
    let families = "errmgr ess filem grpcomm hwloc iof mca odls oob orte plm prte ras regx rmaps rml routed rtc \
                    schizo state";
    families.split(' ').any(|family| name.split('_').next() == Some(family))
}

#[test]
fn open_mpi_4() {
    if Rig::Loopback.is_available() && has_peer(Peer::OpenMpi4) {
        assert_known("Options", 100, options(&first_words(&printed(Peer::OpenMpi4, "mpirun", "--help all"))));
        let info =
            Run::new("ompi_info").words("--all --parsable").under(Rig::Loopback.command()).output().unwrap();
        let names = info.lines().filter_map(|line| line.split_once(":param:")?.1.split(':').next());
        assert_known("MCA names", 200, names.filter(|name| is_of_the_launcher(name)));
    }
}

#[test]
fn open_mpi_5() {
    if Rig::Loopback.is_available() && has_peer(Peer::OpenMpi5) {
        // `mpirun` only refers to the manual. It runs `prterun`, whose table has the options in its first column.
        let help = printed(Peer::OpenMpi5, "prterun", "--help");
        let cells = help.lines().filter_map(|line| line.strip_prefix("| ")?.get(..21)).map(str::trim);
        let column = cells.collect::<Vec<_>>().join("\n").replace("-\n", "-");
        let whole = column.lines().filter(|line| line.starts_with("\"-")).collect::<Vec<_>>().join("\n");
        // A long name may run over the edge of its column.
        let known = known("Options");
        let complete = |name: String| {
            known.iter().find(|it| name.len() > 15 && it.starts_with(&name)).cloned().unwrap_or(name)
        };
        assert_known("Options", 50, options(&whole).into_iter().map(complete));

        let info =
            printed(Peer::OpenMpi5, "prte_info", "--all").split_whitespace().collect::<Vec<_>>().join(" ");
        let names = info.split("\" (current").filter_map(|before| Some(before.rsplit_once('"')?.1));
        assert_known("MCA names", 150, names.filter(|name| !name.contains(' ')));
    }
}

#[test]
fn hydra_and_intel_mpi() {
    let is_there = |&peer: &Peer| Rig::Loopback.is_available() && has_peer(peer);
    for peer in [Peer::Mpich4, Peer::Mpich5, Peer::Intel].into_iter().filter(is_there) {
        assert_known("Options", 30, options(&first_words(&printed(peer, "mpiexec", "--help"))));
        // The program also holds the help for each option that `--help` leaves out, and the variables' names.
        let strings = strings(&peer.prefix().unwrap().join("bin/mpiexec.hydra"));
        let helped = strings.iter().filter_map(|text| Some(text.trim_start().split_once(": ")?.0));
        let helped = helped.filter(|name| name.starts_with('-') && name.len() > 3 && name.len() < 30);
        assert_known("Options", 20, helped.flat_map(options));
        let families = ["HYDRA_", "MPIEXEC_", "I_MPI_HYDRA_", "I_MPI_JOB_", "I_MPI_PIN", "I_MPI_PERHOST"];
        let is_variable = |name: &String| {
            families.iter().any(|family| name.starts_with(family))
                && name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')
        };
        assert_known("Variables", 20, strings.into_iter().filter(is_variable));
    }
}

#[test]
fn open_mpis_spawn_keys() {
    if has_peer(Peer::OpenMpi5) {
        // The keys lie together in the library, each beside the attribute of PMIx that it becomes.
        let strings = strings(&Peer::OpenMpi5.prefix().unwrap().join("lib/libmpi.so"));
        let from = strings.iter().position(|text| text == "PMIX_PERSONALITY").expect("the first key");
        let keys = strings[from..].iter().take_while(|text| *text != "pmix.stdin");
        let is_key = |text: &&String| {
            let others = ["OMPI_MCA_mpi_initial_errhandler", "bad-ppr", "deprecated-inform", "none"];
            !text.is_empty() && !text.contains([' ', ':']) && !others.contains(&text.as_str())
        };
        assert_known("Spawn keys", 40, keys.filter(is_key));
    }
}

//! Man pages and shell completions, made from the tables that `--help` prints.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, bail};
use tutti_launch::options::{Flag, OPTIONS, Support, groups};
use tutti_layout::{LAUNCHERS, WRAPPERS};

use crate::{SUBCOMMANDS, Subcommand, VERSION, launch, print, wrapper};

pub const MANUAL: Subcommand = Subcommand {
    name: "manual",
    summary: "Print a man page's source",
    arguments: "tutti|mpirun|mpicc",
    options: Some(&[]),
    run: manual,
};

pub const COMPLETIONS: Subcommand = Subcommand {
    name: "completions",
    summary: "Print a shell's completions for tutti, mpirun and the compiler wrappers",
    arguments: "bash|zsh|fish",
    options: Some(&[]),
    run: completions,
};

/// Options, each as its synopsis and its help.
type Options = Vec<(String, &'static str)>;

fn owned(table: &[(&str, &'static str)]) -> Options {
    table.iter().map(|&(synopsis, help)| (synopsis.into(), help)).collect()
}

fn launcher_options() -> Options {
    OPTIONS
        .iter()
        .filter(|flag| matches!(flag.support, Support::Works | Support::Harmless))
        .map(|flag| (flag.synopsis(), flag.help))
        .collect()
}

fn subcommand_options(subcommand: &Subcommand) -> Options {
    if subcommand.name == launch::RUN.name {
        launcher_options()
    } else {
        owned(subcommand.options.unwrap_or_default())
    }
}

fn wrapper_names() -> Vec<&'static str> {
    WRAPPERS.iter().map(|wrapper| wrapper.0).collect()
}

fn only_word(arguments: &[OsString]) -> Option<&str> {
    if let [word] = arguments { word.to_str() } else { None }
}

fn manual(arguments: Vec<OsString>) -> Result<ExitCode> {
    let with_options = |options| format!(".SH OPTIONS\n{}", roff_list(options));
    let (names, summary, usage, body) = match only_word(&arguments) {
        Some("mpirun") => {
            let section = |(heading, flags): (&str, &[Flag])| {
                let options = flags.iter().map(|flag| (flag.synopsis(), flag.help)).collect();
                format!(".SH {}\n{}", heading.to_uppercase(), roff_list(options))
            };
            (LAUNCHERS.into(), "run an MPI job", launch::RUN.arguments, groups().map(section).collect())
        }
        Some("mpicc") => {
            let body = with_options(owned(wrapper::OPTIONS));
            (wrapper_names(), "compile and link MPI and OpenSHMEM programs", wrapper::ARGUMENTS, body)
        }
        Some("tutti") => {
            let section = |it: &Subcommand| {
                let options = roff_list(owned(it.options.unwrap_or_default()));
                format!(".SS tutti {} {}\n{}.\n{options}", it.name, roff(it.arguments), roff(it.summary))
            };
            let body = format!(".SH COMMANDS\n{}", SUBCOMMANDS.iter().map(section).collect::<String>());
            (vec!["tutti"], "run and inspect MPI jobs", "COMMAND [ARGUMENT]...", body)
        }
        _ => bail!("name one page: {}", MANUAL.arguments),
    };
    let (name, usage) = (names[0], roff(usage));
    print(&format!(
        ".TH {} 1 \"\" \"Tutti {VERSION}\"\n.SH NAME\n{} \\- {summary}\n.SH SYNOPSIS\n.B {name}\n{usage}\n{body}\
         .SH SEE ALSO\n.BR tutti (1),\n.BR mpirun (1),\n.BR mpicc (1)\n",
        name.to_uppercase(),
        names.join(", "),
    ))
}

fn roff_list(options: Options) -> String {
    options
        .iter()
        .map(|(synopsis, help)| format!(".TP\n\\fB{}\\fR\n{}\n", roff(synopsis), roff(help)))
        .collect()
}

/// Escapes a line, which might otherwise start with a request.
fn roff(line: &str) -> String {
    format!("\\&{}", line.replace('\\', "\\e").replace('-', "\\-"))
}

/// The words to offer for some options, each with its help.
fn offers(options: Options) -> Vec<(String, &'static str)> {
    let spellings = |(synopsis, help): &(String, &'static str)| {
        let dashed = synopsis.split([' ', ',']).filter(|word| word.starts_with('-'));
        dashed
            .map(|word| (word.split_inclusive('=').next().unwrap_or(word).to_owned(), *help))
            .collect::<Vec<_>>()
    };
    options.iter().flat_map(spellings).collect()
}

fn completions(arguments: Vec<OsString>) -> Result<ExitCode> {
    // A place is a program, or `tutti COMMAND`.
    let mut places =
        vec![(LAUNCHERS.iter().map(|&name| name.to_owned()).collect(), offers(launcher_options()))];
    places.push((wrapper_names().into_iter().map(String::from).collect(), offers(owned(wrapper::OPTIONS))));
    places.extend(
        SUBCOMMANDS.iter().map(|it| (vec![format!("tutti {}", it.name)], offers(subcommand_options(it)))),
    );
    let programs = [&["tutti"], LAUNCHERS, &wrapper_names()].concat().join(" ");
    let commands = SUBCOMMANDS.iter().map(|it| it.name).collect::<Vec<_>>().join(" ");

    print(&match only_word(&arguments) {
        Some("bash") => format!(
            r#"_tutti() {{
    local place=${{1##*/}} offers
    [[ $place == tutti ]] && ((COMP_CWORD > 1)) && place+=" ${{COMP_WORDS[1]}}"
{}    [[ $place == tutti || $2 == -* ]] && mapfile -t COMPREPLY < <(compgen -W "$offers" -- "$2")
}}
complete -o default -F _tutti {programs}
"#,
            case_statement(&commands, &places)
        ),
        Some("zsh") => format!(
            r#"#compdef {programs}
    local place=${{words[1]:t}} offers
    [[ $place == tutti ]] && ((CURRENT > 2)) && place+=" $words[2]"
{}    if [[ $place == tutti || $PREFIX == -* ]]; then compadd -- ${{=offers}}; else _files; fi
"#,
            case_statement(&commands, &places)
        ),
        Some("fish") => fish(&places),
        _ => bail!("name one shell: {}", COMPLETIONS.arguments),
    })
}

/// Sets `offers` from `place`, in bash or zsh.
fn case_statement(commands: &str, places: &[(Vec<String>, Options)]) -> String {
    let arm = |(names, offers): &(Vec<String>, Options)| {
        let words: Vec<_> = offers.iter().map(|(word, _)| word.as_str()).collect();
        format!("    '{}') offers='{}' ;;\n", names.join("' | '"), words.join(" "))
    };
    format!(
        "    case $place in\n    tutti) offers='{commands}' ;;\n{}    esac\n",
        places.iter().map(arm).collect::<String>()
    )
}

fn fish(places: &[(Vec<String>, Options)]) -> String {
    let described = |help: &str| format!("-d '{}'\n", help.replace('\\', r"\\").replace('\'', r"\'"));
    let command = |it: &Subcommand| {
        format!("complete -c tutti -f -n __fish_use_subcommand -a {} {}", it.name, described(it.summary))
    };
    let mut script: String = SUBCOMMANDS.iter().map(command).collect();
    for (names, offers) in places {
        let place = match names[0].strip_prefix("tutti ") {
            Some(name) => format!("-c tutti -n '__fish_seen_subcommand_from {name}'"),
            None => format!("-c {}", names.join(" -c ")),
        };
        for (word, help) in offers {
            let kind = if word.starts_with("--") { "-l" } else { "-o" };
            script +=
                &format!("complete {place} {kind} {} {}", word.trim_matches(['-', '=']), described(help));
        }
    }
    script
}

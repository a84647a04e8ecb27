//! The compiler wrappers, which add Tutti's flags to a compiler's, and tell build systems what those are.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};
use tutti_layout::{Abi, Language};

use crate::{VERSION, columns, print, tree};

/// What follows a wrapper's name.
pub const ARGUMENTS: &str = "[OPTION | COMPILER ARGUMENT]...";

/// The wrappers' own options. Each also works with two dashes. Everything else goes to the compiler.
pub const OPTIONS: &[(&str, &str)] = &[
    ("-show, -showme", "print the command and do not run it"),
    ("-compile-info, -link-info", "print the command for compiling, or for linking"),
    ("-showme:compile, -showme:link", "print the flags alone; also -show-compile-info and -show-link-info"),
    ("-showme:incdirs, -showme:libdirs", "print the folder of the headers, or of the library"),
    ("-showme:libs, -showme:command", "print the libraries' names, or the compiler's"),
    ("-showme:version, -showme:help", "print Tutti's version, or this text"),
    (
        "-cc=, -cxx=, -fc=COMPILER",
        "use this compiler; also TUTTI_CC, TUTTI_CXX, TUTTI_FC and the vendors' variables",
    ),
    ("-tutti-abi=NAME", "build for the mpich, openmpi or standard ABI; also TUTTI_ABI"),
];

/// The compiler's options that stop it before it links.
const NOT_LINKING: &[&str] = &["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"];

/// How the compiler of one language is chosen.
struct Toolchain {
    default: &'static str,
    /// In lower case these are options, and after a vendor's prefix they are variables.
    keys: &'static [&'static str],
}

impl Toolchain {
    fn of(language: Language) -> Toolchain {
        match language {
            Language::C => Toolchain { default: "cc", keys: &["CC"] },
            Language::Cxx => Toolchain { default: "c++", keys: &["CXX"] },
            Language::Fortran => Toolchain { default: "gfortran", keys: &["FC", "F90", "F77"] },
        }
    }

    fn chosen_by_environment(&self) -> Option<String> {
        let variables = |vendor| self.keys.iter().map(move |key| format!("{vendor}_{key}"));
        let names = ["TUTTI", "MPICH", "OMPI", "I_MPI"].into_iter().flat_map(variables);
        names.filter_map(|name| env::var(name).ok()).find(|value| !value.trim().is_empty())
    }
}

/// A wrapper's command line, taken apart.
struct Invocation {
    /// May have several words, as in `ccache gcc`.
    compiler: String,
    language: Language,
    abi: Abi,
    /// The option that asks a question, without its dashes.
    query: Option<String>,
    passed_on: Vec<OsString>,
    root: PathBuf,
}

/// Runs the wrapper called `name`.
pub fn run(name: &str, language: Language, abi: Abi, arguments: Vec<OsString>) -> Result<ExitCode> {
    let toolchain = Toolchain::of(language);
    let invocation = Invocation::parse(language, abi, arguments)?;
    if let Some(query) = &invocation.query {
        return print(&(invocation.answer(name, query)? + "\n"));
    }
    let library = invocation.library_folder().join(invocation.abi.soname());
    ensure!(
        library.exists(),
        "the {} ABI is not installed: there is no {}",
        invocation.abi,
        library.display()
    );
    let words = invocation.command(invocation.has_inputs() && invocation.links());
    let error = Command::new(&words[0]).args(&words[1..]).exec();
    let variable = toolchain.keys[0];
    bail!(
        "cannot run the compiler `{}`: {error}; install it, or name another in TUTTI_{variable}",
        words[0].display()
    )
}

impl Invocation {
    fn parse(language: Language, mut abi: Abi, arguments: Vec<OsString>) -> Result<Invocation> {
        let toolchain = Toolchain::of(language);
        // A wrapper whose name says which ABI it is for does not listen to the environment.
        if let (Abi::Mpich, Some(name)) = (abi, env::var("TUTTI_ABI").ok().filter(|name| !name.is_empty())) {
            abi = name.parse().with_context(|| format!("TUTTI_ABI is {name:?}"))?;
        }
        let mut compiler = toolchain.chosen_by_environment().unwrap_or_else(|| toolchain.default.into());
        let (mut query, mut passed_on) = (None, Vec::new());
        for argument in arguments {
            let option = argument.to_str().and_then(|text| text.strip_prefix('-')).unwrap_or_default();
            let option = option.strip_prefix('-').unwrap_or(option);
            match option.split_once('=').unwrap_or((option, "")) {
                ("tutti-abi", name) => {
                    abi = name.parse().with_context(|| format!("there is no ABI {name:?}"))?
                }
                ("mpi-abi" | "mpi_abi", "") => abi = Abi::Standard,
                (key, value)
                    if option.contains('=')
                        && toolchain.keys.iter().any(|it| it.eq_ignore_ascii_case(key)) =>
                {
                    ensure!(!value.trim().is_empty(), "-{key}= needs the name of a compiler");
                    compiler = value.into();
                }
                _ if is_query(option) => query = Some(option.replace('_', "-")),
                _ => passed_on.push(argument),
            }
        }
        Ok(Invocation { compiler, language, abi, query, passed_on, root: tree::root()? })
    }

    /// Without inputs the user is asking the compiler something, such as `-v`, and a library would make it link.
    fn has_inputs(&self) -> bool {
        self.passed_on.iter().any(|word| word == "-" || !word.as_encoded_bytes().starts_with(b"-"))
    }

    fn links(&self) -> bool {
        !self.passed_on.iter().any(|word| NOT_LINKING.iter().any(|option| word == option))
    }

    fn include_folder(&self) -> PathBuf {
        self.root.join(self.abi.include_folder())
    }

    fn library_folder(&self) -> PathBuf {
        self.root.join("lib")
    }

    fn compile_flags(&self) -> Vec<OsString> {
        // Modules that the user has compiled for another gfortran must be found before ours.
        let modules = env::var_os("TUTTI_FORTRAN_MODULES")
            .filter(|it| self.language == Language::Fortran && !it.is_empty());
        modules
            .map(PathBuf::from)
            .into_iter()
            .chain([self.include_folder()])
            .map(|folder| flag("-I", &folder))
            .collect()
    }

    /// The names that follow `-l`. A tree that was built with no C++ compiler has no library of the C++ bindings.
    fn libraries(&self) -> impl Iterator<Item = &'static str> {
        let bindings = self.abi.cxx_link_names()[0];
        let has_bindings = self.language == Language::Cxx
            && self.library_folder().join(format!("lib{bindings}.so")).exists();
        has_bindings.then_some(bindings).into_iter().chain([self.abi.link_name()])
    }

    fn library_flags(&self) -> Vec<OsString> {
        self.libraries().map(|name| format!("-l{name}").into()).collect()
    }

    fn search_flags(&self) -> Vec<OsString> {
        let folder = self.library_folder();
        // New tags make the path a DT_RUNPATH, which LD_LIBRARY_PATH can override.
        vec![flag("-L", &folder), flag("-Wl,-rpath,", &folder), "-Wl,--enable-new-dtags".into()]
    }

    fn command(&self, linking: bool) -> Vec<OsString> {
        let mut words = match self.compiler.as_str() {
            path if Path::new(path).is_file() => vec![path.into()],
            line => line.split_whitespace().map(OsString::from).collect::<Vec<_>>(),
        };
        if self.language == Language::Fortran && refuses_mismatches(&words) {
            words.push("-fallow-argument-mismatch".into());
        }
        // Our folders come first, so that another MPI in a folder of the user's is not found before Tutti. The
        // libraries come last, so that a profiler among the user's libraries is.
        let (search, libraries) =
            if linking { (self.search_flags(), self.library_flags()) } else { Default::default() };
        words.extend([self.compile_flags(), search, self.passed_on.clone(), libraries].concat());
        words
    }

    fn answer(&self, name: &str, query: &str) -> Result<String> {
        let words = match query {
            "show" | "showme" => self.command(self.links()),
            "compile-info" => self.command(false),
            "link-info" => self.command(true),
            "showme:compile" | "show-compile-info" => self.compile_flags(),
            "showme:link" | "show-link-info" => [self.search_flags(), self.library_flags()].concat(),
            "showme:incdirs" => vec![self.include_folder().into()],
            "showme:libdirs" => vec![self.library_folder().into()],
            "showme:libs" => self.libraries().map(Into::into).collect(),
            "showme:command" => return Ok(self.compiler.clone()),
            "showme:version" => return Ok(format!("{name}: Tutti {VERSION}")),
            "showme:help" => {
                let options = columns(OPTIONS.iter().copied());
                return Ok(format!("Usage: {name} {ARGUMENTS}\n{}", options.trim_end()));
            }
            _ => bail!("there is no option -{query}; -showme:help lists them"),
        };
        Ok(words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" "))
    }
}

/// Whether this is gfortran 10 or later, which by default refuses a file that includes `mpif.h` and passes buffers
/// of two types to one routine.
fn refuses_mismatches(compiler: &[OsString]) -> bool {
    let version = || {
        let answer = Command::new(&compiler[0]).args(&compiler[1..]).arg("-dumpversion").output().ok()?;
        String::from_utf8(answer.stdout).ok()?.trim().split('.').next()?.parse::<u32>().ok()
    };
    let is_gfortran = |word: &OsString| {
        Path::new(word).file_name().is_some_and(|name| name.to_string_lossy().contains("gfortran"))
    };
    compiler.iter().any(is_gfortran) && version().is_some_and(|major| major >= 10)
}

fn is_query(option: &str) -> bool {
    let queries = ["show", "showme", "compile-info", "link-info", "show-compile-info", "show-link-info"];
    option.starts_with("showme:") || queries.contains(&option.replace('_', "-").as_str())
}

fn flag(option: &str, path: &Path) -> OsString {
    [option.as_ref(), path.as_os_str()].into_iter().collect()
}

/// Quotes a word for the shell. An option stays outside the quotes, which is the form that CMake reads.
fn quote(word: &OsStr) -> String {
    let word = word.to_string_lossy();
    if !word.is_empty() && word.chars().all(|it| it.is_alphanumeric() || "+,-./:=@_%".contains(it)) {
        return word.into();
    }
    let option = ["-I", "-L", "-Wl,"].into_iter().find(|option| word.starts_with(option)).unwrap_or_default();
    let escape = |it: char| if "\"$\\`".contains(it) { format!("\\{it}") } else { it.to_string() };
    format!("{option}\"{}\"", word[option.len()..].chars().map(escape).collect::<String>())
}

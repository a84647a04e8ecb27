//! Command lines, and what they ask for.

use std::collections::HashSet;

use super::names::{Effect, MCA_NAMES, VARIABLES};
use super::values::duration;
use super::*;

fn parse(line: &str) -> Result<Request, String> {
    Request::parse(split_words(line)?.into_iter().map(OsString::from).collect())
}

fn pairs(variables: &[(OsString, OsString)]) -> Vec<String> {
    variables.iter().map(|(name, value)| format!("{}={}", name.display(), value.display())).collect()
}

#[test]
fn options_belong_to_the_program_that_follows_them() {
    let request =
        parse("-genv A 1 : -np 2 -env B=2 -wdir /w a -n 9 : --n=3 -H x:2 -H y -x C=a=b -- -b").unwrap();
    let [first, second] = &request.programs[..] else { panic!("{request:?}") };
    assert_eq!((first.count, &first.args[..]), (2, &["-n".into(), "9".into()][..]));
    assert_eq!((pairs(&first.env), first.wdir.as_deref()), (vec!["B=2".into()], Some(Path::new("/w"))));
    assert_eq!((second.count, second.command.as_os_str()), (3, OsStr::new("-b")));
    assert_eq!((request.sections[1].host_lists.len(), pairs(&second.env)), (2, vec!["C=a=b".into()]));
    assert_eq!(pairs(&request.env), ["A=1", "C=a=b"]);
}

#[test]
fn horovods_command_line_is_accepted() {
    let line = "--allow-run-as-root --tag-output -np 4 -H a:2,b:2 -bind-to none -map-by slot -mca pml ob1 \
                -mca btl ^openib -mca plm_rsh_args '-p 22' -x NCCL_DEBUG=INFO -x PATH python train.py";
    let request = parse(line).unwrap();
    assert_eq!(request.settings[2], ("plm_rsh_args".into(), "-p 22".into()));
    assert_eq!(request.env.len(), 2);
}

#[test]
fn a_mistake_gets_one_line_that_names_it() {
    for (line, expected) in [
        ("", "say which program"),
        ("a : -n 2", "say which program"),
        ("-n 2 : a", "no program before"),
        ("-n", "-n needs COUNT"),
        ("-n 0 a", "-n: `0` is not a whole number"),
        ("-np two a", "`two`"),
        ("--tag-ouptut a", "did you mean --tag-output?"),
        ("--frobnicate a", "no option --frobnicate"),
        ("- a", "no option -"),
        ("--tag-output=1 a", "takes no value"),
        ("--mca btl", "needs NAME VALUE"),
        ("--timeout -3 a", "not a number of seconds"),
        ("--timeout inf a", "not a number of seconds"),
        ("--stdin some a", "not a rank"),
        ("--bind-to chair a", "chair"),
        ("-x =1 a", "needs a name"),
        ("--xterm 0 a", "--xterm is not supported. Put the tool before the program"),
        ("--cpu-set 3-1 a", "list of CPUs"),
        ("--output loud a", "`loud` is not one of tag"),
        ("--prepend-env PATH /x a", "as in PATH[:]"),
        ("-rankmap (0,2) a", "(FIRST,HOSTS,RANKS)"),
        ("--app /no/such", "cannot read /no/such"),
    ] {
        let error = parse(line).unwrap_err();
        assert!(error.contains(expected) && !error.contains('\n'), "{line}: {error}");
    }
}

#[test]
fn times_take_several_forms() {
    let seconds = |text: &str| duration(text.as_ref()).unwrap().map(|time| time.as_secs_f64());
    assert_eq!(["0", "0.5", "2:03", "1:00:00"].map(seconds), [None, Some(0.5), Some(123.0), Some(3600.0)]);
}

#[test]
fn no_two_options_share_a_name() {
    let mut seen = HashSet::new();
    for name in OPTIONS.iter().flat_map(|flag| flag.names) {
        assert!(seen.insert(name), "{name}");
    }
}

#[test]
fn no_two_rows_share_a_name_and_each_leads_to_a_real_option_or_setting() {
    let mut seen = HashSet::new();
    for row in VARIABLES.iter().chain(MCA_NAMES) {
        row.names.split_whitespace().for_each(|name| assert!(seen.insert(name), "{name}"));
        let takes = |name: &str| {
            Flag::named(name).filter(|it| it.support == Support::Works).map(|it| it.values.len())
        };
        match row.effect {
            Effect::Value(option) => assert_eq!(takes(option), Some(1), "{option}"),
            Effect::Switch(words) => {
                let words = split_words(words).unwrap();
                assert_eq!(takes(&words[0]), Some(words.len() - 1), "{words:?}");
            }
            Effect::Setting(name) => {
                let mut declared = crate::SETTINGS.iter().chain(tutti_pmi::SETTINGS);
                assert!(declared.any(|spec| spec.name == name), "{name}");
            }
            _ => {}
        }
    }
    for name in [OPEN_MPI_ONLY, OPEN_MPI_WITH_TWO_DASHES].iter().flat_map(|list| list.split(' ')) {
        assert!(Flag::named(name).is_some(), "{name}");
    }
    for name in FOR_ALL_PROGRAMS.split(' ') {
        assert!(
            Flag::named(name).is_some_and(|flag| flag.names[0] == name && flag.values.len() == 1),
            "{name}"
        );
    }
}

#[test]
fn the_reference_page_is_current() {
    let page = tutti_harness::repository().join("docs/generated/launchers.md");
    if std::env::var_os("TUTTI_TEST_BLESS").is_some() {
        std::fs::write(&page, reference()).unwrap();
    }
    assert!(std::fs::read_to_string(page).unwrap() == reference(), "run this test with TUTTI_TEST_BLESS=1");
}

/// The request of a command `line` that runs with `variables`, which are written as in a shell.
fn with_variables(variables: &str, line: &str) -> Result<Request, String> {
    let pair = |word: &String| word.split_once('=').map(|(name, value)| (name.into(), value.into()));
    let variables: Vec<(OsString, OsString)> = split_words(variables)?.iter().filter_map(pair).collect();
    let (mut request, registry) =
        (parse(line)?, tutti_params::Registry::from_variables(variables.clone()).unwrap());
    for (name, value) in &request.settings {
        registry.set(name, value, tutti_params::Source::CommandLine).unwrap();
    }
    registry.register(crate::SETTINGS).unwrap();
    request.take_variables(&registry, variables).map(|()| request)
}

#[test]
fn variables_hold_where_the_options_say_nothing() {
    for (variables, line, expected) in [
        ("OMPI_MCA_rmaps_base_mapping_policy=node", "--bind-to core a", "map-by=node bind-to=core"),
        ("OMPI_MCA_rmaps_base_mapping_policy=node", "--map-by slot a", "map-by=slot"),
        ("PRTE_MCA_rmaps_default_mapping_policy=numa", "--mca mapby package a", "map-by=socket"),
        ("OMPI_MCA_rmaps_base_bynode=1", "--mca rmaps_base_bynode 0 a", "map-by=slot"),
        ("OMPI_MCA_hwloc_base_binding_policy=none", "--map-by slot:pe=2 a", "map-by=slot:pe=2"),
        ("I_MPI_PERHOST=2", "-ppn 3 a", "map-by=slot map-by=ppr:3:node"),
        ("I_MPI_PIN_ORDER=scatter", "-ppn 3 a", "map-by=socket map-by=ppr:3:node"),
        ("I_MPI_PIN_DOMAIN=omp OMP_NUM_THREADS=2", "-genv OMP_NUM_THREADS 4 a", "map-by=slot pin=domains/4"),
        ("I_MPI_PIN_DOMAIN=[0x55,100]", "a", "map-by=slot pin=repeated/0,2,4,6/8"),
        ("I_MPI_PIN_DOMAIN=sock I_MPI_PIN_PROCESSOR_LIST=1", "a", "map-by=slot bind-to=socket"),
        ("I_MPI_PIN=off I_MPI_PIN_DOMAIN=4", "a", "map-by=slot bind-to=none"),
        ("", "-env I_MPI_PIN_PROCESSOR_LIST 3,0-1 a", "map-by=slot pin=repeated/3/0/1"),
        ("HYDRA_BINDING=user:0+1,2", "a", "map-by=slot pin=once/0-1/2"),
    ] {
        let request = with_variables(variables, line).unwrap();
        assert_eq!(
            (request.placement.to_string(), request.warnings),
            (expected.into(), vec![]),
            "{variables}"
        );
    }
}

#[test]
fn what_has_no_effect_draws_one_message() {
    for (variables, line, expected) in [
        ("", "-membind interleave:0 a", "ignoring -membind. Memory is not bound."),
        ("HYDRA_MEMBIND=interleave:0", "a", "ignoring HYDRA_MEMBIND. Memory is not bound."),
        ("I_MPI_PIN_DOMAIN=4:scatter", "a", "ignoring I_MPI_PIN_DOMAIN: of the layouts only compact"),
        ("I_MPI_PIN_NOVELTY=1", "a", "ignoring I_MPI_PIN_NOVELTY. Tutti does not know it."),
        ("", "--mca rmaps_base_novelty 1 a", "ignoring rmaps_base_novelty, from the command line."),
        ("", "--mca rmaps_base_mapping_policy dist:span a", "expected one of hwthread"),
        ("OMPI_MCA_odls_base_sigkill_timeout=soon", "a", "expected a whole number from 0"),
        ("", "--timeout 1 a : --timeout 2 b", "ignoring --timeout 1. That option holds for all programs"),
        ("HYDRA_LAUNCHER_EXEC=/opt/bin/qrsh", "a", "qrsh does not take a host and a command"),
        ("", "-env I_MPI_PIN_DOMAIN core a : b", "ignoring I_MPI_PIN_DOMAIN for one program."),
    ] {
        let request = with_variables(variables, line).unwrap();
        assert!(matches!(&request.warnings[..], [only] if only.contains(expected)), "{:?}", request.warnings);
        assert_eq!(request.placement, Policy::default());
    }
    let defaults =
        "HYDRA_MEMBIND=none I_MPI_PIN_RESPECT_CPUSET=on OMPI_MCA_orte_max_restarts=0 OMPI_MCA_plm=isolated";
    assert_eq!(with_variables(defaults, "a").unwrap().warnings, [""; 0]);
}

#[test]
fn a_time_limit_comes_from_any_launchers_variable() {
    let seconds =
        |variables, line| with_variables(variables, line).map(|it| it.timeout.map(|it| it.as_secs()));
    assert_eq!(seconds("I_MPI_JOB_TIMEOUT=7", "a"), Ok(Some(7)));
    assert_eq!(seconds("MPIEXEC_TIMEOUT=-1", "a"), Ok(None));
    assert_eq!(seconds("MPIEXEC_TIMEOUT=soon", "--timeout 3 a"), Ok(Some(3)));
    assert_eq!(
        seconds("MPIEXEC_TIMEOUT=soon", "a"),
        Err("MPIEXEC_TIMEOUT: `soon` is not a number of seconds".into())
    );
}

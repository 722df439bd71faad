//! Chooses the tests to run, enters a sandbox with what they need, and runs several at a time.

use std::process::ExitCode;
use std::sync::{Arc, RwLock};

use anyhow::Result;
use libtest_mimic::{Arguments, Completion, Trial};
use podsyncer_lab::sandbox::NodeNeed;
use podsyncer_lab::{Case, Host, Lab, Sandbox, Setup, switch};

/// Tests mostly wait, so more of them run at once than a small machine has cores.
const THREADS: usize = 5;
/// The chart's tests come first, and hold this while they run. Their control planes take all of a small machine, and with
/// more beside them, Leases lapse.
static CHART_TESTS: RwLock<()> = RwLock::new(());

pub struct Test {
    pub name: &'static str,
    pub setup: Setup,
    pub body: fn(&Case) -> Result<()>,
}

/// Lists a module's tests under the setups they need. A test that is left out is reported as dead code.
macro_rules! tests {
    ($($setup:expr => [$($test:ident),+ $(,)?]),+ $(,)?) => {
        pub fn tests() -> Vec<crate::runner::Test> {
            vec![$($(crate::runner::Test {
                name: concat!(module_path!(), "::", stringify!($test)).trim_start_matches("e2e::"),
                setup: $setup,
                body: $test,
            }),+),+]
        }
    };
}

pub fn run(mut tests: Vec<Test>) -> Result<ExitCode> {
    let (mut arguments, filters) = parse_arguments();
    arguments.test_threads.get_or_insert(THREADS);
    let native = switch("LAB_NATIVE");
    let matches = |name: &str, word: &String| if arguments.exact { name == word } else { name.contains(word) };
    tests.retain(|test| {
        (filters.is_empty() || filters.iter().any(|word| matches(test.name, word)))
            && !arguments.skip.iter().any(|word| matches(test.name, word))
            && (test.setup.holds_natively || !native)
    });
    if tests.is_empty() || arguments.list || arguments.ignored {
        let names = tests.iter().map(|test| Trial::test(test.name, || Ok(()))).collect();
        return Ok(libtest_mimic::run(&arguments, names).exit_code());
    }

    if !native {
        podsyncer_lab::syncer::program()?;
    }
    let needs_node = |test: &Test| test.setup.host == Host::Node;
    let mut versions: Vec<_> = tests.iter().flat_map(|test| test.setup.versions()).collect();
    versions.sort_unstable();
    versions.dedup();
    let sandbox =
        Sandbox::enter(&versions, if tests.iter().any(needs_node) { NodeNeed::Wanted } else { NodeNeed::Unused })?;

    let lab = Arc::new(Lab::new(sandbox, native));
    let trial = |test: Test| {
        let lab = Arc::clone(&lab);
        Trial::ignorable_test(test.name, move || match sandbox.unisolated().filter(|_| needs_node(&test)) {
            Some(reason) if switch("CI") => Err(format!("CI may skip nothing, and {reason}").into()),
            Some(_) => Ok(Completion::ignored_with("skipped: needs a real node")),
            None => {
                let running = test.name.starts_with("chart::").then(|| CHART_TESTS.read());
                if running.is_none() {
                    drop(CHART_TESTS.write());
                }
                Ok(lab.run(test.setup, test.body).map(|()| Completion::Completed).map_err(|e| format!("{e:#}"))?)
            }
        })
    };
    let conclusion = libtest_mimic::run(&arguments, tests.into_iter().map(trial).collect());
    if let (Some(reason), skipped @ 1..) = (sandbox.unisolated(), conclusion.num_ignored) {
        println!("The {skipped} tests marked above were skipped: {reason}.\n");
    }
    Ok(conclusion.exit_code())
}

/// Splits off the name filters: libtest takes any number of them, but its mimic only one.
fn parse_arguments() -> (Arguments, Vec<String>) {
    let takes_value = ["--color", "--format", "--logfile", "--skip", "--test-threads", "-Z"];
    let (mut options, mut filters) = (Vec::<String>::new(), Vec::new());
    for word in std::env::args() {
        let is_filter =
            !word.starts_with('-') && options.last().is_some_and(|last| !takes_value.contains(&last.as_str()));
        if is_filter { &mut filters } else { &mut options }.push(word);
    }
    (Arguments::from_iter(options), filters)
}

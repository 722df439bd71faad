//! Chooses the tests to run, enters a sandbox with what they need, and runs several at a time.

mod schedule;

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use anyhow::Result;
use libtest_mimic::{Arguments, Completion, Trial};
use podsyncer_lab::sandbox::NodeNeed;
use podsyncer_lab::tools::catalog;
use podsyncer_lab::{Case, Host, Lab, Sandbox, Setup, switch};

use self::schedule::{Kind, Schedule};

pub struct Test {
    pub name: &'static str,
    pub body: Body,
}

pub enum Body {
    InCluster(Setup, fn(&Case) -> Result<()>),
    Alone(fn(&Sandbox) -> Result<()>),
}

impl Test {
    fn setup(&self) -> Option<Setup> {
        match self.body {
            Body::InCluster(setup, _) => Some(setup),
            Body::Alone(_) => None,
        }
    }

    fn needs_node(&self) -> bool {
        self.setup()
            .is_some_and(|setup| setup.host.has_real_nodes())
    }

    fn kind(&self) -> Kind {
        match self.setup().map(|setup| setup.host) {
            Some(Host::Node) if self.name.starts_with("chart::") => Kind::Story,
            Some(Host::TwoMachines) => Kind::Machines,
            _ => Kind::Plain,
        }
    }
}

/// What [`tests!`] lists tests under.
pub trait Needs {
    /// What such a test is given.
    type Given;

    fn body(self, test: fn(&Self::Given) -> Result<()>) -> Body;
}

impl Needs for Setup {
    type Given = Case;

    fn body(self, test: fn(&Case) -> Result<()>) -> Body {
        Body::InCluster(self, test)
    }
}

/// The setup of a test that only runs tools, such as `helm template`.
pub struct NoCluster;

impl Needs for NoCluster {
    type Given = Sandbox;

    fn body(self, test: fn(&Sandbox) -> Result<()>) -> Body {
        Body::Alone(test)
    }
}

/// Lists a module's tests under the setups they need. A test that is left out is reported as dead
/// code.
macro_rules! tests {
    ($($setup:expr => [$($test:ident),+ $(,)?]),+ $(,)?) => {
        pub fn tests() -> Vec<crate::runner::Test> {
            vec![$($(crate::runner::Test {
                name: concat!(module_path!(), "::", stringify!($test)).trim_start_matches("e2e::"),
                body: crate::runner::Needs::body($setup, $test),
            }),+),+]
        }
    };
}

pub fn run(mut tests: Vec<Test>) -> Result<ExitCode> {
    let (mut arguments, filters) = parse_arguments();
    arguments.test_threads.get_or_insert(schedule::THREADS);
    let native = switch("LAB_NATIVE");
    let matches = |name: &str, word: &String| {
        if arguments.exact {
            name == word
        } else {
            name.contains(word)
        }
    };
    tests.retain(|test| {
        (filters.is_empty() || filters.iter().any(|word| matches(test.name, word)))
            && !arguments.skip.iter().any(|word| matches(test.name, word))
            && (!native || test.setup().is_some_and(|setup| setup.holds_natively))
    });
    if tests.is_empty() || arguments.list || arguments.ignored {
        let names = tests
            .iter()
            .map(|test| Trial::test(test.name, || Ok(())))
            .collect();
        return Ok(libtest_mimic::run(&arguments, names).exit_code());
    }

    if !native {
        podsyncer_lab::syncer::program()?;
    }
    let sandbox = enter_sandbox(&tests)?;
    if switch("LAB_INSTALL_ONLY") {
        return Ok(ExitCode::SUCCESS);
    }

    let on_machines = tests.iter().filter(|test| test.kind() == Kind::Machines);
    let run = Arc::new(Run {
        lab: Lab::new(sandbox, native),
        sandbox,
        schedule: Schedule::default(),
        left_on_machines: on_machines.count().into(),
        began: Instant::now(),
    });
    let trial = |(rank, test): (usize, Test)| {
        let run = Arc::clone(&run);
        Trial::ignorable_test(test.name, move || {
            match sandbox.unisolated().filter(|_| test.needs_node()) {
                Some(reason) if switch("CI") => {
                    Err(format!("CI may skip nothing, and {reason}").into())
                }
                Some(_) => Ok(Completion::ignored_with("skipped: needs a real node")),
                None => Ok(run
                    .test(rank, &test)
                    .map(|()| Completion::Completed)
                    .map_err(|e| format!("{e:#}"))?),
            }
        })
    };
    let conclusion = libtest_mimic::run(
        &arguments,
        tests.into_iter().enumerate().map(trial).collect(),
    );
    if let (Some(reason), skipped @ 1..) = (sandbox.unisolated(), conclusion.num_ignored) {
        println!("The {skipped} tests marked above were skipped: {reason}.\n");
    }
    Ok(conclusion.exit_code())
}

fn enter_sandbox(tests: &[Test]) -> Result<&'static Sandbox> {
    let mut versions: Vec<_> = tests
        .iter()
        .filter_map(Test::setup)
        .flat_map(|setup| setup.versions())
        .collect();
    versions.sort_unstable();
    versions.dedup();
    let node = if tests.iter().any(Test::needs_node) {
        NodeNeed::Wanted
    } else {
        NodeNeed::Unused
    };
    let has_chart = tests.iter().any(|test| test.name.starts_with("chart::"));
    Sandbox::enter_with(
        &versions,
        node,
        if has_chart {
            catalog::chart_tests()
        } else {
            Vec::new()
        },
    )
}

/// What the tests of one run share.
struct Run {
    lab: Lab,
    sandbox: &'static Sandbox,
    schedule: Schedule,
    /// How many tests have yet to finish with the two machines.
    left_on_machines: AtomicUsize,
    began: Instant,
}

impl Run {
    fn test(&self, rank: usize, test: &Test) -> Result<()> {
        let _turn = self.schedule.turn(test.kind(), rank);
        let began = Instant::now();
        let outcome = match test.body {
            Body::InCluster(setup, body) => self.lab.run(setup, body),
            Body::Alone(body) => body(self.sandbox),
        };
        if test.kind() == Kind::Machines
            && self.left_on_machines.fetch_sub(1, Ordering::Relaxed) == 1
        {
            self.lab.stop_machines();
        }
        let seconds = began.elapsed().as_secs_f32();
        let start = (began - self.began).as_secs();
        // In one write, so that the harness's own lines don't cut it.
        let line = format!("time {seconds:5.1} s, from {start:4} s: {}\n", test.name);
        eprint!("{line}");
        outcome
    }
}

/// Splits off the name filters: libtest takes any number of them, but its mimic only one.
fn parse_arguments() -> (Arguments, Vec<String>) {
    let takes_value = [
        "--color",
        "--format",
        "--logfile",
        "--skip",
        "--test-threads",
        "-Z",
    ];
    let mut options = Vec::<String>::new();
    let mut filters = Vec::new();
    for word in std::env::args() {
        let is_filter = !word.starts_with('-')
            && options
                .last()
                .is_some_and(|last| !takes_value.contains(&last.as_str()));
        if is_filter {
            &mut filters
        } else {
            &mut options
        }
        .push(word);
    }
    (Arguments::from_iter(options), filters)
}

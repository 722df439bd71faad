//! End-to-end tests on real Kubernetes. They share one lab, and each has a namespace of its own.

#[macro_use]
mod runner;

mod changes;
mod config;
mod daemon;
mod deletion;
mod demo;
mod downward;
mod ephemeral;
mod kubelet_access;
mod logs;
mod pods;
mod skew;
mod streams;
mod tokens;

fn main() -> anyhow::Result<std::process::ExitCode> {
    // Tests start in this order, so the slowest topics come first.
    let topics = [
        logs::tests,
        skew::tests,
        daemon::tests,
        deletion::tests,
        ephemeral::tests,
        config::tests,
        tokens::tests,
        demo::tests,
        streams::tests,
        kubelet_access::tests,
        downward::tests,
        changes::tests,
        pods::tests,
    ];
    runner::run(topics.iter().flat_map(|tests| tests()).collect())
}

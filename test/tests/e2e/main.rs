//! End-to-end tests on real Kubernetes. They share one lab, and each has a namespace of its own.

#[macro_use]
mod runner;

mod addresses;
mod admission;
mod backlog;
mod backups;
mod balancers;
mod budgets;
mod changes;
mod chart;
mod checkpoints;
mod claims;
mod classes;
mod clients;
mod commands;
mod config;
mod daemon;
mod debugging;
mod deletion;
mod demo;
mod dns;
mod doctor;
mod downward;
mod environment;
mod ephemeral;
mod events;
mod failover;
mod faults;
mod hosts;
mod identity;
mod isolation;
mod kubelet_access;
mod listener;
mod logs;
mod machines;
mod manual;
mod meddling;
mod monitoring;
mod nodes;
mod odd_names;
mod pairing;
mod placement;
mod pods;
mod release;
mod restores;
mod retention;
mod scheduling;
mod security;
mod services;
mod shaping;
mod skew;
mod streams;
mod sync;
mod tokens;
mod upgrade;
mod usage;
mod waiting;

fn main() -> anyhow::Result<std::process::ExitCode> {
    // Tests start in this order, so the slowest topics come first.
    let topics = [
        chart::tests,
        chart::fleet::tests,
        chart::restores::tests,
        chart::store::tests,
        chart::availability::tests,
        chart::upgrade::tests,
        machines::tests,
        upgrade::tests,
        clients::metrics_server::tests,
        usage::tests,
        sync::tests,
        logs::tests,
        faults::tests,
        backups::tests,
        backups::faults::tests,
        checkpoints::tests,
        waiting::tests,
        skew::tests,
        hosts::tests,
        hosts::certificates::tests,
        hosts::families::tests,
        hosts::newer::tests,
        monitoring::tests,
        clients::operator::tests,
        clients::prometheus::tests,
        clients::tests,
        doctor::tests,
        debugging::ending::tests,
        debugging::sessions::tests,
        debugging::copies::tests,
        debugging::lending::tests,
        debugging::audit::tests,
        debugging::policy::tests,
        debugging::hanging::tests,
        debugging::inheriting::tests,
        shaping::tests,
        commands::tests,
        release::tests,
        failover::tests,
        restores::tests,
        pairing::tests,
        retention::tests,
        balancers::tests,
        admission::tests,
        identity::tests,
        nodes::tests,
        nodes::addresses::tests,
        placement::tests,
        classes::tests,
        addresses::tests,
        daemon::tests,
        backlog::tests,
        listener::tests,
        isolation::tests,
        security::tests,
        meddling::tests,
        dns::tests,
        claims::tests,
        budgets::tests,
        deletion::tests,
        ephemeral::tests,
        config::tests,
        tokens::tests,
        demo::tests,
        services::tests,
        scheduling::tests,
        environment::tests,
        events::tests,
        odd_names::tests,
        streams::tests,
        kubelet_access::tests,
        downward::tests,
        changes::tests,
        pods::tests,
        chart::rendering::tests,
        chart::formats::tests,
    ];
    runner::run(topics.iter().flat_map(|tests| tests()).collect())
}

//! A tenant from `create --ttl`.

use anyhow::{Result, ensure};
use podsyncer_lab::api::namespaced;
use podsyncer_lab::command::Run;
use podsyncer_lab::wait;
use serde_json::json;

use super::converge::footprint;
use crate::chart::operator::Operator;

/// It deletes `brief`, whose expiry has by now been through upgrades.
pub fn tenant_sleeps_at_its_time_and_is_deleted(
    brief: &Operator,
    lasting: &Operator,
) -> Result<()> {
    let delete = |answer| {
        let mut command = brief.podsyncer()?;
        command
            .args(["delete", "--expired", "--delete-claims"])
            .finish(answer)
    };
    let deletes_none = || {
        let said = delete("y\n")?;
        ensure!(
            said.code == Some(0) && said.stderr.contains("No tenant has expired"),
            "{said:?}"
        );
        Ok(())
    };
    lasting.fails(&["extend", "--ttl=1s"], "does not expire")?;
    let before = footprint(brief)?;
    brief.run(&["extend", "--ttl=1d"])?;
    deletes_none()?;
    ensure!(footprint(brief)? == before);

    let user = brief.user();
    let hold = [
        "annotate",
        "namespace",
        "default",
        "podsyncer.dev/keep-awake=true",
    ];
    user.kubectl(&hold).read()?;
    brief.run(&["extend", "--ttl=2s"])?;
    wait::until("its control plane to stop", || {
        Ok(brief.own_pods("control-plane")?.is_empty())
    })?;
    let said = user.kubectl(&["get", "pods"]).finish("")?;
    ensure!(said.stderr.contains("expired at"), "{said:?}");
    brief.fails(&["wake"], "podsyncer extend")?;
    ensure!(brief.own_pods("control-plane")?.is_empty());

    let said = delete("n\n")?;
    ensure!(
        said.code == Some(1) && !brief.listed()?.is_null(),
        "{said:?}"
    );
    // As when the host's controllers are slow to clear up after a Service.
    let labels = json!({"podsyncer.dev/release": brief.name});
    let late = json!({"metadata": {"name": "late", "labels": labels}});
    let endpoints = namespaced(brief.namespace, "endpoints");
    brief.case.host.post(&endpoints, &late)?;
    let said = delete("y\n")?;
    ensure!(
        said.code == Some(0) && !said.stderr.contains("stays") && brief.listed()?.is_null(),
        "{said:?}"
    );
    ensure!(lasting.listed()?["state"] == "Running");
    deletes_none()?;
    let namespace = format!("/api/v1/namespaces/{}", brief.namespace);
    wait::until("its namespace to go", || {
        Ok(brief.case.host.find(&namespace)?.is_none())
    })
}

//! `upgrade` on many tenants, and one that can't work.

use std::panic::resume_unwind;

use anyhow::{Result, ensure};
use podsyncer_lab::command::Run;
use podsyncer_lab::objects::Fields;
use podsyncer_lab::wait;
use serde_json::{Value, json};

use crate::chart::operator::Operator;

/// Other tests have tenants on the same host.
const SELECTOR: &str = "--selector=story=fleet";

/// What the tenants have at first, and the changed file no longer has.
pub fn first_values() -> Value {
    json!({"labels": {"story": "fleet"}, "syncer": {"podAnnotations": {"edition": "first"}}})
}

/// Returns whether it succeeded, and all that it said.
fn upgrade_all(operator: &Operator, flags: &[&str]) -> Result<(bool, String)> {
    let mut command = operator.podsyncer()?;
    let said = command.args(["upgrade", SELECTOR]).args(flags).finish("")?;
    Ok((said.code == Some(0), said.stdout + &said.stderr))
}

/// Helm's revisions and the chart's pods.
pub fn footprint(operator: &Operator) -> Result<String> {
    let uids = "-o=jsonpath={.items[*].metadata.uid}";
    let revisions = ["get", "secrets", "-l=owner=helm", uids];
    let mut footprint = operator.on_host(&revisions).read()?;
    for component in ["control-plane", "syncer"] {
        let pods = operator.own_pods(component)?;
        footprint.extend(pods.iter().map(|pod| pod["metadata"]["uid"].text()));
    }
    Ok(footprint)
}

fn footprints(tenants: &[Operator]) -> Result<Vec<String>> {
    tenants.iter().map(footprint).collect()
}

/// `values` are the story's, without [`first_values`].
pub fn changed_file_reaches_all(tenants: &[Operator; 3], values: &Value) -> Result<()> {
    let [first, sleeper, third] = tenants;
    let mut changed = values.clone();
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}, "stringData": {"a": "hush"}});
    let note = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "note", "namespace": "annex"}});
    changed["manifests"] = [values["manifests"].items(), &[secret, note]]
        .concat()
        .into();
    let make_annex = |operator: &Operator| {
        let create = ["create", "namespace", "annex"];
        operator.user().kubectl(&create).read()
    };
    make_annex(first)?;
    make_annex(third)?;
    let file = first.values(&changed)?;
    let converge = |more: &[&str]| {
        let (is_done, said) = upgrade_all(first, &[&[&*file, "--reset-values"], more].concat())?;
        ensure!(is_done, "{said}");
        Ok(said)
    };
    sleeper.run(&["sleep", "--force"])?;

    let before = footprints(tenants)?;
    let said = converge(&["--dry-run"])?;
    for line in [
        r#"fleet-b: syncer.podAnnotations.edition: "first" -> (default)"#,
        "fleet-c: manifests: add Secret key",
        "fleet-a: change Deployment fleet-a-syncer",
    ] {
        ensure!(said.contains(line) && !said.contains("hush"), "{said}");
    }
    ensure!(footprints(tenants)? == before);

    let said = converge(&[])?;
    ensure!(
        said.contains("3 upgraded") && !said.contains("Waking"),
        "{said}"
    );
    ensure!(sleeper.listed()?["state"] == "Asleep");
    first.user().get("secrets/key")?;
    for operator in tenants {
        let syncers = operator.own_pods("syncer")?;
        ensure!(syncers[0]["metadata"]["annotations"]["edition"].is_null());
    }

    let before = footprints(tenants)?;
    let said = converge(&[])?;
    ensure!(said.contains("0 upgraded, 3 unchanged"), "{said}");
    ensure!(footprints(tenants)? == before);

    // It returns once the syncer has applied what it can, and names the rest each time.
    for _ in 0..2 {
        let said = sleeper.command(&["wake"])?.finish("")?;
        let warns = said.stderr.contains("could not apply ConfigMap note");
        ensure!(said.code == Some(0) && warns, "{said:?}");
        sleeper.user().get("secrets/key")?;
    }
    make_annex(sleeper)?;
    wait::retry("the rest of the manifests", || {
        let get = ["get", "configmap", "note", "-n=annex"];
        sleeper.user().kubectl(&get).read().map(drop)
    })
}

pub fn upgrade_that_cannot_work_changes_nothing(tenants: &[Operator; 3]) -> Result<()> {
    let before = footprints(tenants)?;
    let backup = "--set=backup.schedule=@daily,backup.secretName=absent";
    let image = "--set=image.tag=absent,image.pullPolicy=Never";
    for (flag, causes) in [
        (
            "--set=config.name=other",
            ["config.name can't change", "3 of 3"],
        ),
        (backup, ["the Secret absent", "Nothing was changed"]),
        (image, ["podsyncer:absent", "2 of 3 tenants not tried"]),
    ] {
        let (is_done, said) = upgrade_all(&tenants[0], &[flag])?;
        ensure!(
            !is_done && causes.iter().all(|it| said.contains(it)),
            "{said}"
        );
        ensure!(footprints(tenants)? == before, "{flag} changed a tenant");
    }
    ensure!(tenants[0].listed()?["state"] == "Running");
    Ok(())
}

pub fn loser_of_two_upgrades_is_told(operator: &Operator) -> Result<()> {
    let upgrade = |flag| operator.command(&["upgrade", flag])?.finish("");
    let (one, other) = std::thread::scope(|scope| {
        let one = scope.spawn(|| upgrade("--set=labels.one=1"));
        let other = upgrade("--set=labels.other=1");
        (
            one.join().unwrap_or_else(|panic| resume_unwind(panic)),
            other,
        )
    });
    let mut both = [one?, other?];
    both.sort_by_key(|said| said.code);
    let [winner, loser] = &both;
    ensure!(
        winner.code == Some(0) && loser.stderr.contains("someone else is upgrading"),
        "{both:?}"
    );
    Ok(())
}

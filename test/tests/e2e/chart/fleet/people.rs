//! People come and go, and nobody else notices.

use anyhow::{Result, ensure};
use podsyncer_lab::command::Run;
use podsyncer_lab::objects::Fields;
use podsyncer_lab::wait;
use serde_json::{Value, json};

use crate::chart::operator::Operator;
use crate::chart::user::User;

/// `yes` or `no`, or `unknown` if the API server does not know the user.
pub fn may(user: &User, action: &str) -> Result<String> {
    let said = user
        .kubectl(&["auth", "can-i"])
        .args(action.split(' '))
        .finish("")?;
    if said.stderr.contains("logged in") {
        return Ok("unknown".into());
    }
    ensure!(!said.stdout.is_empty(), "{said:?}");
    Ok(said.stdout.trim().into())
}

fn expect(user: &User, answers: &[(&str, &str)]) -> Result<()> {
    for (action, wanted) in answers {
        let found = may(user, action)?;
        ensure!(found == *wanted, "{action}: {found}");
    }
    Ok(())
}

fn listed(operator: &Operator) -> Result<Value> {
    let lines: Value = serde_json::from_str(&operator.run(&["users", "-o=json"])?)?;
    let brief = |line: &Value| json!([line["user"], line["role"], line["namespaces"]]);
    Ok(lines.items().iter().map(brief).collect())
}

/// How many client CAs the syncer's kubelet endpoint and extension API servers trust.
fn published(operator: &Operator) -> Result<usize> {
    let get = "get -n=kube-system configmap/extension-apiserver-authentication -o=jsonpath={.data.client-ca-file}";
    let all = operator.user().kubectl(&[]).args(get.split(' ')).read()?;
    Ok(all.matches("BEGIN CERTIFICATE").count())
}

/// Nothing here is retried, since each command returns only when it has taken effect.
pub fn one_is_revoked_and_the_others_keep_their_roles(operator: &Operator) -> Result<()> {
    let life = || {
        let pod = operator
            .own_pods("control-plane")?
            .pop()
            .unwrap_or_default();
        anyhow::Ok(pod["status"]["initContainerStatuses"][1]["containerID"].clone())
    };
    let before = life()?;
    let ci = operator.printed(&["--user=pipeline", "--role=ci"])?;
    ci.kubectl(&["create", "namespace", "people"]).read()?;
    let answers = [
        ("create customresourcedefinitions", "yes"),
        ("create rolebindings -n=people", "yes"),
        ("create clusterrolebindings", "no"),
    ];
    expect(&ci, &answers)?;

    let limited = ["connect", "--user=alice", "--role=edit", "--only-in=absent"];
    operator.fails(&limited, "has no namespace absent")?;
    let alice = operator.printed(&["--user=alice", "--role=edit", "--only-in=people"])?;
    let alices = [
        ("create pods -n=people", "yes"),
        ("list pods -n=default", "no"),
    ];
    expect(&alice, &alices)?;

    let bob = operator.printed(&["--user=bob", "--role=admin"])?;
    let binding = "create clusterrolebinding bob --clusterrole=cluster-admin --user=bob";
    bob.kubectl(&[]).args(binding.split(' ')).read()?;
    let all = json!([
        ["alice", "edit", ["people"]],
        ["bob", "admin", []],
        ["pipeline", "ci", []]
    ]);
    ensure!(listed(operator)? == all, "{}", listed(operator)?);
    wait::until_eq("each person's CA", &4, || published(operator))?;

    operator.fails(&["revoke", "--user=bob"], "nothing was revoked")?;
    operator.run(&["revoke", "--user=bob", "--yes"])?;
    expect(&bob, &[("list pods", "unknown")])?;
    expect(&alice, &alices)?;
    ensure!(published(operator)? == 3);
    ensure!(before.is_string() && life()? == before, "it restarted");
    for (user, cause) in [
        ("--user=bob", "no certificate of bob is on record"),
        ("--user=oidc:bob", "signs in through OIDC"),
        ("--user=admin", "one of the tenant's own users"),
    ] {
        operator.fails(&["revoke", user, "--yes"], cause)?;
    }

    operator.run(&["sleep", "--force"])?;
    operator.run(&["revoke", "--user=alice", "--yes"])?;
    let carol = operator.printed(&["--user=carol", "--role=view"])?;
    expect(&alice, &[("list pods", "unknown")])?;
    ensure!(operator.own_pods("control-plane")?.is_empty(), "it woke");
    carol.kubectl(&["get", "--raw=/api"]).read()?;
    operator.run(&["wake"])?;
    expect(&alice, &[("list pods", "unknown")])?;
    expect(&bob, &[("list pods", "unknown")])?;
    wait::until_eq("carol's CA in place of alice's", &3, || published(operator))
}

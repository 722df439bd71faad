//! Service-account tokens come from the virtual cluster.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::{SignedDuration, Timestamp};
use podsyncer_lab::objects::{Fields, app, named, pod};
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

use crate::config::mounting;

tests! {
    Setup::NODE => [
        mounted_credentials_are_those_of_the_pods_own_cluster,
        projected_token_has_the_audience_and_lifetime_asked_for,
        pod_that_declines_a_token_gets_none,
    ],
    Setup::NODE.synced() => [token_is_renewed_in_the_running_pod, token_is_in_no_pod_object_or_log],
    Setup::PLAYED.synced() => [renewal_is_due_at_four_fifths_of_the_real_lifetime, token_secret_goes_with_its_pod],
}

const CREDENTIALS: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

fn claims(token: &str) -> Result<Value> {
    let payload = token.split('.').nth(1).context("not a JWT")?;
    Ok(serde_json::from_slice(
        &BASE64_URL_SAFE_NO_PAD.decode(payload)?,
    )?)
}

/// A pod whose only token, `/vault/token`, lasts ten minutes.
fn vault_client() -> Value {
    let token = json!({"serviceAccountToken": {"path": "token", "audience": "vault", "expirationSeconds": 600}});
    mounting(
        "web",
        app(),
        &json!([{"name": "vault", "projected": {"sources": [token]}}]),
    )
    .with_spec(json!({"automountServiceAccountToken": false}))
}

pub fn token_secret_path(case: &Case, pod: &Value) -> Result<String> {
    let tenant = case.tenant()?;
    Ok(format!(
        "{}/podsyncer-{}.token-{}",
        tenant.host_collection("secrets"),
        tenant.name,
        pod["metadata"]["uid"].text()
    ))
}

fn time(secret: &Value, annotation: &str) -> Result<Timestamp> {
    Ok(
        secret["metadata"]["annotations"][format!("podsyncer.dev/{annotation}")]
            .text()
            .parse()?,
    )
}

fn review(case: &Case, spec: &Value) -> Result<Value> {
    Ok(case.api.post(
        "/apis/authentication.k8s.io/v1/tokenreviews",
        &json!({"spec": spec}),
    )?["status"]
        .take())
}

fn mounted_credentials_are_those_of_the_pods_own_cluster(case: &Case) -> Result<()> {
    case.create("serviceaccounts", &named("robot", json!({})))?;
    let web = case.run(&pod("web", app()).with_spec(json!({"serviceAccountName": "robot"})))?;
    let read = |file: &str| case.shell("web", &format!("cat {CREDENTIALS}/{file}"));

    let user = &review(case, &json!({"token": read("token")?}))?["user"];
    assert_eq!(
        user["username"],
        format!("system:serviceaccount:{}:robot", case.namespace)
    );
    assert_eq!(
        user["extra"]["authentication.kubernetes.io/pod-uid"][0],
        web["metadata"]["uid"]
    );
    assert_eq!(
        user["extra"]["authentication.kubernetes.io/node-name"][0],
        web["spec"]["nodeName"]
    );
    assert_eq!(read("namespace")?, case.namespace);
    assert_eq!(
        read("ca.crt")?,
        case.get("configmaps/kube-root-ca.crt")?["data"]["ca.crt"]
            .text()
            .trim()
    );
    Ok(())
}

fn projected_token_has_the_audience_and_lifetime_asked_for(case: &Case) -> Result<()> {
    case.run(&vault_client())?;
    let claims = claims(&case.shell("web", "cat /vault/token")?)?;
    assert_eq!(claims["aud"], json!(["vault"]));
    assert_eq!(
        claims["exp"],
        claims["iat"].as_i64().context("no time of issue")? + 600
    );
    assert_eq!(claims["kubernetes.io"]["pod"]["name"], "web");
    Ok(())
}

fn pod_that_declines_a_token_gets_none(case: &Case) -> Result<()> {
    case.run(&pod("web", app()).with_spec(json!({"automountServiceAccountToken": false})))?;
    assert_eq!(
        case.shell("web", &format!("[ -e {CREDENTIALS} ] || echo absent"))?,
        "absent"
    );
    Ok(())
}

fn token_is_renewed_in_the_running_pod(case: &Case) -> Result<()> {
    let path = token_secret_path(case, &case.run(&vault_client())?)?;
    let read = || case.shell("web", "cat /vault/token");
    let first = read()?;
    let before = case.host.get(&path)?;

    // The shortest token that an API server issues lasts ten minutes, so the stored time is brought
    // forward.
    let due = Timestamp::from_second(Timestamp::now().as_second() + 4)?;
    case.host.patch(
        &path,
        &json!({"metadata": {"annotations": {"podsyncer.dev/renew-at": due.to_string()}}}),
    )?;
    wait::until("a new token in the pod", || Ok(read()? != first))?;

    let second = read()?;
    let after = case.host.get(&path)?;
    assert!(
        claims(&second)?["iat"].as_i64() >= Some(due.as_second() - 1),
        "it was renewed before it was due"
    );
    assert_eq!(
        review(case, &json!({"token": second, "audiences": ["vault"]}))?["authenticated"],
        true
    );
    for annotation in ["renew-at", "expires-at"] {
        assert!(
            time(&after, annotation)? > time(&before, annotation)?,
            "{annotation} did not move"
        );
    }
    Ok(())
}

fn token_is_in_no_pod_object_or_log(case: &Case) -> Result<()> {
    let web = case.run(&pod("web", app()))?;
    let token = case.shell("web", &format!("cat {CREDENTIALS}/token"))?;
    assert_eq!(
        claims(&token)?["kubernetes.io"]["namespace"],
        case.namespace
    );
    let on_host = case.host.get(&case.host_path("pods/web"))?.to_string();
    assert!(
        !on_host.contains(r#""serviceAccountToken""#),
        "a token of the host is mounted: {on_host}"
    );
    for text in [web.to_string(), on_host, case.tenant()?.syncer.log()?] {
        assert!(!text.contains(&token));
    }
    Ok(())
}

fn renewal_is_due_at_four_fifths_of_the_real_lifetime(case: &Case) -> Result<()> {
    // The default token claims to last a year, but the API server's answer says an hour.
    for (pod, life) in [(vault_client(), 600), (pod("plain", app()), 3607)] {
        let began = Timestamp::now();
        let path = token_secret_path(case, &case.run(&pod)?)?;
        let secret = wait::retry("the token Secret", || case.host.get(&path))?;
        // The token was issued at some time between these two, and each of four steps may round a
        // second off.
        let issue =
            began - SignedDuration::from_secs(4)..=Timestamp::now() + SignedDuration::from_secs(2);
        for (annotation, seconds) in [("expires-at", life), ("renew-at", life * 4 / 5)] {
            let stored = time(&secret, annotation)?;
            assert!(
                issue.contains(&(stored - SignedDuration::from_secs(seconds))),
                "{annotation} is {stored}: {issue:?}"
            );
        }
    }
    Ok(())
}

fn token_secret_goes_with_its_pod(case: &Case) -> Result<()> {
    let path = token_secret_path(case, &case.run(&pod("web", app()))?)?;
    let secret = wait::retry("the token Secret", || case.host.get(&path))?;
    let on_host = case.host.get(&case.host_path("pods/web"))?;
    assert_eq!(
        secret["metadata"]["ownerReferences"][0]["uid"],
        on_host["metadata"]["uid"]
    );

    case.node().remove(&case.host_path("pods/web"))?;
    wait::until("the token Secret to go", || {
        Ok(case.host.find(&path)?.is_none())
    })
}

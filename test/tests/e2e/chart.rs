//! The Helm chart, installed on the real node with the image from `hack/image` and only the RBAC
//! that it ships.

mod access;
pub mod availability;
mod day_two;
mod exposure;
pub mod fleet;
pub mod formats;
mod keys;
mod network;
mod operator;
mod outside_etcd;
mod release;
pub mod rendering;
mod restic;
pub mod restores;
mod sleep;
pub mod store;
pub mod upgrade;
mod user;

use anyhow::{Result, ensure};
use day_two::commands_go_from_nothing_to_debug_backup_restore_and_delete;
use keys::certificates_renew_under_load_and_stay_revoked;
use operator::Operator;
use podsyncer_lab::api::namespaced;
use podsyncer_lab::command::Run;
use podsyncer_lab::image::IMAGE;
use podsyncer_lab::objects::{Fields, app, pod, server, service};
use podsyncer_lab::plane::Purpose;
use podsyncer_lab::stage::{Stage, both, checkout};
use podsyncer_lab::{Case, ControlPlane, Flavor, Setup, wait};
use release::Release;
use rendering::every_kind;
use serde_json::{Value, json};
use sleep::tenant_sleeps_and_wakes_with_nothing_lost;
use user::User;

tests! {
    Setup::NODE.synced() => [
        tenants_live_from_install_to_uninstall,
        commands_go_from_nothing_to_debug_backup_restore_and_delete,
        tenant_sleeps_and_wakes_with_nothing_lost,
        certificates_renew_under_load_and_stay_revoked,
        rights_that_the_manual_names_are_enough,
    ],
}

const NAMESPACE: &str = "chart";
const SECOND_NAMESPACE: &str = "chart-second";
const NAME: &str = "demo";

/// As long as Helm allows, and no valid start of a Service's name.
const AWKWARD_NAME: &str = "2nd.tenant-with-the-longest-name-that-helm-will-allow";

/// Calls the API server with the pod's token, at the address that every client library uses.
pub const CALL_API: &str = r#"cd /var/run/secrets/kubernetes.io/serviceaccount
    curl -sSf --max-time 3 --cacert ca.crt --oauth2-bearer "$(cat token)" "https://$KUBERNETES_SERVICE_HOST/api""#;

/// Finds the keys that verify the pod's token, as an OIDC library does.
const FETCH_SIGNING_KEYS: &str = r#"cd /var/run/secrets/kubernetes.io/serviceaccount
    get() { curl -sSf --max-time 3 --cacert ca.crt --oauth2-bearer "$(cat token)" "$1"; }
    found=$(get https://kubernetes.default.svc.cluster.local/.well-known/openid-configuration)
    get "$(echo "$found" | sed 's/.*"jwks_uri":"\([^"]*\)".*/\1/')""#;

/// One story, because each step needs the cluster that the ones before it leave.
fn tenants_live_from_install_to_uninstall(case: &Case) -> Result<()> {
    Stage::play(case, NAMESPACE, 2, |stage| {
        case.host.create_namespace(NAMESPACE)?;
        let mut release = install(stage)?;
        let user = first_use(case, &release)?;
        let pods = tenant_pods(case, NAME)?;

        let operator = Operator::new(stage, NAME, NAMESPACE)?;
        access::complete_tenant_is_neither_created_nor_cleaned_up(&operator)?;
        both(
            || {
                access::helm_refuses_a_second_release(stage, &operator)?;
                access::of_two_creates_at_once_one_gets_the_namespace(stage)?;
                second_tenant_attaches(stage, &user)
            },
            || {
                new_config_restarts_only_the_syncer(&mut release, &user)?;
                standby_takes_over(case, &release, &user)
            },
        )?;
        access::beside_an_earlier_neighbour(&operator, || {
            new_name_renews_the_certificates(case, &mut release, &user)
        })?;
        reinstall_finds_the_same_cluster(stage, &operator, &release)?;
        let now = tenant_pods(case, NAME)?;
        ensure!(
            pods.iter().all(|pod| now.contains(pod)),
            "a tenant's pod was restarted: {pods:?} became {now:?}"
        );

        release.uninstall()?;
        release.clean_up(NAME)?;
        let kept = "configmap/kube-root-ca.crt\nsecret/demo-authority\nsecret/demo-credentials\nsecret/demo-kubeconfig\n\
            persistentvolumeclaim/demo-etcd\n";
        let mut list = release.kubectl(&[
            "get",
            "all,configmaps,secrets,pvc,leases,roles",
            "--output=name",
        ]);
        wait::until_eq("only the cluster's data to be left", &kept, || list.read())?;

        // That release answers its probes only over IPv4.
        if case.sandbox.address().is_ipv6() {
            return Ok(());
        }
        upgrade::oldest_release_is_upgraded_with_no_pod_restarted(stage)
    })
}

fn rights_that_the_manual_names_are_enough(case: &Case) -> Result<()> {
    Stage::play(
        case,
        "modest",
        1,
        access::administrator_of_one_namespace_installs,
    )
}

fn install<'a>(stage: &Stage<'a>) -> Result<Release<'a>> {
    stage.enforce("restricted")?;
    let release = Release::install(stage.case, NAME, stage.values())?;
    wait::until("CoreDNS to reach the host", || {
        Ok(!tenant_pods(stage.case, NAME)?.is_empty())
    })?;
    stage.enforce("baseline")?;
    release.until_healthy()?;
    ensure!(
        release
            .exec(&["restic", "version"])?
            .read()?
            .starts_with("restic ")
    );
    Ok(release)
}

fn first_use<'a>(case: &'a Case, release: &Release) -> Result<User<'a>> {
    let user = User::of(case, release, NAME)?;
    let mut forward = release.kubectl(&["port-forward", "service/demo-api", "8443:443"]);
    let forward = case.sandbox.spawn("chart-port-forward", &mut forward)?;
    wait::until_contains("kube-system", || {
        user.kubectl(&["get", "--raw=/api/v1/namespaces"]).read()
    })?;
    // kubectl gives up a forwarded port at the first connection that is reset, so the rest does
    // without one.
    drop(forward);
    let user = user.direct(NAME, "localhost")?;

    user.apply(
        "Service",
        service("front", json!({"selector": {"app": "web"}})),
    )?;
    // A subdomain brings in the helper, from the same image as the syncer.
    user.run(server("web").with_spec(json!({"subdomain": "peers"})))?;
    user.debug()?;
    administrator_cannot_hide_from_the_audit_log(release, &user)?;
    // BusyBox's `hostname -f` knows only IPv4.
    let own_name = if case.sandbox.address().is_ipv6() {
        "grep -F .default. /etc/hosts"
    } else {
        "hostname -f"
    };
    user.until_says(own_name, "web.peers.default.svc.cluster.local")?;
    user.until_says("curl -sS --max-time 2 http://front", "web")?;
    user.until_says(CALL_API, "APIVersions")?;
    user.until_says(FETCH_SIGNING_KEYS, r#""use":"sig""#)?;
    let plane = release.first("pods", "control-plane")?;
    // From the node, which no policy stops.
    let etcd = std::net::TcpStream::connect((plane["status"]["podIP"].text(), 2379));
    ensure!(
        etcd.is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused),
        "etcd listens beyond its pod"
    );
    let shown = "get quota/podsyncer-host -n=kube-system -o=jsonpath={.status.used.host/pods}/{.status.hard.host/pods}";
    wait::until_eq("the tenant to see its quota", &"2/1k", || {
        user.kubectl(&[]).args(shown.split(' ')).read()
    })?;
    // OpenShift refuses a slice of pod addresses, and Amazon's network policies pass only to a
    // Service that selects.
    let api = case.host.get(&namespaced(
        NAMESPACE,
        "services/kubernetes-x-default-x-demo",
    ))?;
    ensure!(api["spec"]["selector"].is_object(), "{api}");
    Ok(user)
}

fn administrator_cannot_hide_from_the_audit_log(release: &Release, user: &User) -> Result<()> {
    user.kubectl(&[
        "label",
        "namespace",
        "default",
        "podsyncer.dev/admission=skip",
    ])
    .read()?;
    // A record goes without its user if the API server's audit event is more than 5 s late. It then
    // names the API server, or nobody.
    let lacks_user = |record: &String| {
        let user = record.split(" user=").nth(1).unwrap_or_default();
        let user = user.split(' ').next().unwrap_or_default();
        user == r#""unknown""# || record.contains(&format!(" caller={user} "))
    };
    let mut records = records_of_mallory(release, user, "unseen-once")?;
    if records.iter().any(lacks_user) {
        records = records_of_mallory(release, user, "unseen-again")?;
    }
    let whole = r#"outcome="started" user="mallory" impersonator="admin""#;
    ensure!(records.iter().all(|it| it.contains(whole)), "{records:?}");
    user.kubectl(&["label", "namespace", "default", "podsyncer.dev/admission-"])
        .read()
        .map(drop)
}

/// Runs an exec and a debug container that carry `mark`, and returns the records of their start.
fn records_of_mallory(release: &Release, user: &User, mark: &str) -> Result<Vec<String>> {
    let mallory = ["--as=mallory", "--as-group=system:masters"];
    user.kubectl(&mallory)
        .args(["exec", "web", "--", "echo", mark])
        .read()?;
    user.kubectl(&mallory)
        .args(["debug", "web", "--profile=baseline", "--image", IMAGE])
        .arg(format!("--container={mark}"))
        .read()?;
    wait::retry("both to be on record", || {
        let log = release
            .kubectl(&["logs", "deployment/demo-syncer"])
            .read()?;
        let is_start = |line: &&str| line.contains(r#"outcome="started""#) && line.contains(mark);
        let records: Vec<_> = log.lines().filter(is_start).map(String::from).collect();
        ensure!(records.len() == 2, "{log}");
        Ok(records)
    })
}

fn new_config_restarts_only_the_syncer(release: &mut Release, user: &User) -> Result<()> {
    let lasting = |release: &Release| {
        let secrets = release.keys()?;
        anyhow::Ok((
            secrets,
            release.first("pods", "control-plane")?["metadata"]["uid"].take(),
        ))
    };
    let before = lasting(release)?;
    let patch = json!({"merge": {"metadata": {"labels": {"billed-to": "demo"}}}});
    let config = json!({"patches": [patch], "syncDisruptionBudgets": true, "sync": every_kind()});
    release.upgrade(json!({"config": config, "syncer": {"replicas": 2, "readNodes": true}}))?;
    ensure!(
        lasting(release)? == before,
        "the upgrade changed a Secret or restarted the control plane"
    );
    release.until_healthy()?;

    user.run(pod("later", app()))?;
    let billed = release
        .kubectl(&["get", "pods", "--selector=billed-to=demo", "--output=name"])
        .read()?;
    ensure!(
        billed.trim() == "pod/later-x-default-x-demo",
        "the new patch reached {billed:?}"
    );
    wait::until_contains("kubernetes.io/hostname", || {
        user.kubectl(&["get", "nodes", "--show-labels"]).read()
    })
    .map(drop)
}

fn standby_takes_over(case: &Case, release: &Release, user: &User) -> Result<()> {
    let leader = || {
        let lease = case
            .host
            .get(&namespaced(NAMESPACE, "leases/podsyncer-demo.leader"))?;
        anyhow::Ok(lease["spec"]["holderIdentity"].text().to_owned())
    };
    let mut names: Vec<_> = release
        .list("pods", "syncer")?
        .iter()
        .map(|pod| pod["metadata"]["name"].text().to_owned())
        .collect();
    let holder = wait::retry("one of the replicas to lead", || {
        let holder = leader()?;
        ensure!(
            names.iter().any(|name| holder.starts_with(name)),
            "{holder:?} leads"
        );
        Ok(holder)
    })?;
    names.sort_by_key(|name| !holder.starts_with(name));
    case.host
        .delete(&namespaced(NAMESPACE, &format!("pods/{}", names[0])))?;

    // On a busy machine the replacement may beat the standby to it.
    wait::until("another replica to lead", || {
        leader().map(|now| !now.is_empty() && now != holder)
    })?;
    user.run(pod("after-failover", app()))?;
    user.until_says("echo served", "served")
}

fn second_tenant_attaches(stage: &Stage, first: &User) -> Result<()> {
    let case = stage.case;
    let plane = ControlPlane::start(
        case.sandbox,
        "chart-virtual",
        Flavor::CURRENT,
        Purpose::Virtual,
    )?;
    plane
        .api
        .kubectl()
        .args(["apply", "--filename"])
        .arg(checkout().join("chart/rbac/virtual.yaml"))
        .read()?;
    let file = format!(
        "--from-file=kubeconfig={}",
        plane.user("podsyncer", None)?.kubeconfig().display()
    );
    case.host.create_namespace(SECOND_NAMESPACE)?;
    case.host
        .kubectl()
        .args([
            "--namespace",
            SECOND_NAMESPACE,
            "create",
            "secret",
            "generic",
            "existing",
            &file,
        ])
        .read()?;

    let values =
        json!({"existingCluster": {"secretName": "existing"}, "config": {"name": "other"}});
    let mut release = Release::install_in(
        case,
        SECOND_NAMESPACE,
        AWKWARD_NAME,
        stage.values().with(values),
    )?;
    // This API server is outside the host and can't resolve its names, like one that needs a load
    // balancer.
    let address = release.first("services", "syncer")?["spec"]["clusterIP"].take();
    release.upgrade(json!({"config": {"advertiseAddress": address}}))?;
    release.until_healthy()?;

    // The same names and labels as the first tenant's.
    let second = User {
        case,
        kubeconfig: plane.api.kubeconfig().into(),
        route: Vec::new(),
    };
    second.apply(
        "Service",
        service("front", json!({"selector": {"app": "web"}})),
    )?;
    second.run(server("web"))?;
    second.debug()?;
    second.until_says(
        "echo second > /tmp/index.html; curl -sS --max-time 2 http://${FRONT_PORT#tcp://}",
        "second",
    )?;
    first.until_says(
        "for _ in 1 2 3 4 5 6; do curl -sS --max-time 2 http://front; done",
        &"web\n".repeat(6),
    )?;
    network::tenants_are_apart_but_for_what_they_expose(first, &second)?;

    release.uninstall()?;
    release.clean_up("other")
}

fn new_name_renews_the_certificates(case: &Case, release: &mut Release, old: &User) -> Result<()> {
    let uid = old.get("pods/web")?["metadata"]["uid"].take();
    release.upgrade(
        json!({"controlPlane": {"url": format!("https://{}", exposure::HOST)}, "syncer": {"replicas": 1}}),
    )?;
    let new = User::of(case, release, NAME)?.direct(NAME, exposure::HOST)?;
    for user in [&new, old] {
        wait::until_eq("the same pod", &uid, || {
            Ok(user.get("pods/web")?["metadata"]["uid"].take())
        })?;
    }
    new.until_says(CALL_API, "APIVersions")?;
    exposure::traefik_passes_tls_through(&new, NAMESPACE)
}

fn reinstall_finds_the_same_cluster(
    stage: &Stage,
    operator: &Operator,
    release: &Release,
) -> Result<()> {
    let user = User::of(stage.case, release, NAME)?;
    release.uninstall()?;
    access::data_is_listed_and_not_handed_out(stage, operator, "demo-authority")?;
    release.reinstall()?;
    user.direct(NAME, "localhost")?
        .until_says("cat /tmp/index.html", "web")
}

/// What would differ in a tenant's host pods if one were replaced or restarted.
fn tenant_pods(case: &Case, cluster: &str) -> Result<Vec<Value>> {
    let pods = case.host.list(&format!(
        "/api/v1/pods?labelSelector=podsyncer.dev/cluster%3D{cluster}"
    ))?;
    let life = |pod: &Value| {
        json!([
            pod["metadata"]["name"],
            pod["metadata"]["uid"],
            pod["status"]["containerStatuses"][0]["containerID"]
        ])
    };
    Ok(pods.iter().map(life).collect())
}

//! Volumes that are restored from a real S3 server and backed up to it.

pub mod faults;
pub mod store;

use anyhow::Result;
use podsyncer_lab::command::Run;
use podsyncer_lab::objects::{Fields, IDLE, container, named, pod, restricted, workload};
use podsyncer_lab::{Case, ControlPlane, Flavor, Setup, plane, wait};
use serde_json::{Value, json};

use self::store::{DEFINITION, Store, location, until_location};

tests! {
    Setup::NODE.own_tenant() => [
        stateful_set_comes_back_in_a_new_cluster,
        scheduled_backups_run_restricted_and_are_pruned,
        definition_made_just_before_a_pod_applies_without_a_second_list,
    ],
    Setup::NODE.synced() => [
        job_finishes_and_its_last_write_is_saved,
        replacement_waits_for_its_predecessors_last_backup,
        definition_that_does_not_fit_is_refused_aloud,
        definition_that_comes_after_its_pods_loses_no_data,
    ],
    Setup::private_host(Flavor::new("1.25.3", &[])) => [host_without_sidecars_or_helper_refuses_clearly],
}

/// A pod labelled `app: notes` that runs `script` with the emptyDir `data` at `/data`.
pub fn notes(name: &str, script: &str) -> Value {
    let app = container("app", script)
        .with(json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}]}));
    pod(name, app)
        .labelled(json!({"app": "notes"}))
        .with_spec(json!({"volumes": [{"name": "data", "emptyDir": {}}]}))
}

/// Deletes a pod and waits until it has stopped.
pub fn stop(case: &Case, name: &str) -> Result<()> {
    case.delete(&format!("pods/{name}"))?;
    case.until_gone(&format!("pods/{name}"))
}

fn stateful_set_comes_back_in_a_new_cluster(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let store = Store::start(case)?;
    let definition = store.definition(&json!({"passwordSecret": null}));
    let set = workload("db", &notes("db", IDLE)).with_spec(json!({"serviceName": "db"}));
    case.patch("secrets/store", &Store::earlier_credentials())?;
    case.create("volumesyncs", &definition)?;
    case.create("statefulsets", &set)?;
    assert_eq!(
        case.until_ready("db-0")?["status"]["initContainerStatuses"],
        Value::Null
    );
    assert!(
        until_location(case, "db-0", |it| it["lastRestore"]["outcome"] == "Empty")?["lastBackup"]
            .is_null()
    );

    let fill =
        "cd /data; mkdir -p a/b empty; head -c 2000000 /dev/urandom > a/b/blob; echo é > 'a/odd name'; ln -s a/b link
        echo private > .own; chown 1234:99 .own; chmod 600 .own; chown -R 42:42 a; chmod 2750 a; chmod 555 a/b";
    let survey = "cd /data; find . -mindepth 1 | sort | while read -r f; do stat -c '%N %F %u:%g %a' \"$f\"; done; md5sum a/b/blob .own";
    case.shell("db-0", fill)?;
    let before = case.shell("db-0", survey)?;
    let password = case.get("secrets/volumesync-notes")?["data"].clone();
    // The next pod has rotated credentials.
    case.patch("secrets/store", &Store::credentials())?;
    let first = case.delete("pods/db-0")?;
    case.until("pods/db-0", |pod| {
        pod["metadata"]["uid"] != first["metadata"]["uid"]
    })?;
    case.until_ready("db-0")?;
    case.delete("statefulsets/db")?;
    case.until_gone("pods/db-0")?;
    until_location(case, "db-0", |it| {
        it["lastBackup"]["outcome"] == "Done" && it["backupFailure"].is_null()
    })?;
    case.delete(DEFINITION)?;
    assert_eq!(
        case.get("secrets/volumesync-notes")?["metadata"]["ownerReferences"],
        Value::Null
    );
    let plain = store
        .restic("db-0", &["dump", "latest", "/.own"])?
        .env("RESTIC_PASSWORD", store::decode(&password["password"])?)
        .read()?;
    assert_eq!(plain, "private\n");
    let retired = store
        .restic("db-0", &["snapshots"])?
        .env("RESTIC_PASSWORD", "retired-key")
        .finish("")?;
    assert!(retired.stderr.contains("wrong password"), "{retired:?}");

    // Nothing is carried over but the manifests.
    tenant.syncer.kill();
    let name = format!("rebuilt-{}", case.namespace);
    let rebuilt = ControlPlane::start(
        case.sandbox,
        &name,
        Flavor::CURRENT,
        plane::Purpose::Virtual,
    )?;
    let api = &rebuilt.api;
    let uid = api.get("/api/v1/namespaces/kube-system")?["metadata"]["uid"]
        .text()
        .to_owned();
    let syncer = &tenant.syncer;
    syncer.start(&[
        &format!("--virtual-kubeconfig={}", api.kubeconfig().display()),
        &format!("--restored-cluster={uid}"),
    ])?;
    api.create_namespace(&case.namespace)?;
    api.post(&case.path("secrets"), &Store::credentials())?;
    api.post(&case.path("volumesyncs"), &definition)?;
    api.post(&case.path("statefulsets"), &set)?;
    let mut exec = api.kubectl();
    exec.args([
        "--namespace",
        &case.namespace,
        "exec",
        "db-0",
        "--",
        "sh",
        "-c",
        survey,
    ]);
    assert_eq!(
        wait::retry("the pod to run", || exec.read())?.trim(),
        before
    );
    wait::until("the status", || {
        Ok(api.get(&case.path(DEFINITION))?["status"]["lastRestoreTime"].is_string())
    })?;
    let generated =
        store::decode(&api.get(&case.path("secrets/volumesync-notes"))?["data"]["password"])?;
    wait::retry("the new password to open the repository", || {
        store
            .restic("db-0", &["snapshots", "--no-lock"])?
            .env("RESTIC_PASSWORD", &generated)
            .read()
    })?;
    syncer.kill();
    Ok(())
}

fn scheduled_backups_run_restricted_and_are_pruned(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let store = Store::start(case)?;
    let enforced =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    case.host.patch(
        &format!("/api/v1/namespaces/{}", tenant.host_namespace),
        &enforced,
    )?;
    store.define(
        case,
        &json!({"schedule": "3s", "retention": {"keepLast": 1}, "subPath": "kept"}),
    )?;
    let mut web = notes(
        "web",
        &format!("echo mine > /data/kept/a; echo no > /data/b; chmod 600 /data/kept/a; {IDLE}"),
    );
    web["spec"]["containers"][0] = web["spec"]["containers"][0].take().with(restricted(1000));
    case.run(&web)?;

    let first =
        until_location(case, "web", |it| it["lastBackup"]["outcome"] == "Done")?["lastBackup"]
            .clone();
    until_location(case, "web", |it| it["lastBackup"] != first)?;
    let table = case.kubectl(&["get", "volumesyncs"]).read()?;
    assert!(
        table.contains("BACKED UP") && table.contains("3s"),
        "{table}"
    );
    stop(case, "web")?;
    assert_eq!(
        store
            .snapshots("web")?
            .iter()
            .filter(|it| it["tags"].is_null())
            .count(),
        1
    );
    assert_eq!(store.files("web")?, "/a");
    Ok(())
}

fn job_finishes_and_its_last_write_is_saved(case: &Case) -> Result<()> {
    let store = Store::start(case)?;
    let repository = store.repository("{label:app}");
    store.define(
        case,
        &json!({"repository": repository, "afterInitContainer": "seed"}),
    )?;
    let seed = notes("seed", "echo seed > /data/log")["spec"]["containers"][0]
        .clone()
        .with(json!({"name": "seed"}));
    for run in ["one", "two"] {
        let spec = json!({"restartPolicy": "Never", "initContainers": [seed]});
        let template = notes(run, &format!("echo {run} >> /data/log")).with_spec(spec);
        case.create("jobs", &named(run, json!({"spec": {"template": template}})))?;
        case.until(&format!("jobs/{run}"), |job| {
            job["status"]["succeeded"] == 1
        })?;
    }
    assert_eq!(
        store.restic("notes", &["dump", "latest", "/log"])?.read()?,
        "seed\none\ntwo\n"
    );
    let newest = store.snapshots("notes")?.pop().unwrap_or_default();
    until_location(case, "notes", |it| {
        it["lastBackup"]["snapshot"] == newest["id"]
    })
    .map(drop)
}

fn replacement_waits_for_its_predecessors_last_backup(case: &Case) -> Result<()> {
    let store = Store::start(case)?;
    store.define(case, &json!({"repository": store.repository("shared")}))?;
    let slow =
        "trap 'sleep 5; echo last > /data/word; exit' TERM; touch /tmp/up; sleep 86400 & wait";
    case.run(&notes("old", slow))?;
    wait::retry("the trap", || case.shell("old", "cat /tmp/up"))?;
    case.create("pods", &notes("new", IDLE))?;
    wait::until_contains("/old backs up to the same repository", || {
        case.events("new")
    })?;
    assert!(case.on_host("pods/new")?.is_none());
    case.delete("pods/old")?;
    case.until_ready("new")?;
    assert_eq!(case.shell("new", "cat /data/word")?, "last");

    // A writer that the syncer can't see, such as a pod of another cluster.
    store
        .restic("shared", &["backup", "--stdin", "--stdin-filename=theirs"])?
        .finish("data")?;
    stop(case, "new")?;
    until_location(case, "shared", |it| {
        it["backupFailure"]["message"]
            .text()
            .contains("something else backs up")
    })?;
    assert_eq!(store.files("shared")?, "/theirs");
    Ok(())
}

fn definition_that_comes_after_its_pods_loses_no_data(case: &Case) -> Result<()> {
    let store = Store::start(case)?;
    // Repositories of an earlier release, whose only key is the generated password.
    case.create(
        "secrets",
        &named(
            "volumesync-notes",
            json!({"stringData": {"password": store::PASSWORD}}),
        ),
    )?;
    store.seed("early", &["saved"])?;
    store.seed("slow", &["saved"])?;
    let (_, volumes) = faults::claim_on_disk(case)?;
    let early = notes("early", &format!("echo fresh > /data/db; {IDLE}")).with_spec(volumes);
    let mut slow = notes("slow", IDLE);
    slow["spec"]["containers"][0]["envFrom"] = json!([{"configMapRef": {"name": "go"}}]);
    let created = case.create("pods", &slow)?;
    case.run(&early)?;
    case.until("pods/slow", |pod| pod["status"]["startTime"].is_string())?;

    store.define(case, &json!({"passwordSecret": null}))?;
    case.until_on_host("pods/slow", |copy| {
        copy["spec"]["initContainers"].is_array()
    })?;
    case.create("configmaps", &named("go", json!({})))?;
    let told = |pod: &Value| {
        pod.condition("podsyncer.dev/Synced")["message"]
            .text()
            .contains("started before")
    };
    assert_eq!(
        case.until("pods/early", told)?["status"]["phase"],
        "Running"
    );
    until_location(case, "early", |it| {
        it["restoreFailure"]["message"]
            .text()
            .contains("started before")
    })?;
    assert_eq!(case.shell("early", "cat /data/db")?, "fresh");

    stop(case, "early")?;
    case.create("pods", &early)?;
    faults::until_held(case, "early", "hold different data")?;
    stop(case, "early")?;
    assert_eq!(store.files("early")?, "/saved");

    assert_eq!(
        case.until_ready("slow")?["metadata"]["uid"],
        created["metadata"]["uid"]
    );
    assert_eq!(case.shell("slow", "cat /data/saved")?, "saved");
    stop(case, "slow")?;
    store
        .restic("slow", &["snapshots"])?
        .env("RESTIC_PASSWORD", "tenants-key")
        .read()
        .map(drop)
}

fn definition_that_does_not_fit_is_refused_aloud(case: &Case) -> Result<()> {
    let store = Store::start(case)?;
    for (spec, field) in [
        (json!({"repository": "/backups"}), "spec.repository"),
        (json!({"repository": "s3:host/../other"}), "spec.repository"),
        (json!({"subPath": "../etc"}), "spec.subPath"),
        (json!({"volume": "kube-api-access-abcde"}), "spec.volume"),
        (json!({"schedule": "often"}), "spec.schedule"),
    ] {
        let refusal = case
            .create("volumesyncs", &store.definition(&spec))
            .err()
            .map(|error| error.to_string());
        assert!(
            refusal
                .as_ref()
                .is_some_and(|it| it.contains("422") && it.contains(field)),
            "{spec}: {refusal:?}"
        );
    }
    let stored = store.define(case, &json!({}))?;
    assert_eq!(
        (&stored["spec"]["schedule"], &stored["spec"]["directions"]),
        (&json!("15m"), &json!(["restore", "backup"]))
    );

    let secret = json!({"volumes": [{"name": "data", "secret": {"secretName": "store"}}]});
    case.create("pods", &notes("secret", IDLE).with_spec(secret))?;
    wait::until_contains("only an emptyDir or a claim can be synced", || {
        case.events("secret")
    })?;

    case.create("volumesyncs", &named("rival", store.definition(&json!({}))))?;
    case.create("pods", &notes("torn", IDLE))?;
    wait::until_contains(
        "VolumeSync rival: VolumeSync notes also claims the volume",
        || case.events("torn"),
    )?;
    assert!(
        case.get("pods/torn")?["status"]["phase"] == "Pending"
            && case.on_host("pods/torn")?.is_none()
    );
    case.delete("volumesyncs/rival")?;
    case.until_ready("torn")?;

    let neighbour = case.neighbour(&format!("{}-next", case.namespace))?;
    neighbour.run(&notes("apart", IDLE))?;
    assert!(neighbour.until_on_host("pods/apart", |_| true)?["spec"]["initContainers"].is_null());
    assert!(location(case, "apart")?.is_null());
    neighbour.clear()?;
    stop(case, "torn")
}

fn definition_made_just_before_a_pod_applies_without_a_second_list(case: &Case) -> Result<()> {
    let lists = || -> Result<usize> {
        let page = case.api.text("/metrics")?;
        let labels = [r#""volumesyncs",scope="namespace""#, r#"verb="LIST""#];
        let is_counted = |it: &&str| {
            it.starts_with("apiserver_request_total") && labels.iter().all(|l| it.contains(l))
        };
        page.lines()
            .filter(is_counted)
            .map(|it| Ok(it.rsplit(' ').next().unwrap_or_default().parse::<usize>()?))
            .sum()
    };
    let names = ["a", "b", "c", "d", "e", "f"];
    let before = lists()?;
    for name in names {
        let labels = json!({"app": name});
        let repository = format!("s3:store.test/{name}");
        let spec = json!({"podSelector": {"matchLabels": labels}, "volume": "data", "repository": repository});
        case.create("volumesyncs", &named(name, store::definition(spec)))?;
        let gated = json!({"schedulingGates": [{"name": "test.example/never"}]});
        case.create("pods", &notes(name, IDLE).labelled(labels).with_spec(gated))?;
        let copy = case.until_on_host(&format!("pods/{name}"), |_| true)?;
        assert!(
            copy["spec"]["initContainers"]
                .to_string()
                .contains(&repository),
            "{copy}"
        );
    }
    let lists = lists()? - before;
    // A pod whose creation is slow gets a new list, so some may.
    assert!(
        (names.len()..names.len() * 2).contains(&lists),
        "{lists} lists"
    );
    Ok(())
}

fn host_without_sidecars_or_helper_refuses_clearly(case: &Case) -> Result<()> {
    case.tenant()?.syncer.start(&["--helper-image=helper"])?;
    let spec = json!({"podSelector": {}, "volume": "data", "repository": "s3:store.test/backups"});
    case.create("volumesyncs", &store::definition(spec))?;
    case.skip_admission()?;
    case.create("pods", &notes("web", IDLE))?;
    case.until("pods/web", |pod| {
        pod["status"]["message"]
            .text()
            .contains("backs up from a native sidecar")
    })?;

    case.tenant()?.syncer.start(&[])?;
    case.until("pods/web", |pod| {
        pod["status"]["message"]
            .text()
            .contains("no --helper-image")
    })?;
    case.delete(DEFINITION).map(drop)
}

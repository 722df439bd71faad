use serde_json::json;

use super::*;
use crate::debug::ephemeral;
use crate::pod::check_change;
use crate::testing::{config, host_pod, merged, pod, surroundings};

fn confined() -> Value {
    json!({"name": "c", "securityContext": {
        "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]},
        "runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"},
    }})
}

/// The loosest level that refuses a spec, with its message.
fn refused_from(spec: &Value) -> Option<(Level, String)> {
    [Level::Privileged, Level::Baseline, Level::Restricted]
        .into_iter()
        .find_map(|level| Some((level, check(level, &Strings::new(), spec).err()?.message)))
}

#[test]
fn each_container_field_is_refused_by_name_in_every_type_of_container() {
    let context = |fields: Value| json!({"securityContext": fields});
    for (patch, level, field) in [
        (
            context(json!({"privileged": true})),
            Level::Baseline,
            "securityContext.privileged",
        ),
        (
            context(json!({"capabilities": {"add": ["SYS_ADMIN"]}})),
            Level::Baseline,
            "securityContext.capabilities.add",
        ),
        (
            context(json!({"capabilities": {"add": ["CAP_CHOWN", "ALL"]}})),
            Level::Baseline,
            "securityContext.capabilities.add",
        ),
        (
            context(json!({"procMount": "Unmasked"})),
            Level::Baseline,
            "securityContext.procMount",
        ),
        (
            context(json!({"seccompProfile": {"type": "Unconfined"}})),
            Level::Baseline,
            "securityContext.seccompProfile.type",
        ),
        (
            context(json!({"appArmorProfile": {"type": "Unconfined"}})),
            Level::Baseline,
            "securityContext.appArmorProfile.type",
        ),
        (
            context(json!({"seLinuxOptions": {"type": "spc_t"}})),
            Level::Baseline,
            "securityContext.seLinuxOptions.type",
        ),
        (
            context(json!({"windowsOptions": {"hostProcess": true}})),
            Level::Baseline,
            "securityContext.windowsOptions",
        ),
        (
            json!({"ports": [{"hostPort": 80}]}),
            Level::Baseline,
            "ports.hostPort",
        ),
        (
            json!({"livenessProbe": {"httpGet": {"host": "node"}}}),
            Level::Baseline,
            "livenessProbe.httpGet.host",
        ),
        (
            context(json!({"capabilities": {"add": ["SYS_PTRACE"]}})),
            Level::Restricted,
            "securityContext.capabilities.add",
        ),
        (
            context(json!({"capabilities": null})),
            Level::Restricted,
            "securityContext.capabilities.drop",
        ),
        (
            context(json!({"runAsUser": 0})),
            Level::Restricted,
            "securityContext.runAsUser",
        ),
        (
            context(json!({"runAsNonRoot": false})),
            Level::Restricted,
            "securityContext.runAsNonRoot",
        ),
        (
            context(json!({"runAsNonRoot": null})),
            Level::Restricted,
            "securityContext.runAsNonRoot",
        ),
        (
            context(json!({"seccompProfile": null})),
            Level::Restricted,
            "securityContext.seccompProfile",
        ),
        (
            context(json!({"allowPrivilegeEscalation": null})),
            Level::Restricted,
            "securityContext.allowPrivilegeEscalation",
        ),
    ] {
        let mut container = confined();
        json_patch::merge(&mut container, &patch);
        for list in ALL_CONTAINER_LISTS {
            let (from, message) = refused_from(&json!({list: [container]})).unwrap();
            assert!(
                from == level && message.contains(&format!("spec.{list}[c].{field}")),
                "{message}"
            );
        }
    }
}

#[test]
fn each_pod_field_is_refused_by_name() {
    assert_eq!(
        refused_from(&json!({"containers": [confined()], "hostNetwork": false})),
        None
    );
    for (spec, level, field) in [
        (
            json!({"hostNetwork": true}),
            Level::Baseline,
            "spec.hostNetwork",
        ),
        (json!({"hostPID": true}), Level::Baseline, "spec.hostPID"),
        (json!({"hostIPC": true}), Level::Baseline, "spec.hostIPC"),
        (
            json!({"volumes": [{"name": "v", "hostPath": {"path": "/"}}]}),
            Level::Baseline,
            "spec.volumes[v].hostPath",
        ),
        (
            json!({"securityContext": {"sysctls": [{"name": "kernel.msgmax"}]}}),
            Level::Baseline,
            "spec.securityContext.sysctls",
        ),
        (
            json!({"volumes": [{"name": "v", "nfs": {}}]}),
            Level::Restricted,
            "spec.volumes[v].nfs",
        ),
    ] {
        let (from, message) = refused_from(&spec).unwrap();
        assert!(from == level && message.contains(field), "{message}");
    }
}

#[test]
fn later_changes_are_checked_too() {
    let original = pod(&json!({}));
    let unconfined = json!({"metadata": {"annotations": {"seccomp.security.alpha.kubernetes.io/pod": "unconfined"}}});
    assert!(check_change(&config(), &original, "metadata").is_ok());
    assert!(check_change(&config(), &merged(&original, &unconfined), "metadata").is_err());
    assert!(
        check_change(
            &config(),
            &pod(&json!({"spec": {"hostPID": true}})),
            "images"
        )
        .is_err()
    );

    let root = json!({"name": "root", "securityContext": {"privileged": true}});
    let original = pod(&json!({"spec": {"ephemeralContainers": [root, confined()]}}));
    let add = |container| {
        ephemeral::host_container(
            &config(),
            &original,
            &host_pod(&original, &json!({})),
            container,
        )
    };
    assert!(
        add(&root)
            .unwrap_err()
            .message
            .contains("spec.ephemeralContainers[root].securityContext.privileged")
    );
    assert!(add(&confined()).is_ok());
}

#[test]
fn helper_passes_the_restricted_level_and_an_exempt_namespace_passes_any() {
    let mut config = config();
    config.pod_security = Level::Restricted;
    config.helper_image = Some("helper:1".into());
    let translate = |config: &_, spec: Value| {
        crate::pod::host_pod(config, &surroundings(), &pod(&json!({"spec": spec})))
    };
    assert!(
        translate(
            &config,
            json!({"subdomain": "peers", "containers": [confined()]})
        )
        .is_ok()
    );
    assert!(translate(&config, json!({"hostPID": true})).is_err());
    config.exempt_namespaces = vec!["shop".into()];
    assert!(translate(&config, json!({"hostPID": true})).is_ok());
}

#[test]
fn every_path_is_in_the_schema() {
    use crate::tests::schema::assert_exist;
    assert_exist(
        "PodSpec",
        POD.iter()
            .chain(POD_AND_CONTAINER)
            .map(|(_, path, _)| *path),
    );
    assert_exist(
        "Container",
        CONTAINER
            .iter()
            .chain(POD_AND_CONTAINER)
            .map(|(_, path, _)| *path),
    );
}

//! The pull Secrets of a host pod.
//!
//! A pod that has none gets those of its service account, which are the operator's:
//! <https://kubernetes.io/docs/reference/access-authn-authz/service-accounts-admin/#serviceaccount-admission-controller>.
//! So it names a Secret of podsyncer's own. That has to exist, or the kubelet would warn on each
//! sync of the pod, and it holds only what pulls the helper.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value, json};

use super::images;
use crate::fields::{ConfigData, Json, PodSpec};
use crate::{Config, HostName, Object, marks, pattern};

const KEY: &str = ".dockerconfigjson";
const OLD_KEY: &str = ".dockercfg";

/// The name of podsyncer's own. Part of the stored format.
pub fn name(config: &Config) -> HostName {
    HostName::own(&config.cluster, "pull")
}

/// Adds the lent Secrets, and podsyncer's own.
pub(crate) fn add(config: &Config, spec: &mut Value) {
    let own = name(config);
    let mut names: Vec<&str> = config
        .lend_pull_secrets
        .iter()
        .map(String::as_str)
        .collect();
    let needs_own = if spec[PodSpec::imagePullSecrets].is_blank() && names.is_empty() {
        // An operator who gives a pod a host service account lends it that account's Secrets.
        spec[PodSpec::serviceAccountName].is_blank()
    } else {
        // Any pod may come to need the helper, to end a debug container.
        !config.helper_pull_secrets.is_empty()
    };
    names.extend(needs_own.then_some(own.as_str()));
    for name in names {
        if spec[PodSpec::imagePullSecrets].named(name).is_none() {
            spec[PodSpec::imagePullSecrets]
                .list()
                .push(json!({"name": name}));
        }
    }
}

/// podsyncer's own Secret, given those of `--helper-pull-secrets` that exist.
///
/// A pod's Secrets serve all its images. But the kubelet uses a credential only for the images that
/// begin with its key, so the one for the helper is filed under the helper's repository:
/// <https://kubernetes.io/docs/concepts/containers/images/#config-json>.
pub fn own(config: &Config, sources: &[Object]) -> Object {
    let mut auths = Map::new();
    if let Some(image) = &config.helper_image {
        let (repository, _) = images::parts(image);
        let found = sources.iter().find_map(|it| credential(it, &repository));
        auths.extend(found.map(|found| (repository, found)));
    }
    let data = json!({KEY: STANDARD.encode(json!({"auths": auths}).to_string())});
    Object {
        metadata: marks::own(config, &name(config)),
        rest: Map::from_iter([
            ("type".into(), "kubernetes.io/dockerconfigjson".into()),
            ("data".into(), data),
        ]),
        ..Object::default()
    }
}

/// A Secret's credential for a repository.
fn credential(secret: &Object, repository: &str) -> Option<Value> {
    let data = secret.field(ConfigData::data);
    credential_in(|key| STANDARD.decode(data[key].text()).ok(), repository)
}

/// The most specific credential for a repository, in the pull Secret of which `read` gives a key.
pub fn credential_in(read: impl Fn(&str) -> Option<Vec<u8>>, repository: &str) -> Option<Value> {
    let read = |key: &str| serde_json::from_slice::<Value>(&read(key)?).ok();
    let auths = read(KEY)
        .map(|mut file| file.remove("auths"))
        .or_else(|| read(OLD_KEY))?;
    let fitting = auths
        .entries()
        .filter_map(|(key, credential)| Some((specificity(key, repository)?, credential)));
    let (_, credential) = fitting.max_by_key(|(specificity, _)| *specificity)?;
    Some(credential.clone())
}

/// How much of a repository's path a credential's key names, if the kubelet would use it at all.
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/credentialprovider/keyring.go>
fn specificity(key: &str, repository: &str) -> Option<usize> {
    let key = key.split_once("://").map_or(key, |(_, rest)| rest);
    let (registry, path) = key.split_once('/').unwrap_or((key, ""));
    let path = ["v1/", "v2/"]
        .iter()
        .find_map(|version| path.strip_prefix(version))
        .unwrap_or(path);
    let registry = match registry {
        "index.docker.io" => "docker.io",
        other => other,
    };
    let (its_registry, its_path) = repository.split_once('/')?;
    let parts = |host: &str| host.split(['.', ':']).count();
    let fits = parts(registry) == parts(its_registry)
        && pattern::matches(registry, its_registry)
        && its_path.starts_with(path);
    fits.then_some(path.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{config, object};

    #[test]
    fn pod_is_left_without_a_secret_only_under_an_account_that_the_operator_gave_it() {
        const OURS: &str = "podsyncer-demo.pull";
        let list = |name: &str| Vec::from_iter((!name.is_empty()).then(|| name.to_owned()));
        let own = json!({"imagePullSecrets": [{"name": "own"}]});
        for (mut spec, helpers, lent, wanted) in [
            (json!({}), "", "", &[OURS][..]),
            (json!({}), "helper", "", &[OURS]),
            (json!({}), "", "lent", &["lent"]),
            (own.clone(), "", "", &["own"]),
            (own, "helper", "lent", &["own", "lent", OURS]),
            (json!({"serviceAccountName": "mapped"}), "helper", "", &[]),
        ] {
            let config = Config {
                helper_pull_secrets: list(helpers),
                lend_pull_secrets: list(lent),
                ..config()
            };
            add(&config, &mut spec);
            let found: Vec<_> = crate::testing::names(&spec["imagePullSecrets"]).collect();
            assert_eq!(found, wanted);
        }
    }

    #[test]
    fn helpers_credential_is_narrowed_to_its_repository() {
        let auths = json!({
            "https://index.docker.io/v1/": "hub", "*.example": "any", "registry.example/team": "team",
            "registry.example:5000": "port", "registry.example/other": "other",
        });
        let data = json!({KEY: STANDARD.encode(json!({"auths": auths}).to_string())});
        let sources = [
            Object::default(),
            object(json!({"metadata": {}, "data": data})),
        ];
        for (image, wanted) in [
            ("acme/helper:1", json!({"docker.io/acme/helper": "hub"})),
            (
                "mirror.example/helper@sha256:00",
                json!({"mirror.example/helper": "any"}),
            ),
            (
                "registry.example/team/helper:1",
                json!({"registry.example/team/helper": "team"}),
            ),
            (
                "registry.example:5000/helper",
                json!({"registry.example:5000/helper": "port"}),
            ),
            ("deep.mirror.example/helper", json!({})),
        ] {
            let config = Config {
                helper_image: Some(image.into()),
                ..config()
            };
            let secret = own(&config, &sources);
            let file = STANDARD.decode(secret.field("data")[KEY].text()).unwrap();
            assert_eq!(
                serde_json::from_slice::<Value>(&file).unwrap()["auths"],
                wanted
            );
        }
    }
}

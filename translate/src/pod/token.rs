//! Service-account tokens: asked of the virtual cluster, and mounted from a host Secret.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Map, Value, json};

use super::trust;
use crate::fields::{
    Json, KeyToPath, PodSpec, Projected, Projection, TokenSource, TokenSpec, each, each_mut, names,
};
use crate::{Config, HostName, Key, Meta, Object, Owner, digest, marks};

/// A token that the virtual cluster issued, or a trust bundle.
pub struct Issued {
    /// Its key in the Secret.
    pub key: String,
    /// In base64. With none, the Secret keeps what it has.
    pub encoded: Option<String>,
    /// The `status.expirationTimestamp` of the TokenRequest, or when the bundle is out of date.
    pub expires: Timestamp,
}

/// The Secret that holds a virtual pod's tokens.
pub fn secret_name(config: &Config, pod: &Meta) -> HostName {
    HostName::own(&config.cluster, &format!("token-{}", pod.uid))
}

/// The TokenRequests that a pod needs, by their key in its Secret.
pub fn requests(pod: &Object) -> BTreeMap<String, Value> {
    let mut requests = BTreeMap::new();
    each(&pod.spec, PodSpec::projections.0, &mut |source| {
        if let Some(projection) = source.lookup(Projection::serviceAccountToken) {
            let mut spec = projection.pick(&names!(TokenSource: expirationSeconds));
            spec[TokenSpec::audiences] = projection
                .lookup(TokenSource::audience)
                .filter(|a| !a.is_blank())
                .into_iter()
                .cloned()
                .collect();
            spec[TokenSpec::boundObjectRef] = json!({"apiVersion": "v1", "kind": "Pod", "name": pod.metadata.name, "uid": pod.metadata.uid});
            requests.insert(key(projection), json!({"spec": spec}));
        }
    });
    requests
}

pub(crate) fn is_needed(pod: &Object) -> bool {
    let mut needed = false;
    let is_ours = |source: &Value| {
        names!(Projection: serviceAccountToken, clusterTrustBundle)
            .iter()
            .any(|it| source.get(it).is_some())
    };
    each(&pod.spec, PodSpec::projections.0, &mut |source| {
        needed |= is_ours(source);
    });
    needed
}

/// Turns each projection of a token or a trust bundle into one of the Secret, so that the host
/// never mounts its own.
pub(crate) fn mount(config: &Config, pod: &Object, spec: &mut Value) {
    let has_group = !spec[PodSpec::fsGroup].is_null();
    each_mut(spec, PodSpec::projectedVolumes.0, &mut |volume| {
        // A kubelet gives a token to the pod's user, but a Secret's files stay root's.
        let is_private = !has_group
            && volume[Projected::defaultMode]
                .as_u64()
                .is_some_and(|mode| mode & 0o004 == 0);
        let has_owner = !volume[Projected::defaultUser].is_null();
        for source in volume.items_mut(Projected::sources) {
            let [token, bundle] = [
                Projection::serviceAccountToken,
                Projection::clusterTrustBundle,
            ]
            .map(|it| source.remove(it));
            let (key, projection) = if token.is_null() {
                (trust::key as fn(&Value) -> _, bundle)
            } else {
                (key as _, token)
            };
            if !projection.is_null() {
                let mut item =
                    json!({"key": key(&projection), "path": projection[TokenSource::path]});
                let user = &projection[TokenSource::user];
                item.set(
                    KeyToPath::mode,
                    (is_private && !has_owner && user.is_null()).then_some(0o644),
                );
                item.set(KeyToPath::user, user.clone());
                source[Projection::secret] =
                    json!({"name": secret_name(config, &pod.metadata).as_str(), "items": [item]});
            }
        }
    });
}

/// The Secret for tokens issued at `now`. The host's garbage collector removes it with the host
/// pod.
pub fn secret(
    config: &Config,
    pod: &Meta,
    host: &Meta,
    tokens: Vec<Issued>,
    now: Timestamp,
) -> Object {
    let mut metadata = marks::own_for(config, &secret_name(config, pod), pod);
    metadata.owner_references = vec![Owner::controller("Pod", &host.name, &host.uid)];

    let expires = tokens
        .iter()
        .map(|token| token.expires)
        .min()
        .unwrap_or(now);
    // The floor keeps a clock that runs ahead of the API server's from renewing in a loop.
    let wait = SignedDuration::from_secs(
        (expires.duration_since(now).as_secs().saturating_mul(4) / 5).max(60),
    );
    metadata.annotate(marks::EXPIRES_AT, format!("{expires:.0}"));
    metadata.annotate(
        marks::RENEW_AT,
        format!("{:.0}", now.checked_add(wait).unwrap_or(expires)),
    );

    let data: Value = tokens
        .into_iter()
        .filter_map(|token| Some((token.key, token.encoded?)))
        .collect();
    Object {
        metadata,
        rest: Map::from_iter([("data".into(), data)]),
        ..Object::default()
    }
}

/// The merge patch that makes a checkpoint an owner of its pod's token Secret, and the present
/// `host` pod too.
pub fn keep(secret: &Meta, checkpoint: &Meta, host: Option<&Meta>) -> Option<Value> {
    let host = host
        .filter(|host| !host.is_deleting())
        .map(|host| Owner::controller("Pod", &host.name, &host.uid));
    let owners: Vec<Owner> = host.into_iter().chain([keeper(checkpoint)]).collect();
    let is_kept = owners.iter().all(|owner| {
        secret
            .owner_references
            .iter()
            .any(|found| found.uid == owner.uid)
    });
    (!is_kept).then(|| json!({"metadata": {"uid": secret.uid, "ownerReferences": owners}}))
}

/// A checkpoint as an owner.
pub fn keeper(checkpoint: &Meta) -> Owner {
    Owner {
        controller: None,
        ..Owner::controller("Secret", &checkpoint.name, &checkpoint.uid)
    }
}

/// The virtual pod whose tokens a host Secret holds, if it is a token Secret.
pub fn pod_key(secret: &Meta) -> Option<Key> {
    secret
        .name
        .rsplit_once('.')
        .filter(|(_, role)| role.starts_with("token-"))?;
    marks::recorded_key(secret)
}

/// When a token Secret is due for renewal; none if it can't serve this host pod at all.
pub fn renewal(secret: &Meta, host: &Meta) -> Option<Timestamp> {
    secret
        .owner_references
        .iter()
        .find(|owner| owner.uid == host.uid)?;
    secret.annotation(marks::RENEW_AT)?.parse().ok()
}

/// The merge patch that makes a token Secret due for renewal.
pub fn renew_now() -> Value {
    json!({"metadata": {"annotations": {marks::RENEW_AT: Timestamp::UNIX_EPOCH}}})
}

/// Projections that ask for the same token share it.
fn key(projection: &Value) -> String {
    let life = projection[TokenSource::expirationSeconds].to_string();
    format!(
        "token-{}",
        digest::stable(&[projection[TokenSource::audience].text(), &life], 8)
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{config, host_pod, pod};

    #[test]
    fn each_projection_mounts_the_token_that_it_asked_for() {
        let sources = json!([
            {"serviceAccountToken": {"path": "a", "expirationSeconds": 600, "audience": "vault"}},
            {"serviceAccountToken": {"path": "b", "expirationSeconds": 3607}},
            {"serviceAccountToken": {"path": "c", "expirationSeconds": 3607}},
        ]);
        let original =
            pod(&json!({"spec": {"volumes": [{"name": "t", "projected": {"sources": sources}}]}}));
        let requests = requests(&original);
        let host = host_pod(&original, &json!({}));
        let mounted = host.spec["volumes"][0]["projected"]["sources"].items();
        let asked = |at: usize| &requests[mounted[at]["secret"]["items"][0]["key"].text()]["spec"];

        assert_eq!(requests.len(), 2);
        assert_eq!(
            (&asked(0)["audiences"], &asked(0)["expirationSeconds"]),
            (&json!(["vault"]), &json!(600))
        );
        assert_eq!(
            (&asked(2)["audiences"], &asked(2)["boundObjectRef"]["uid"]),
            (&json!([]), &json!("u1"))
        );
        assert_eq!(mounted[0]["secret"]["name"], "podsyncer-demo.token-u1");
        assert!(!host.spec.to_string().contains("serviceAccountToken"));
    }

    #[test]
    fn token_keeps_the_owner_that_it_names() {
        let projected = json!({"defaultMode": 0o400, "sources": [{"serviceAccountToken": {"path": "a", "user": 1000}}]});
        let host = host_pod(
            &pod(&json!({"spec": {"volumes": [{"name": "t", "projected": projected}]}})),
            &json!({}),
        );
        let item = &host.spec["volumes"][0]["projected"]["sources"][0]["secret"]["items"][0];
        assert_eq!((&item["user"], &item["mode"]), (&json!(1000), &Value::Null));
    }

    #[test]
    fn renewal_is_at_four_fifths_of_the_shortest_life() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let token = |life: i64| Issued {
            key: life.to_string(),
            encoded: Some(String::new()),
            expires: at(1000 + life),
        };
        let original = pod(&json!({}));
        let mut host = host_pod(&original, &json!({})).metadata;
        let secret = secret(
            &config(),
            &original.metadata,
            &host,
            vec![token(3607), token(600)],
            at(1000),
        );

        assert_eq!(renewal(&secret.metadata, &host), Some(at(1480)));
        host.uid = "another".into();
        assert_eq!(renewal(&secret.metadata, &host), None);
    }
}

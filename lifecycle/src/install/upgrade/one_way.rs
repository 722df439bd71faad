//! The changes that a rollback must not undo.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use serde_json::Value;
use translate::json::Json;

use crate::error::Result;
use crate::helm::of_kind;
use crate::host::Place;
use crate::objects::Metadata;
use crate::tenant::container;
use crate::tunnel::API_SERVER;

const CLAIM: &str = "PersistentVolumeClaim";

/// The containers whose data an earlier version may be unable to read.
const WRITERS: [&str; 2] = ["etcd", API_SERVER.container];

/// Why the release can't go from its `new` objects back to the `old`, if it can't. `was_ready` is
/// whether the new control plane was seen ready.
pub async fn reason(
    place: &Place,
    old: &[Value],
    new: &[Value],
    was_ready: bool,
) -> Result<Option<String>> {
    let claims = place.objects::<PersistentVolumeClaim>();
    let claim = match of_kind(old, CLAIM).object_name() {
        "" => Value::Null,
        name => claims.find(name).await?.unwrap_or_default(),
    };
    let selector = place.selector("control-plane");
    let pods = place.objects::<Pod>().list(&selector).await?;
    Ok(of_claim(old, new, &claim).or_else(|| of_images(old, new, &pods, was_ready)))
}

fn of_claim(old: &[Value], new: &[Value], live: &Value) -> Option<String> {
    let [before, wanted, now] = [of_kind(old, CLAIM), of_kind(new, CLAIM), live]
        .map(|claim| claim["spec"]["resources"]["requests"]["storage"].text());
    (wanted != before && now != before && !now.is_empty())
        .then(|| format!("etcd's claim has grown to {now}, and can't shrink"))
}

fn of_images(old: &[Value], new: &[Value], pods: &[Value], was_ready: bool) -> Option<String> {
    WRITERS.into_iter().find_map(|name| {
        let [before, after] =
            [old, new].map(|it| container(of_kind(it, "StatefulSet"), name)["image"].text());
        let has_run = was_ready || pods.iter().any(|pod| runs(pod, name, after));
        (before != after && has_run)
            .then(|| format!("{after} has run, and {before} may not read what it wrote"))
    })
}

/// A new etcd writes even while the API server beside it can't start.
fn runs(pod: &Value, name: &str, image: &str) -> bool {
    let lists = [
        ("initContainers", "initContainerStatuses"),
        ("containers", "containerStatuses"),
    ];
    lists.into_iter().any(|(specs, statuses)| {
        let spec = pod["spec"][specs].named(name);
        let status = pod["status"][statuses].named(name);
        spec.is_some_and(|it| it["image"] == image) && status.is_some_and(|it| it["ready"] == true)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn new_image_stays_once_it_has_run() {
        let spec = |image: &str| json!({"containers": [{"name": "etcd", "image": image}]});
        let set =
            |image| [json!({"kind": "StatefulSet", "spec": {"template": {"spec": spec(image)}}})];
        let pod = |image, is_ready: bool| {
            let status = json!({"containerStatuses": [{"name": "etcd", "ready": is_ready}]});
            json!({"spec": spec(image), "status": status})
        };
        let stays = |image, pods: &[Value], was_ready| {
            of_images(&set("3.5"), &set(image), pods, was_ready).is_some()
        };
        assert!(stays("3.6", &[], true));
        assert!(stays("3.6", &[pod("3.6", true)], false));
        assert!(!stays("3.6", &[pod("3.5", true), pod("3.6", false)], false));
        assert!(!stays("3.5", &[pod("3.5", true)], true));
    }

    #[test]
    fn claim_stays_once_it_has_grown() {
        let claim = |size: &str| json!({"kind": CLAIM, "spec": {"resources": {"requests": {"storage": size}}}});
        let stays = |old, new, live| of_claim(&[claim(old)], &[claim(new)], &claim(live)).is_some();
        assert!(stays("5Gi", "8Gi", "8Gi"));
        assert!(!stays("5Gi", "8Gi", "5Gi"));
        assert!(!stays("1024Mi", "1024Mi", "1Gi"));
    }
}

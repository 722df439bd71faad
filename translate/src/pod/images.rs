//! The operator's image rewrites, and short names for debug images.
//!
//! Changing a container's image restarts it. So a pod records the rewrites that it got, and keeps
//! them when the operator's rules change.

use serde_json::Value;

use super::facts::{containers_by_list, is_debugger_of_copy};
use crate::fields::{Container, ContainerStatus, Json, PodSpec, each_mut};
use crate::{Config, Meta, Object, digest, marks};

/// Rewrites a new container's image.
pub(crate) fn rewrite(config: &Config, list: &str, container: &mut Value) {
    let own = own(config, list, container).to_owned();
    if container[Container::image] != own && container[Container::imagePullPolicy] == "Always" {
        // That is the default for a name with no tag. The host chooses again, for the real one.
        container.remove(Container::imagePullPolicy);
    }
    container.set(Container::image, rewritten(config, &own));
}

/// Rewrites the images that a new pod mounts as volumes.
pub(crate) fn rewrite_volumes(config: &Config, spec: &mut Value) {
    each_mut(spec, PodSpec::volumeImages.0, &mut |image| {
        *image = rewritten(config, image.text()).into();
    });
}

/// The image that a container means. In a debug container, it may be one of the operator's short
/// names.
fn own<'a>(config: &'a Config, list: &str, container: &'a Value) -> &'a str {
    let written = container[Container::image].text();
    let is_debugger = list == PodSpec::ephemeralContainers.0 || is_debugger_of_copy(container);
    config
        .debug
        .images
        .get(written)
        .filter(|_| is_debugger)
        .map_or(written, String::as_str)
}

/// The ways to write one image: as given and in full, each with the tag that is implied.
pub(crate) fn spellings(image: &str) -> [String; 4] {
    let full = full_name(image);
    let tag = if repository(image) == image {
        ":latest"
    } else {
        ""
    };
    [
        format!("{image}{tag}"),
        format!("{full}{tag}"),
        image.into(),
        full,
    ]
}

/// The image that the `host` pod should have for a virtual container.
pub(crate) fn wanted(
    config: &Config,
    container: &Value,
    list: &str,
    host: Option<&Object>,
) -> String {
    let own = own(config, list, container);
    let kept = host.and_then(|host| {
        let found = host.spec[list].named(container.name())?[Container::image].text();
        (found == own
            || marks::listed(&host.metadata, marks::REWRITTEN_IMAGES)
                .any(|kept| kept == pair(own, found)))
        .then_some(found)
    });
    kept.map_or_else(|| rewritten(config, own), str::to_owned)
}

/// Notes on a pod's copy which of its images differ from the virtual pod's.
pub(crate) fn record(config: &Config, pod: &Object, host: Option<&Object>, copy: &mut Meta) {
    let images = containers_by_list(&pod.spec)
        .map(|(list, one)| (own(config, list, one), wanted(config, one, list, host)));
    let pairs: Vec<String> = images
        .filter(|(own, run)| own != run)
        .map(|(own, run)| pair(own, &run))
        .collect();
    if !pairs.is_empty() {
        copy.annotate(marks::REWRITTEN_IMAGES, pairs.join(","));
    }
}

/// Undoes the rewrite of `container`'s image in its status, which tools compare with the spec.
pub(crate) fn hide(
    config: &Config,
    container: &Value,
    list: &str,
    host: &Object,
    status: &mut Value,
) {
    let own = own(config, list, container);
    let run = wanted(config, container, list, Some(host));
    // The rule that the pod got may be gone. The present one still covers an earlier image that is
    // being replaced.
    let full_own = full_name(own);
    let full_run = full_name(&run);
    let got = (run != own).then(|| (repository(&full_own), repository(&full_run)));
    let rule = config
        .image_rewrites
        .iter()
        .find(|rule| below(&rule.from, own).is_some());
    let undo = [got, rule.map(|rule| (&*rule.from, &*rule.to))];
    for field in [ContainerStatus::image, ContainerStatus::imageID] {
        let shown =
            |(from, to): &(&str, &str)| Some(full_prefix(from) + &below(to, status[field].text())?);
        if let Some(shown) = undo.iter().flatten().find_map(shown) {
            status[field] = shown.into();
        }
    }
}

/// An image's repository, with its registry, and its digest or else its tag.
pub fn parts(image: &str) -> (String, String) {
    let full = full_name(image);
    let (tagged, digest) = full.split_once('@').unzip();
    let tagged = tagged.unwrap_or(&full);
    let repository = repository(tagged);
    let tag = tagged[repository.len()..].strip_prefix(':');
    (repository.into(), digest.or(tag).unwrap_or("latest").into())
}

/// A full name without its tag and digest.
pub(super) fn repository(full: &str) -> &str {
    let last = full.rfind('/').unwrap_or(0);
    full[last..]
        .find([':', '@'])
        .map_or(full, |end| &full[..last + end])
}

fn rewritten(config: &Config, image: &str) -> String {
    let mut rules = config.image_rewrites.iter();
    let new = rules.find_map(|rule| {
        Some(format!(
            "{}{}",
            rule.to.trim_end_matches('/'),
            below(&rule.from, image)?
        ))
    });
    new.unwrap_or_else(|| image.to_owned())
}

/// What follows `prefix` in the image's full name. `example.com/app` is no prefix of
/// `example.com/apple`.
fn below(prefix: &str, image: &str) -> Option<String> {
    let prefix = full_prefix(prefix);
    let full = full_name(image);
    let ends: &[char] = if prefix.contains('/') {
        &['/', ':', '@']
    } else {
        &['/']
    };
    full.strip_prefix(&prefix)
        .filter(|rest| rest.is_empty() || rest.starts_with(ends))
        .map(str::to_owned)
}

fn full_prefix(prefix: &str) -> String {
    let prefix = prefix.trim_end_matches('/');
    let prefix = prefix
        .strip_prefix("index.")
        .filter(|rest| rest.split('/').next() == Some("docker.io"))
        .unwrap_or(prefix);
    let is_registry =
        !prefix.contains('/') && is_host(prefix.split(':').next().unwrap_or_default());
    // `docker.io/bitnami` is taken for an organisation, not for a short form of
    // `docker.io/library/bitnami`.
    if is_registry || prefix.starts_with("docker.io/") {
        prefix.to_owned()
    } else {
        full_name(prefix)
    }
}

/// The name as a container runtime completes it.
pub(super) fn full_name(image: &str) -> String {
    let (registry, path) = match image.split_once('/') {
        Some(("index.docker.io", path)) => ("docker.io", path),
        Some((first, path)) if is_host(first) => (first, path),
        _ => ("docker.io", image),
    };
    let library = if registry == "docker.io" && !path.contains('/') {
        "library/"
    } else {
        ""
    };
    format!("{registry}/{library}{path}")
}

fn is_host(text: &str) -> bool {
    text.contains(['.', ':']) || text == "localhost"
}

fn pair(own: &str, run: &str) -> String {
    digest::stable(&[own, run], 6)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Strings;
    use crate::pod::create::host_pod;
    use crate::pod::update;
    use crate::testing::{apply, config, configured, pod, surroundings};

    fn rewriting(from: &str, to: &str) -> Config {
        configured(json!({"imageRewrites": [{"from": from, "to": to}]}))
    }

    #[test]
    fn image_of_a_volume_is_rewritten_too() {
        let pod = pod(
            &json!({"spec": {"volumes": [{"name": "tools", "image": {"reference": "busybox"}}]}}),
        );
        let host = host_pod(
            &rewriting("docker.io", "mirror.test"),
            &surroundings(),
            &pod,
        )
        .unwrap();
        assert_eq!(
            host.spec["volumes"][0]["image"]["reference"],
            "mirror.test/library/busybox"
        );
    }

    #[test]
    fn prefix_matches_whole_parts_of_the_full_name() {
        for (from, image, wanted) in [
            ("docker.io", "nginx:1.27", "m.test/library/nginx:1.27"),
            (
                "docker.io/",
                "index.docker.io/grafana/loki",
                "m.test/grafana/loki",
            ),
            (
                "docker.io/library",
                "docker.io/nginx@sha256:ab",
                "m.test/nginx@sha256:ab",
            ),
            ("index.docker.io", "nginx", "m.test/library/nginx"),
            ("nginx", "docker.io/library/nginx:1", "m.test:1"),
            ("localhost:5000", "localhost:5000/app", "m.test/app"),
            ("docker.io", "quay.io/app", "quay.io/app"),
            ("quay.io", "quay.io.example/app", "quay.io.example/app"),
            ("quay.io", "quay.io:8443/app", "quay.io:8443/app"),
            ("quay.io/app", "quay.io/apple", "quay.io/apple"),
        ] {
            assert_eq!(
                rewritten(&rewriting(from, "m.test/"), image),
                wanted,
                "{from} on {image}"
            );
        }
    }

    #[test]
    fn new_rules_restart_nothing_and_apply_to_the_next_image() {
        let first = rewriting("docker.io", "a.test");
        let second = rewriting("docker.io", "b.test");
        let web = pod(&json!({}));
        let settle = |config: &Config, pod: &Object, host: &Object| {
            let parts = update::general(config, &Strings::new(), pod, host);
            parts
                .iter()
                .fold(host.clone(), |host, (_, diff)| apply(&host, diff))
        };
        let image = |host: &Object| host.spec["containers"][0]["image"].text().to_owned();
        let host = host_pod(&first, &surroundings(), &web).unwrap();
        assert_eq!(image(&host), "a.test/library/app:1");
        assert_eq!(
            [settle(&second, &web, &host), settle(&config(), &web, &host)],
            [host.clone(), host.clone()]
        );

        let mut edited = host.clone();
        edited.spec["containers"][0]["image"] = "other".into();
        assert_eq!(settle(&first, &web, &edited), host);
        let newer = pod(&json!({"spec": {"containers": [{"name": "app", "image": "app:2"}]}}));
        assert_eq!(
            image(&settle(&first, &newer, &settle(&second, &newer, &host))),
            "b.test/library/app:2"
        );
    }

    #[test]
    fn status_shows_the_tenants_registry_whatever_the_rules_have_become() {
        let first = rewriting("docker.io", "m.test/hub");
        let web = pod(&json!({}));
        let host = host_pod(&first, &surroundings(), &web).unwrap();
        let naming = |at: &str| json!({"image": format!("{at}/library/app:1"), "imageID": format!("{at}/library/app@sha256:ab")});
        for config in [first, rewriting("docker.io", "other.test"), config()] {
            let mut status = naming("m.test/hub");
            hide(
                &config,
                &web.spec["containers"][0],
                "containers",
                &host,
                &mut status,
            );
            assert_eq!(status, naming("docker.io"));
        }
    }
}

//! Ingresses, for an ingress controller of the host.

use k8s_openapi::api::networking::v1::Ingress;
use serde_json::{Value, json};

use super::draft::{check_class, only_fields};
use super::hosts::{check_host, check_text};
use super::{Draft, Input, SyncedKind, Translator};
use crate::descriptor::{Descriptor, Direction, Rule};
use crate::json::Json;
use crate::{Config, Key, Meta, Object, Refusal, Resource, marks, metadata, pattern, resources};

const RESOURCE: Resource = Resource::of::<Ingress>();
const DESCRIPTOR: Descriptor = Descriptor {
    fields: &["spec"],
    extra_rules: &[Rule::in_virtual(RESOURCE, "status", "patch")],
    ..Descriptor::new::<Ingress>(RESOURCE, Direction::Down, "If its class is the host's")
};
const TRANSLATOR: Translator = Translator {
    copy,
    status: |pair| pair.followed_status(),
    reads: &[resources::INGRESS_CLASS, resources::SECRET],
    permitted: |input, copy| {
        (!forbids(input, &copy)).then(|| metadata::without_denied_labels(input.config, copy))
    },
};
pub(super) const KIND: SyncedKind = SyncedKind::translated(&DESCRIPTOR, &TRANSLATOR)
    .behind("sync.ingresses", |it| it.sync.ingresses.enabled);

const OLD_CLASS_KEY: &str = "kubernetes.io/ingress.class";
/// GKE's own controller goes by that annotation alone, and ignores an Ingress with a class name.
/// <https://github.com/kubernetes/ingress-gce/issues/1891>
const GKE_CLASSES: [&str; 3] = ["gce", "gce-internal", "gce-regional-external"];
/// With one of these, the host's cert-manager writes the TLS Secrets.
const ISSUER_KEYS: [&str; 3] = [
    "cert-manager.io/cluster-issuer",
    "cert-manager.io/issuer",
    "kubernetes.io/tls-acme",
];
/// What ends a word or a quotation in nginx's or Traefik's configuration.
const UNSAFE: &str = "`\"';{}#\\";

/// Annotations that name no other object, URL or file, and that affect only the Ingress's own
/// hosts.
const SAFE: [(&str, &[&str]); 2] = [
    (
        "traefik.ingress.kubernetes.io/",
        &["router.entrypoints", "router.tls"],
    ),
    (
        "nginx.ingress.kubernetes.io/",
        &[
            "affinity",
            "allowlist-source-range",
            "backend-protocol",
            "enable-cors",
            "force-ssl-redirect",
            "limit-connections",
            "limit-rps",
            "proxy-body-size",
            "proxy-buffering",
            "proxy-connect-timeout",
            "proxy-read-timeout",
            "proxy-send-timeout",
            "rewrite-target",
            "session-cookie-name",
            "ssl-redirect",
            "use-regex",
            "whitelist-source-range",
        ],
    ),
];
/// Words in the prefix of an annotation that a controller obeys. To drop one silently could drop a
/// password prompt. cert-manager is not among them: the tenant may run its own.
const OBEYED: [&str; 5] = ["ingress", "nginx", "traefik", "haproxy", "konghq"];
/// Prefixes of annotations that tools keep for themselves, and that nobody misses on the host.
const BOOKKEEPING: [&str; 5] = [
    "kubectl.kubernetes.io/",
    "meta.helm.sh/",
    "argocd.argoproj.io/",
    marks::PREFIX,
    OLD_CLASS_KEY,
];

fn class_of(ingress: &Object) -> Option<&str> {
    let name = ingress.spec["ingressClassName"].as_str();
    name.or(ingress.metadata.annotation(OLD_CLASS_KEY))
}

fn copy(input: &Input) -> Result<Draft, Refusal> {
    let allowed = &input.config.sync.ingresses;
    let meta = &input.original.metadata;
    let from = &input.original.spec;
    let class = class_of(input.original)
        .or(allowed.classes.first().map(String::as_str))
        .unwrap_or_default();
    let shown = input
        .world
        .get(resources::INGRESS_CLASS, &Key::new("", class));
    if shown.is_some_and(|class| !marks::is_ours(input.config, &class.metadata)) {
        return Ok(Draft::stays_home(None));
    }
    check_class("spec.ingressClassName", &allowed.classes, class)?;
    only_fields("spec", from, &["ingressClassName", "rules", "tls"])?;
    if from["rules"].is_blank() {
        check_host("spec.rules", &allowed.hosts, "")?;
    }

    let mut draft = Draft::default();
    let mut spec = from.clone();
    let mut annotations = annotations(input, &mut draft)?;
    if GKE_CLASSES.contains(&class) {
        annotations.annotate(OLD_CLASS_KEY, class);
        spec.remove("ingressClassName");
    } else {
        spec.set("ingressClassName", class);
    }
    for rule in spec.items_mut("rules") {
        check_host("spec.rules.host", &allowed.hosts, rule["host"].text())?;
        for path in rule
            .lookup_mut("http")
            .map(|http| http.items_mut("paths"))
            .unwrap_or_default()
        {
            check_text(
                "spec.rules.http.paths.path",
                path["path"].text(),
                &format!("{UNSAFE} "),
            )?;
            let place = "spec.rules.http.paths.backend";
            only_fields(place, &path["backend"], &["service"])?;
            let name = draft.backend(
                input,
                place,
                &meta.key().sibling(path["backend"]["service"].name()),
            )?;
            path.entry("backend").entry("service").set("name", name);
        }
    }
    let is_issued = ISSUER_KEYS
        .iter()
        .any(|key| annotations.annotation(key).is_some());
    for tls in spec.items_mut("tls") {
        // With no hosts, a certificate may become the controller's default.
        let hosts = if tls["hosts"].is_blank() {
            &json!([""])
        } else {
            &tls["hosts"]
        };
        hosts
            .elements()
            .try_for_each(|host| check_host("spec.tls.hosts", &allowed.hosts, host.text()))?;
        let name = match tls["secretName"].text() {
            "" => Value::Null,
            name if is_issued => draft.made_secret(input, name),
            name => super::certificate::refer(input, &mut draft, name),
        };
        tls.set("secretName", name);
    }

    let bare = Object {
        metadata: Meta {
            annotations: crate::Strings::new(),
            ..meta.clone()
        },
        ..Object::default()
    };
    let mut draft = draft.finish(
        &Input {
            original: &bare,
            ..*input
        },
        spec,
    );
    if let Some(copy) = &mut draft.copy {
        copy.metadata.annotations.extend(annotations.annotations);
        marks::record_keys(&mut copy.metadata);
    }
    Ok(draft)
}

/// Whether a copy has a class, a host name, an annotation or a backend that is no longer allowed.
fn forbids(input: &Input, copy: &Object) -> bool {
    let allowed = &input.config.sync.ingresses;
    let ruled = copy.spec["rules"].elements().map(|rule| &rule["host"]);
    let secured = copy.spec["tls"]
        .elements()
        .flat_map(|tls| tls["hosts"].elements());
    let is_allowed = |key: &str| {
        key == OLD_CLASS_KEY
            || is_safe(input.config, key)
            || is_listed(input.config, key)
            || metadata::is_own_annotation(key, copy.metadata.annotation(key).unwrap_or_default())
    };
    check_class("", &allowed.classes, class_of(copy).unwrap_or_default()).is_err()
        || ruled
            .chain(secured)
            .any(|host| check_host("", &allowed.hosts, host.text()).is_err())
        || !marks::listed(&copy.metadata, marks::SENT_ANNOTATIONS).all(is_allowed)
        || Draft::backends_of(&copy.metadata).any(|service| input.leak(&service).is_some())
}

fn is_safe(config: &Config, annotation: &str) -> bool {
    SAFE.iter().any(|(prefix, names)| {
        annotation
            .strip_prefix(prefix)
            .is_some_and(|name| names.contains(&name))
    }) && !config.denies_annotation(annotation)
}

fn is_listed(config: &Config, annotation: &str) -> bool {
    let mut allowed = config.sync.ingresses.allow_annotations.iter();
    allowed.any(|pattern| pattern::matches(pattern, annotation))
        || (metadata::is_plain_annotation(annotation) && !config.denies_annotation(annotation))
}

/// Metadata with only the annotations that may reach the host.
fn annotations(input: &Input, draft: &mut Draft) -> Result<Meta, Refusal> {
    let mut passed = Meta::default();
    let mut dropped = Vec::new();
    for (key, value) in &input.original.metadata.annotations {
        let prefix = key.split_once('/').map_or("", |(prefix, _)| prefix);
        if BOOKKEEPING.iter().any(|own| key.starts_with(own)) {
            continue;
        }
        if is_safe(input.config, key) {
            check_text(&format!("the annotation {key}"), value, UNSAFE)?;
        } else if !is_listed(input.config, key) {
            if OBEYED.iter().any(|word| prefix.contains(word)) {
                return Err(Refusal::policy(format!(
                    "the operator does not allow the annotation {key}"
                )));
            }
            dropped.push(key.as_str());
            continue;
        }
        passed.annotate(key, value);
    }
    let warning = || {
        Refusal::policy(format!(
            "these annotations stay off the host, so only your own controllers see them: {}",
            dropped.join(", ")
        ))
    };
    draft.warnings.extend((!dropped.is_empty()).then(warning));
    Ok(passed)
}

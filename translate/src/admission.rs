//! The validating webhook: what will be refused is refused in the tenant's own request, and what
//! will have no effect gets a warning. It calls the functions that the reconcilers call, and those
//! stay the authority: the webhook fails open, and the tenant can remove it.

pub mod exemption;
pub mod unserved;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::claim::{self, Assignment, KeptClaim, volume};
use crate::debug::{self, ephemeral};
use crate::fields::{Admission, CronJobSpec, JobSpec, Json, PodSpec, Webhook};
use crate::kinds::{SyncedKind, devices, network_policy};
use crate::pod::{self, Inputs};
use crate::service::{self, parking};
use crate::{
    Config, Features, Meta, Object, Refusal, Resource, kinds, marks, metadata, node, resources,
};

const WRITES: &[&str] = &["CREATE", "UPDATE"];
/// The API groups, resources and operations that are reviewed. A deletion never is.
const RULES: [(&str, &[&str], &[&str]); 7] = [
    (
        "",
        &[
            "pods",
            "pods/ephemeralcontainers",
            "pods/resize",
            "persistentvolumeclaims",
            "services",
            "namespaces",
        ],
        WRITES,
    ),
    // These are never refused. They tell the audit log who opens a stream.
    (
        "",
        &["pods/attach", "pods/exec", "pods/portforward"],
        &["CONNECT"],
    ),
    ("", &["nodes"], &["UPDATE"]),
    ("", &["persistentvolumes"], &["CREATE"]),
    (
        "apps",
        &["daemonsets", "deployments", "statefulsets"],
        WRITES,
    ),
    ("batch", &["cronjobs", "jobs"], WRITES),
    ("networking.k8s.io", &["networkpolicies"], WRITES),
];

/// The configuration's `webhooks`, with every default spelled out so that a stored one compares
/// equal.
pub fn webhooks(config: &Config, url: &str, ca_bundle: &str) -> Value {
    let optional = kinds::copied()
        .filter(|kind| kind.flag.is_some() && !kind.is_configured())
        .map(|kind| &kind.descriptor.resource);
    let optional = optional.map(|resource| {
        (
            resource.group(),
            std::slice::from_ref(&resource.plural),
            &["CREATE"][..],
        )
    });
    let rules = RULES.into_iter().chain(optional).map(|(group, resources, operations)| {
        json!({"apiGroups": [group], "apiVersions": ["v1"], "resources": resources, "operations": operations, "scope": "*"})
    });
    let is_reviewed = |kind: &SyncedKind| {
        (kind.is_configured() && kind.translator().is_some())
            || kind.descriptor.resource == devices::TEMPLATE
    };
    let rules = rules.chain(kinds::enabled(config).filter(is_reviewed).map(|kind| kind.descriptor.resource).map(|it| {
        json!({"apiGroups": [it.group()], "apiVersions": ["*"], "resources": [it.plural], "operations": WRITES, "scope": "*"})
    }));
    json!([{
        "name": "policy.podsyncer.dev",
        "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": url, "caBundle": ca_bundle},
        "rules": rules.chain(unserved::rules(config)).collect::<Value>(),
        "failurePolicy": "Ignore",
        "sideEffects": "None",
        "timeoutSeconds": 3,
        "matchPolicy": "Equivalent",
        "namespaceSelector": {"matchExpressions": [{"key": marks::ADMISSION, "operator": "NotIn", "values": ["skip"]}]},
        "objectSelector": {},
    }])
}

/// The mutating webhooks that complete a debug container, ephemeral or a copy's, and an APIService
/// that replaces podsyncer's. They skip no namespace, since nothing can do their work later. `minor`
/// is the virtual cluster's version.
pub fn completing_webhooks(url: &str, ca_bundle: &str, minor: u32) -> [Value; 3] {
    let webhook = |name: &str, resource: &str, operation: &str, seconds: u32| {
        json!({
            "name": name,
            "admissionReviewVersions": ["v1"],
            "clientConfig": {"url": url, "caBundle": ca_bundle},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": [resource], "operations": [operation], "scope": "*"}],
            "failurePolicy": "Ignore",
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": seconds,
            "matchPolicy": "Equivalent",
            "reinvocationPolicy": "Never",
            "namespaceSelector": {},
            "objectSelector": {},
        })
    };
    let mut of_copies = webhook("copy.podsyncer.dev", "pods", "CREATE", 3);
    // Match conditions are on by default from 1.28.
    if minor >= 28 {
        let condition = json!({"name": "is-copy", "expression": debug::copy::condition()});
        of_copies[Webhook::matchConditions] = json!([condition]);
    }
    // It may have to start a container on the host, to see the target's user.
    let of_ephemeral = webhook(
        "debug.podsyncer.dev",
        "pods/ephemeralcontainers",
        "UPDATE",
        25,
    );
    let registrations = resources::API_SERVICE;
    let mut of_metrics = webhook("metrics.podsyncer.dev", registrations.plural, "UPDATE", 3);
    of_metrics["rules"][0]["apiGroups"] = json!([registrations.group()]);
    [of_ephemeral, of_copies, of_metrics]
}

/// What is asked of the webhook.
pub struct Request {
    /// The resource, such as `pods`.
    pub resource: String,
    /// Its API group.
    pub group: String,
    /// The object as it would be stored.
    pub object: Object,
    /// The object as it is, unless it is being created.
    pub old: Option<Object>,
}

impl Request {
    /// Takes the objects out of an `AdmissionRequest`. None if there is nothing to review: an object
    /// that is being deleted, or of which only finalizers or owners change, always passes.
    pub fn take(request: &mut Value) -> Option<Self> {
        let mut take = |field| {
            let mut object = Object::from_json(request.remove(field))?;
            request[Admission::namespace]
                .text()
                .clone_into(&mut object.metadata.namespace);
            Some(object)
        };
        let object = take(Admission::object)?;
        let old = take(Admission::oldObject);
        let is_unchanged = old.as_ref().is_some_and(|old| {
            (
                &old.spec,
                &old.rest,
                &old.metadata.labels,
                &old.metadata.annotations,
            ) == (
                &object.spec,
                &object.rest,
                &object.metadata.labels,
                &object.metadata.annotations,
            )
        });
        let is_debugged = request[Admission::subResource] == "ephemeralcontainers";
        let is_exempt = is_unchanged || (object.metadata.is_deleting() && !is_debugged);
        let [resource, group] =
            [Admission::plural, Admission::group].map(|field| request[field].text().into());
        (!is_exempt).then_some(Self {
            resource,
            group,
            object,
            old,
        })
    }

    /// Whether it is for an object of this resource.
    pub fn is_for(&self, resource: Resource) -> bool {
        self.resource == resource.plural && self.group == resource.group()
    }

    /// Whether it is for the API from before Kubernetes 1.22, where ephemeral containers come in a
    /// kind of their own.
    /// <https://github.com/kubernetes/kubernetes/pull/101034>
    pub fn is_legacy(&self) -> bool {
        self.object.spec.is_null()
    }

    /// The debug containers that it adds: ephemeral ones, or that of a new copy.
    pub fn debuggers(&self) -> Vec<&Value> {
        match self.old {
            _ if !self.is_for(resources::POD) => Vec::new(),
            Some(_) => self.new_containers(),
            None => Vec::from_iter(debug::copy::debugger(&self.object)),
        }
    }

    /// The ephemeral containers that it adds.
    pub fn new_containers(&self) -> Vec<&Value> {
        let Some(old) = self.old.as_ref().map(ephemeral_containers) else {
            return Vec::new();
        };
        ephemeral_containers(&self.object)
            .elements()
            .filter(|container| old.named(container.name()).is_none())
            .collect()
    }

    /// The JSON Patch operation that puts a container in its namesake's place.
    pub fn replace_container(&self, container: &Value) -> Value {
        let (path, list) = match self.old {
            None => ("/spec/containers", &self.object.spec[PodSpec::containers]),
            Some(_) if self.is_legacy() => {
                ("/ephemeralContainers", ephemeral_containers(&self.object))
            }
            Some(_) => (
                "/spec/ephemeralContainers",
                ephemeral_containers(&self.object),
            ),
        };
        let at = list.elements().position(|it| it.name() == container.name());
        let path = format!("{path}/{}", at.unwrap_or(0));
        json!({"op": "replace", "path": path, "value": container})
    }

    /// The warnings about the new object that did not apply to the old one.
    fn new_warnings<W: IntoIterator<Item = Refusal>>(
        &self,
        warnings: impl Fn(&Object) -> W,
    ) -> Vec<Refusal> {
        let told: Vec<Refusal> = self.old.iter().flat_map(&warnings).collect();
        warnings(&self.object)
            .into_iter()
            .filter(|warning| !told.contains(warning))
            .collect()
    }
}

fn ephemeral_containers(object: &Object) -> &Value {
    object
        .spec
        .lookup(PodSpec::ephemeralContainers)
        .unwrap_or(object.field(PodSpec::ephemeralContainers))
}

/// The warnings for a request that passes, or why it does not.
pub type Verdict = Result<Vec<Refusal>, Refusal>;

/// Reviews a new pod, and returns its copy if it could have one now.
pub fn new_pod(
    config: &Config,
    pod: &Object,
    inputs: &Inputs,
) -> Result<(Option<Object>, Vec<Refusal>), Refusal> {
    let mut warnings = pod::warnings(config, inputs.features, pod);
    match pod::host_pod(config, inputs, pod) {
        Ok(copy) => {
            warnings.extend(pod::overridden(pod, &copy));
            Ok((Some(copy), warnings))
        }
        // The pod waits for its VolumeSync to be mended.
        Err(refusal) if refusal.reason == Refusal::VOLUME_SYNC => {
            Ok((None, [warnings, vec![refusal]].concat()))
        }
        Err(refusal) => Err(refusal),
    }
}

/// Reviews a change to a pod whose copy, if it has one yet, is `host`. What was wrong before stops
/// no other change.
pub fn changed_pod(
    config: &Config,
    request: &Request,
    old: &Object,
    host: Option<&Object>,
) -> Verdict {
    let pod = &request.object;
    let check = |pod: &Object| match host {
        Some(_) => pod::check_change(config, pod, "metadata"),
        None => pod::host_pod(config, &Inputs::example(Features::PLAIN), pod).map(drop),
    };
    if check(old).is_ok() {
        check(pod)?;
    }
    if host.is_some() && pod::image_names(pod).ne(pod::image_names(old)) {
        pod::check_change(config, pod, "images")?;
    }
    let overridden = |pod: &Object| {
        host.map(|host| pod::overridden(pod, host))
            .unwrap_or_default()
    };
    let warnings = request.new_warnings(|pod| {
        [pod::warnings(config, Features::PLAIN, pod), overridden(pod)].concat()
    });
    Ok([debug::stop::review(config, pod, old)?, warnings].concat())
}

/// Reviews ephemeral containers for a pod whose copy, if it has one yet, is `host`.
pub fn new_containers(
    config: &Config,
    pod: &Object,
    host: Option<&Object>,
    containers: &[&Value],
) -> Verdict {
    let nothing = Object::default();
    let host = host.unwrap_or(&nothing);
    containers
        .iter()
        .try_for_each(|it| ephemeral::host_container(config, pod, host, it).map(drop))?;
    Ok(containers
        .iter()
        .flat_map(|container| debug::warnings(config, pod, host, container))
        .collect())
}

/// Reviews a claim; see [`claim::assign`] for the other arguments.
pub fn claim(
    config: &Config,
    request: &Request,
    cluster_uid: &str,
    kept: &[KeptClaim],
    names_our_volume: bool,
) -> Verdict {
    let claim = &request.object;
    let mut warnings = request.new_warnings(|it| metadata::omission(config, &it.metadata));
    let assign = |claim| claim::assign(config, cluster_uid, claim, kept, names_our_volume);
    if let Some(old) = &request.old {
        if claim::check_change(old).is_ok() {
            claim::check_change(claim)?;
        }
        if assign(old).is_ok() {
            assign(claim)?;
        }
        return Ok(warnings);
    }
    match assign(claim)? {
        Assignment::New => drop(claim::host_claim(config, &claim::Inputs::default(), claim)?),
        Assignment::Take(_) => claim::check_change(claim)?,
        Assignment::Wait(cause) | Assignment::Lost(cause) => warnings.push(cause),
    }
    Ok(warnings)
}

/// Reviews an object of a kind that needs nothing else to be judged.
pub fn other(config: &Config, request: &Request) -> Verdict {
    let object = &request.object;
    if request.is_for(resources::NETWORK_POLICY) && network_policy::is_on(config) {
        network_policy::check(config, object)?;
        Ok(network_policy::translate(config, &network_policy::Network::default(), object).warnings)
    } else if request.is_for(devices::TEMPLATE) && config.sync.resource_claims.enabled {
        devices::check(config, &object.spec["spec"]).map(|()| Vec::new())
    } else {
        Ok(warnings(config, request))
    }
}

/// The warnings about an object of a kind that is never refused.
pub fn warnings(config: &Config, request: &Request) -> Vec<Refusal> {
    let no_effect = |message: &str| vec![Refusal::new(Refusal::UNSUPPORTED, message)];
    if let Some(kind) = kinds::copied()
        .find(|kind| request.is_for(kind.descriptor.resource) && !kind.is_configured())
        && let Some(flag) = kind.missing_flag(config)
    {
        let kind = kind.descriptor.resource;
        return no_effect(&format!(
            "this {kind} has no effect on the host: the operator has not set {flag}"
        ));
    }
    match request.resource.as_str() {
        "services" => request.new_warnings(|it| {
            service::omissions(config, it, None)
                .chain(service::balancer::check(config, it).err())
                .chain(parking::warning(it))
                .collect::<Vec<_>>()
        }),
        "namespaces" => request.new_warnings(|it| debug::defaults::fault(config, &it.metadata)),
        "nodes" => Vec::from_iter(
            request
                .old
                .as_ref()
                .and_then(|old| node::undone(&request.object, old)),
        ),
        "networkpolicies" => no_effect(
            "this NetworkPolicy is not enforced: the operator has switched sync.networkPolicies off",
        ),
        "persistentvolumes" if !volume::is_ours(&request.object) => no_effect(
            "no claim can use this PersistentVolume: claims get their volumes from the host",
        ),
        _ => request.new_warnings(|workload| refused_template(config, workload)),
    }
}

/// Like Pod Security admission, warns of a workload whose pods the operator's policy will refuse.
fn refused_template(config: &Config, workload: &Object) -> Option<Refusal> {
    let template = workload.spec[CronJobSpec::jobSpec]
        .lookup(JobSpec::template)
        .or(workload.spec.lookup(JobSpec::template))?;
    let Object {
        metadata, mut spec, ..
    } = Object::deserialize(template).ok()?;
    // It may be a class of the tenant's own, which need not exist yet.
    spec.remove(PodSpec::runtimeClassName);
    let Meta {
        name, namespace, ..
    } = workload.metadata.clone();
    let pod = Object {
        metadata: Meta {
            name,
            namespace,
            ..metadata
        },
        spec,
        ..Object::default()
    };
    // A template lacks what admission adds to a pod, which other checks may depend on.
    let refusal = pod::host_pod(config, &Inputs::example(Features::PLAIN), &pod)
        .err()
        .filter(|it| it.reason == Refusal::POLICY)?;
    Some(Refusal {
        message: format!("its pods will be refused: {}", refusal.message),
        ..refusal
    })
}

#[cfg(test)]
mod tests;

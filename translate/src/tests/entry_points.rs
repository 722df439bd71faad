//! Calls the public entry points on objects of any shape. The property tests and the targets in
//! `fuzz/` share this file, so it uses only the public API. Results are dropped: all that counts is
//! that nothing panics.
#![allow(unused_must_use, reason = "results are dropped")]

use base64::Engine;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::checkpoint::{self, saved};
use crate::debug::{self, ephemeral};
use crate::json::Json;
use crate::pod::{self, Inputs, Observed, token};
use crate::service::{self, addresses, endpoints, links, parking, webhook};
use crate::{
    Config, Features, Object, Refusal, Strings, admission, claim, event, kinds, manifest, marks,
    node, resources, summary, volume_sync,
};

const NOW: Timestamp = Timestamp::constant(1_735_689_610, 0);

/// Valid objects of each kind that belong together, by role.
pub fn world() -> Value {
    serde_json::from_str(include_str!("world.json")).unwrap()
}

/// The JSON pointer of every value in a document.
pub fn pointers(value: &Value) -> Vec<String> {
    let fields = value
        .entries()
        .map(|(key, inner)| (key.replace('/', "~1"), inner));
    let children = fields.chain(
        value
            .elements()
            .enumerate()
            .map(|(at, inner)| (at.to_string(), inner)),
    );
    let below = children.flat_map(|(step, inner)| {
        pointers(inner)
            .into_iter()
            .map(move |rest| format!("/{step}{rest}"))
    });
    below.chain([String::new()]).collect()
}

/// Every feature is on.
pub fn config() -> Config {
    let keys = json!({
        "nodeSelector": {"pool": "a"}, "tolerations": [{"operator": "Exists"}],
        "imageRewrites": [{"from": "docker.io", "to": "mirror.example"}],
        "patches": [{"merge": {"metadata": {"labels": {"team": "a"}}}}],
        "sync": {
            "ingresses": {"enabled": true, "classes": ["a"]}, "httpRoutes": {"enabled": true}, "networkPolicies": {"enabled": true},
            "volumeSnapshots": {"enabled": true}, "resourceClaims": {"enabled": true},
        },
    });
    let tenancy = Config::new("demo".parse().unwrap(), "tenant".into()).tenancy;
    Config {
        tenancy,
        helper_image: Some("helper:1".into()),
        ..serde_json::from_value(keys).unwrap()
    }
}

/// An object whose metadata is malformed never gets past a cache, so an empty one takes its place.
fn object(value: &Value) -> Object {
    serde_json::from_value(value.clone()).unwrap_or_default()
}

/// Calls every entry point that takes the object with this role.
pub fn with_role(role: &str, world: &Value) {
    match role {
        "pod" | "hostPod" | "deletion" | "volumeSync" => {
            pods(world);
            checkpoints(world);
        }
        "claim" | "hostClaim" | "volume" => claims(world),
        "service" | "hostService" | "slice" => services(world),
        "node" => nodes(world),
        _ => {}
    }
    let config = config();
    let changed = object(&world[role]);
    for kind in kinds::KINDS {
        let descriptor = kind.descriptor;
        let objects = [(kind.descriptor.resource, changed.clone())];
        kind.preview(
            &manifest::Manifest {
                config: &config,
                objects: &objects,
            },
            &changed,
        );
        descriptor.host_overrides(&changed, None, &object(&world["hostService"]));
        descriptor.plan(
            &config,
            Some(&changed),
            Some(&object(&world["hostService"])),
        );
        descriptor.status_patch(&changed, &changed.spec);
    }
    let pair = ["pod", "hostPod"];
    let claim = ["claim", "hostClaim"];
    let [pair, claim] =
        [pair, claim].map(|[original, copy]| (object(&world[original]), object(&world[copy])));
    event::from_host(
        &config,
        resources::POD,
        &object(&world["event"]),
        &pair,
        &[claim],
    );
    review(
        &json!({"operation": "CREATE", "namespace": "shop", "object": world[role], "oldObject": world["secret"]}),
    );
}

/// Translates a pod, and plans for it in each state of deletion.
pub fn pods(world: &Value) {
    let config = config();
    let syncs = [object(&world["volumeSync"])];
    let labels = Strings::new();
    let pod = object(&world["pod"]);
    let host = object(&world["hostPod"]);
    if let Ok(copy) = pod::host_pod(
        &config,
        &Inputs::example(&Features::for_translation(&syncs, None).list()),
        &pod,
    ) {
        pod::skew::check(&copy.spec, &host.spec);
    }
    pod::host_overrides(&config, &labels, &pod, None, &host);
    summary::of(&config, &pod.metadata.key(), Some(&pod), Some(&host));
    token::requests(&pod);
    ephemeral::patch(&host, &pod.spec["ephemeralContainers"][0]);
    let mut debugger = pod.spec["ephemeralContainers"][0].clone();
    debug::defaults::supply(&config, [&pod.metadata, &host.metadata], &mut debugger);
    debug::inherit::apply(
        &config,
        &debug::inherit::Inputs::of(&pod, Some(&host)),
        &mut debugger,
    );
    debug::stop::aim(&config, &pod, &mut debugger);
    debug::progress::of(&pod, &host);
    pod::HostSpec::read(&host.spec.to_string());
    for mark in volume_sync::progress::marks(&host.metadata) {
        volume_sync::status::update(&syncs[0], "s3:example.com/web", "web", &mark.reports(&host));
    }

    let deletion = object(&json!({"metadata": world["deletion"]})).metadata;
    let deleting = |mut pod: Object| {
        pod.metadata
            .deletion_timestamp
            .clone_from(&deletion.deletion_timestamp);
        pod.metadata.deletion_grace_period_seconds = deletion.deletion_grace_period_seconds;
        pod
    };
    let leaving = deleting(pod.clone());
    let evicted = deleting(host.clone());
    let mut successor = Object::new(pod.metadata.clone(), pod.spec.clone());
    successor.metadata.uid = "u2".into();
    let mut observed = Observed::default();
    observed.refused(pod::Task::Create, Refusal::policy("no"), false);
    let pod = Some(&pod);
    let host = Some(&host);
    let leaving = Some(&leaving);
    let evicted = Some(&evicted);
    for (pod, host) in [
        (pod, host),
        (pod, None),
        (leaving, None),
        (leaving, evicted),
        (Some(&successor), evicted),
    ] {
        pod::plan(&pod::PodView {
            config: &config,
            pod,
            host,
            token: None,
            namespace_labels: &labels,
            node: node::NodeOwner::Podsyncer,
            withdrawal: None,
            features: Features::PLAIN,
            asleep: false,
            observed: &observed,
            live: true,
            recent: true,
            now: NOW,
        });
    }
}

/// Saves and restores a checkpoint, and decides on its stand-in.
fn checkpoints(world: &Value) {
    let config = config();
    let pod = object(&world["pod"]);
    let mut host = object(&world["hostPod"]);
    let secret =
        saved::save(&config, &Inputs::example(Features::PLAIN), &pod, &host).unwrap_or_default();
    saved::restore(&config, &secret, NOW);
    host.metadata.annotate(marks::STAND_IN, "{}");
    checkpoint::decide(&checkpoint::CheckpointView {
        config: &config,
        original: checkpoint::Original::Present(&pod),
        contact: checkpoint::LiveRead::Answered,
        siblings: &[],
        host: Some(&host),
        saved: Some(&secret.metadata),
        token: None,
        awake: true,
        count: 1,
        losses: checkpoint::Losses::default(),
        observed: &Observed::default(),
        now: NOW,
    });
}

/// The Secret that holds the checkpoint of the valid pod, and the JSON in it.
pub fn stored_checkpoint() -> (Object, Value) {
    let world = world();
    let secret = saved::save(
        &config(),
        &Inputs::example(Features::PLAIN),
        &object(&world["pod"]),
        &object(&world["hostPod"]),
    );
    let secret = secret.unwrap();
    let json = base64::prelude::BASE64_STANDARD
        .decode(secret.field("data")["checkpoint.json"].text())
        .unwrap();
    (secret, serde_json::from_slice(&json).unwrap())
}

/// Restores from a checkpoint's Secret that has been given other contents.
pub fn restore(mut secret: Object, contents: &[u8]) {
    secret.rest.insert(
        "data".into(),
        json!({"checkpoint.json": base64::prelude::BASE64_STANDARD.encode(contents)}),
    );
    saved::restore(&config(), &secret, NOW);
}

/// Places, copies and binds a claim.
pub fn claims(world: &Value) {
    let config = config();
    let [claim, host, volume] = ["claim", "hostClaim", "volume"].map(|it| object(&world[it]));
    let kept = [claim::KeptClaim {
        host: host.clone(),
        volume: Some(volume.clone()),
    }];
    for (names_our_volume, found) in [(false, None), (true, Some(&host))] {
        claim::assign(&config, "v1", &claim, &kept, names_our_volume);
        let inputs = claim::Inputs {
            found,
            volume: Some(&volume),
            ..claim::Inputs::default()
        };
        claim::host_claim(&config, &inputs, &claim);
    }
    claim::check_volume(&claim, &host.metadata, true);
    claim::status_patch(&config, &claim, &host);
    claim::reclaim("v1", &host.metadata, Some(&volume), true);
    claim::volume::wanted(&config, &claim, &host);
    claim::volume::inherit_policy(&mut volume.clone(), &volume);
    claim::volume::deletion(&volume, Some(&host.metadata));
    claim::volume::binding(&claim, "pvc-1");
}

fn services(world: &Value) {
    let config = config();
    let [mut service, host, slice] =
        ["service", "hostService", "slice"].map(|it| object(&world[it]));
    let wanted = service::keep_selecting(service::host_service(&config, &service), Some(&host));
    let rejected = [
        "spec.ports[0].nodePort",
        "spec.healthCheckNodePort",
        "spec.clusterIP",
    ]
    .map(String::from);
    addresses::drop_rejected_allocations(wanted, Some(&host), &rejected);
    addresses::exchange(
        &addresses::unallocated(&service.spec),
        &addresses::aligned(&service.spec, &host.spec),
    );
    service::Reserved::Api.host_service(&config, Some(&service));
    service::status_patch(&service, Some(&host), None, NOW);
    links::config_map(&config, "shop", "192.0.2.1", [service.clone()].into_iter());
    webhook::patch(&service, &host);
    let mut copy = endpoints::host_slice(&config, &slice, &service.metadata.key());
    endpoints::restrict(&config, &mut copy, true, |address| {
        endpoints::is_address_of(&host, address)
    });

    parking::park(&service, &service);
    service
        .metadata
        .annotate("podsyncer.dev/restore-spec", service.spec.to_string());
    service.spec = json!({"type": "ExternalName"});
    parking::as_written(service, Some(&host));
}

fn nodes(world: &Value) {
    let endpoint = node::Endpoint {
        address: "192.0.2.1".into(),
        port: 10250,
    };
    let host = object(&world["node"]);
    let wanted = node::virtual_node(&config(), &endpoint, &host, true, NOW);
    node::diff(&wanted, &host).patch(&host.metadata);
    node::status_diff(&wanted, &host);
    node::NodeOwner::of(&host, &endpoint);
}

/// Reviews an `AdmissionRequest` as if it were for each kind.
pub fn review(request: &Value) {
    let config = config();
    if let Some(service) = webhook::candidate(request, "abcde") {
        webhook::patch(&service, &webhook::reservation(&config, &service));
    }
    let Some(request) = admission::Request::take(&mut request.clone()) else {
        return;
    };
    admission::new_pod(
        &config,
        &request.object,
        &crate::pod::Inputs::example(Features::PLAIN),
    );
    admission::new_containers(
        &config,
        &request.object,
        request.old.as_ref(),
        &request.new_containers(),
    );
    request
        .old
        .iter()
        .for_each(|old| drop(admission::changed_pod(&config, &request, old, Some(old))));
    admission::claim(&config, &request, "v1", &[], false);
    admission::warnings(&config, &request);
}

//! `clusterTrustBundle` projections. The bundles are the virtual cluster's, and travel in the pod's
//! token Secret.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;
use serde_json::Value;

use crate::fields::{BundleSource, BundleSpec, Json, PodSpec, Projection, each, names};
use crate::{Object, Refusal, digest, selector};

/// How soon the bundles are read again. No watch reports a change to them.
pub const REFRESH: SignedDuration = SignedDuration::from_mins(5);
/// The versions in which a cluster may serve them, newest first.
pub const API_VERSIONS: [&str; 3] = [
    "certificates.k8s.io/v1",
    "certificates.k8s.io/v1beta1",
    "certificates.k8s.io/v1alpha1",
];

/// A pod's projections, by their key in its Secret.
pub fn projections(pod: &Object) -> BTreeMap<String, &Value> {
    let mut found = BTreeMap::new();
    each(&pod.spec, PodSpec::projections.0, &mut |source| {
        found.extend(
            source
                .lookup(Projection::clusterTrustBundle)
                .map(|projection| (key(projection), projection)),
        );
    });
    found
}

pub(crate) fn key(projection: &Value) -> String {
    let choice = projection.pick(&names!(BundleSource: name, signerName, labelSelector, optional));
    format!("trust-{}", digest::stable(&[&choice.to_string()], 8))
}

/// The file for one projection, given all the virtual cluster's bundles. Each certificate is in it
/// once.
pub fn file(projection: &Value, bundles: &[Object]) -> Result<String, Refusal> {
    let name = projection[BundleSource::name].text();
    let signer = projection[BundleSource::signerName].text();
    let is_chosen = |bundle: &&Object| match projection.lookup(BundleSource::labelSelector) {
        _ if !name.is_empty() => bundle.metadata.name == name,
        Some(labels) => {
            bundle.spec[BundleSpec::signerName] == signer
                && selector::matches(labels, &bundle.metadata.labels)
        }
        None => false,
    };
    let texts = bundles
        .iter()
        .filter(is_chosen)
        .map(|bundle| bundle.spec[BundleSpec::trustBundle].text());
    let blocks: BTreeSet<String> = texts.flat_map(certificates).collect();
    if blocks.is_empty() && projection[BundleSource::optional] != true {
        let wanted = if name.is_empty() {
            format!("of the signer {signer:?} matches")
        } else {
            format!("is named {name:?}")
        };
        return Err(Refusal::new(
            Refusal::TOKEN,
            format!("no ClusterTrustBundle {wanted}"),
        ));
    }
    Ok(blocks.into_iter().collect())
}

/// The PEM blocks, without the comments between them. An API server has checked that each is a
/// certificate.
fn certificates(text: &str) -> impl Iterator<Item = String> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let bodies = text
        .split(BEGIN)
        .skip(1)
        .filter_map(|rest| Some(rest.split_once(END)?.0));
    bodies.map(|body| {
        format!(
            "{BEGIN}\n{}\n{END}\n",
            body.split_whitespace().collect::<Vec<_>>().join("\n")
        )
    })
}

#[test]
fn bundles_are_chosen_as_a_kubelet_chooses_them() {
    use serde_json::json;
    let pem =
        |body: &str| format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n");
    let bundles = [
        ("a", "x", pem("AA")),
        ("b", "y", format!("# note\r\n{}{}", pem("AA\r"), pem("BB"))),
    ]
    .map(|(name, tier, text)| {
        let spec = json!({"signerName": "example.com/ca", "trustBundle": text});
        crate::testing::object(
            json!({"metadata": {"name": name, "labels": {"tier": tier}}, "spec": spec}),
        )
    });
    let by_signer =
        |selector: Value| json!({"signerName": "example.com/ca", "labelSelector": selector});
    for (projection, wanted) in [
        (json!({"name": "a"}), Some(pem("AA"))),
        (by_signer(json!({})), Some(pem("AA") + &pem("BB"))),
        (
            by_signer(json!({"matchLabels": {"tier": "x"}})),
            Some(pem("AA")),
        ),
        (json!({"signerName": "example.com/ca"}), None),
        (json!({"name": "c", "optional": true}), Some(String::new())),
    ] {
        assert_eq!(file(&projection, &bundles).ok(), wanted, "{projection}");
    }
}

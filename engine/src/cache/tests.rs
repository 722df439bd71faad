//! No JSON that a server can send panics a cache, or keeps it from loading.

use fastrand::Rng;
use model::{Resource, Side};
use serde_json::{Value, json};

use super::*;
use crate::cluster::Cluster;

fn cache(retention: Retention) -> Arc<Cache<Virtual>> {
    let unused = tower::service_fn(|_| {
        std::future::pending::<Result<http::Response<kube::client::Body>, std::io::Error>>()
    });
    let cluster = Cluster::with_client(
        Side::Virtual,
        kube::Client::new(unused, "default"),
        Arc::default(),
    );
    let resource = Resource::custom("example.com/v1", "Widget", "widgets");
    Cache::new(
        Api::new(&Arc::new(cluster), resource, ""),
        Watch {
            retention,
            ..Watch::all(resource)
        },
        "demo".parse().unwrap(),
    )
}

fn text(rng: &mut Rng) -> String {
    let pieces = [
        "spec",
        "status",
        "data",
        "\"",
        "\\",
        "\n",
        "<",
        "\u{2028}",
        "é",
        "\u{1f980}",
        "\0",
        "/",
    ];
    (0..rng.usize(..3))
        .map(|_| pieces[rng.usize(..pieces.len())])
        .collect()
}

fn any(rng: &mut Rng, depth: u8) -> Value {
    match rng.u8(..if depth == 0 { 4 } else { 7 }) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 => rng.i64(..).into(),
        3 => text(rng).into(),
        4 => (0..rng.usize(..3)).map(|_| any(rng, depth - 1)).collect(),
        _ => (0..rng.usize(..4))
            .map(|_| (text(rng), any(rng, depth - 1)))
            .collect(),
    }
}

const RETENTIONS: [Retention; 4] = [
    Retention::Whole,
    Retention::Metadata,
    Retention::Identity,
    Retention::Trimmed("spec", |json| {
        serde_json::from_str::<Vec<u8>>(json).map(|_| "[]".into())
    }),
];

#[tokio::test]
async fn any_object_with_sound_metadata_is_listed_and_watched() {
    let mut rng = Rng::with_seed(1);
    let key = Key::new("shop", "web");
    for retention in RETENTIONS {
        let cache = cache(retention);
        for version in (1..1000_u64).step_by(2) {
            let mut object: Value = (0..rng.usize(..5))
                .map(|_| (text(&mut rng), any(&mut rng, 3)))
                .collect();
            let annotations = json!({text(&mut rng): text(&mut rng)});
            object["metadata"] = json!({"namespace": "shop", "name": "web", "uid": "u1", "resourceVersion": version.to_string(), "annotations": annotations});
            cache
                .listed(
                    json!({"metadata": {}, "items": [object]})
                        .to_string()
                        .as_bytes(),
                )
                .unwrap();
            assert_eq!(cache.version(&key), Some(version), "{object}");

            object["metadata"]["resourceVersion"] = (version + 1).to_string().into();
            cache
                .watched(
                    json!({"type": "MODIFIED", "object": object})
                        .to_string()
                        .as_bytes(),
                )
                .unwrap();
            let found = cache.get(&key).unwrap();
            assert_eq!(found.metadata.version(), Some(version + 1), "{object}");
            assert!(
                !matches!(retention, Retention::Whole)
                    || found == serde_json::from_value(object).unwrap()
            );
        }
    }
}

#[tokio::test]
async fn any_other_json_is_at_worst_an_error() {
    let mut rng = Rng::with_seed(2);
    for cache in RETENTIONS.map(cache) {
        let mut stored = 0;
        for version in 0..1000 {
            let field = [
                "uid",
                "name",
                "labels",
                "annotations",
                "ownerReferences",
                "deletionTimestamp",
            ][rng.usize(..6)];
            let object = json!({"kind": "Widget", "metadata": {"resourceVersion": version.to_string(), field: any(&mut rng, 2)}});
            let kind = ["ADDED", "DELETED", "ERROR", "BOOKMARK"][rng.usize(..4)];
            stored += usize::from(
                cache
                    .watched(
                        json!({"type": kind, "object": object})
                            .to_string()
                            .as_bytes(),
                    )
                    .is_ok(),
            );
            assert!(
                cache
                    .watched(any(&mut rng, 3).to_string().as_bytes())
                    .is_err()
            );
        }
        for (_, record) in cache.select(|_, _| true) {
            assert!(record.mentions(record.uid()) && record.open().spec.is_null());
        }
        assert!(stored > 50, "only {stored} events were sound");
    }
}

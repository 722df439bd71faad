//! The values of a release that is made from another one's backup.

use serde_json::Value;
use translate::json::Json;

/// The values that lead to one release, or from it, and so must not be copied to another. Without
/// `allowAnnotations` and `allowExternalIps`, no Service of the tenant's can ask for the original's
/// address or DNS name.
const OF_ONE_RELEASE: [(&str, &[&str]); 9] = [
    ("", &["backup"]),
    (
        "/config",
        &[
            "name",
            "advertiseAddress",
            "apiEndpoint",
            "restoredCluster",
            "newPairing",
        ],
    ),
    ("/config", &["allowAnnotations", "allowExternalIps"]),
    (
        "/controlPlane",
        &["url", "issuers", "service", "ingress", "tlsRoute"],
    ),
    ("/controlPlane/certificates", &["extraNames"]),
    ("/controlPlane/externalEtcd", &["prefix"]),
    ("/syncer", &["service"]),
    ("/config/sync/ingresses", &["enabled"]),
    ("/config/sync/httpRoutes", &["enabled"]),
];

/// Takes those out of a backup's values, and returns the names of the ones that were set.
pub fn leave_to_original(values: &mut Value) -> Vec<String> {
    let mut removed = Vec::new();
    for (path, keys) in OF_ONE_RELEASE {
        let Some(parent) = values.pointer_mut(path) else {
            continue;
        };
        for key in keys {
            if !parent.remove(key).is_blank() {
                removed.push(
                    format!("{path}/{key}")
                        .trim_start_matches('/')
                        .replace('/', "."),
                );
            }
        }
    }
    removed
}

#[test]
fn copy_takes_nothing_public_from_its_original() {
    use serde_json::json;
    let mut values = json!({
        "backup": {"schedule": "* * * * *"},
        "syncer": {"replicas": 2, "service": {"type": "LoadBalancer"}},
        "controlPlane": {
            "url": "https://demo.example",
            "service": {"type": "NodePort", "annotations": {"external-dns.alpha.kubernetes.io/hostname": "a"}},
            "ingress": {"enabled": true},
            "certificates": {"days": 30, "extraNames": ["demo.example"]},
        },
        "config": {"allowExternalIps": true, "sync": {"ingresses": {"enabled": true, "hosts": ["shop.example"]}}},
    });
    let removed = leave_to_original(&mut values);
    let left = json!({
        "syncer": {"replicas": 2},
        "controlPlane": {"certificates": {"days": 30}},
        "config": {"sync": {"ingresses": {"hosts": ["shop.example"]}}},
    });
    assert_eq!(values, left);
    assert_eq!(
        (removed.len(), &*removed[0], &*removed[7]),
        (8, "backup", "config.sync.ingresses.enabled")
    );
}

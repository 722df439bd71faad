//! Renewal and revocation, at times that a test on a cluster can't wait for.

mod people;

use jiff::{SignedDuration, Timestamp};

use crate::authority::{CLIENT_CA, SERVER_CA};
use crate::credentials::{self, ADMIN_KUBECONFIG, OwnAuthority, needs_restart};
use crate::{Authority, Files, KeyPair, Kubeconfig, Spec, Subject, covers, expiry};

fn day(number: i64) -> Timestamp {
    "2045-01-01T00:00:00Z".parse::<Timestamp>().unwrap() + SignedDuration::from_hours(24 * number)
}

fn spec() -> Spec {
    Spec {
        release: "demo".into(),
        cluster: "123".into(),
        url: "https://localhost:8443".into(),
        internal_url: "https://demo-api.demo.svc".into(),
        server_names: vec![
            "localhost".into(),
            "*.example".into(),
            "10.96.0.1".into(),
            "fd00:0::1".into(),
        ],
        syncer_names: vec!["demo-syncer.demo.svc".into()],
        lifetime: SignedDuration::from_hours(24 * 100),
        ca_secret: String::new(),
    }
}

#[derive(Clone, Default, PartialEq)]
struct Keys(Authority, Files);

impl Keys {
    fn renewed(&self, spec: &Spec, now: Timestamp) -> Self {
        let mut authority = self.0.clone();
        authority.complete(&spec.cluster, now).unwrap();
        let files = credentials::renew(self.1.clone(), spec, &authority, None, now)
            .unwrap()
            .files;
        Self(authority, files)
    }

    fn changed(&self, later: &Self) -> Vec<String> {
        later
            .1
            .iter()
            .filter(|(name, text)| self.1.get(*name) != Some(text))
            .map(|(name, _)| name.clone())
            .collect()
    }

    fn restarts_for(&self, later: &Self) -> bool {
        needs_restart((&self.0, &self.1), (&later.0, &later.1))
    }

    fn accepts(&self, earlier: &Self) -> bool {
        let admin = Kubeconfig::read(&earlier.1[ADMIN_KUBECONFIG])
            .unwrap()
            .pair()
            .unwrap();
        self.0
            .pair(CLIENT_CA)
            .unwrap()
            .has_signed(&admin.certificate)
            .unwrap()
    }
}

fn new_keys() -> Keys {
    Keys::default().renewed(&spec(), day(0))
}

#[test]
fn certificates_are_renewed_at_half_their_life_with_no_restart() {
    let first = new_keys();
    assert!(first.renewed(&spec(), day(49)) == first);
    let second = first.renewed(&spec(), day(51));
    assert_eq!(expiry(&second.1["serving.crt"]).unwrap(), day(151));
    assert!(second.accepts(&first) && !first.restarts_for(&second));
}

#[test]
fn certificate_for_kubelets_changes_only_with_a_restart() {
    let first = new_keys();
    for (number, restarts) in [(51, false), (1800, false), (1900, true)] {
        let later = first.renewed(&spec(), day(number) + SignedDuration::from_millis(700));
        let has_changed = first.changed(&later).contains(&"kubelet-caller.crt".into());
        assert_eq!([has_changed, first.restarts_for(&later)], [restarts; 2]);
        assert!(later.renewed(&spec(), day(number + 1)) == later);
    }
}

#[test]
fn api_certificate_covers_its_names_and_addresses() {
    let covers = |host: &str| covers(&new_keys().1["serving.crt"], &[host.into()]).unwrap();
    assert_eq!(
        ["10.96.0.1", "fd00::1", "*.example", "10.96.0.2"].map(covers),
        [true, true, true, false]
    );
}

#[test]
fn new_value_changes_only_what_depends_on_it() {
    let first = new_keys();
    let changed = |spec| first.changed(&first.renewed(&spec, day(1)));
    assert_eq!(
        changed(Spec {
            server_names: vec!["api.example".into()],
            ..spec()
        }),
        ["serving.crt", "serving.key"]
    );
    assert_eq!(
        changed(Spec {
            url: "https://api.example".into(),
            ..spec()
        }),
        [ADMIN_KUBECONFIG]
    );
    assert!(
        changed(Spec {
            lifetime: SignedDuration::from_mins(10),
            ..spec()
        })
        .contains(&"etcd.crt".into())
    );
}

#[test]
fn damaged_or_deleted_credentials_are_issued_again_with_the_same_tokens() {
    let first = new_keys();
    let mut damaged = first.clone();
    damaged
        .1
        .insert("etcd.key".into(), first.1["serving.key"].clone());
    assert_eq!(
        first.changed(&damaged.renewed(&spec(), day(1))),
        ["etcd.crt", "etcd.key"]
    );
    assert!(!first.restarts_for(&Keys(first.0.clone(), Files::new()).renewed(&spec(), day(1))));
}

#[test]
fn old_ca_is_extended_and_still_vouches_for_what_it_signed() {
    let first = new_keys();
    let later = first.renewed(&spec(), day(1900));
    assert_eq!(expiry(&later.1["ca.crt"]).unwrap(), day(1900 + 3650));
    assert!(
        later.accepts(&first) && first.restarts_for(&later) && later.0.is_same_cluster(&first.0)
    );
    assert!(
        first
            .0
            .pair(SERVER_CA)
            .unwrap()
            .has_signed(&later.1["serving.crt"])
            .unwrap()
    );
}

#[test]
fn revocation_ends_certificates_and_tokens_but_keeps_the_servers_ca() {
    let first = new_keys();
    let mut revoked = first.clone();
    revoked.0.revoke("demo", day(1)).unwrap();
    let revoked = revoked.renewed(&spec(), day(1));
    assert!(!revoked.accepts(&first) && revoked.accepts(&revoked) && first.restarts_for(&revoked));
    assert_ne!(
        revoked.0.0["service-accounts.pub"],
        first.0.0["service-accounts.pub"]
    );
    assert_eq!(revoked.1["ca.crt"], first.1["ca.crt"]);
}

#[test]
fn revocation_replaces_the_certificate_that_an_earlier_chart_mounts() {
    let mut first = new_keys();
    assert!(!first.1.contains_key("kubelet-client.crt"));
    for suffix in ["crt", "key"] {
        let text = first.1[&format!("kubelet-caller.{suffix}")].clone();
        first.1.insert(format!("kubelet-client.{suffix}"), text);
    }
    let mut revoked = Keys(first.0.clone(), credentials::emptied(&first.1));
    revoked.0.revoke("demo", day(1)).unwrap();
    let revoked = revoked.renewed(&spec(), day(1));
    assert!(revoked.1.keys().eq(first.1.keys()));
    let ca = revoked.0.pair(CLIENT_CA).unwrap();
    for name in ["kubelet-client", "kubelet-caller"] {
        assert!(ca.has_signed(&revoked.1[&format!("{name}.crt")]).unwrap());
        let key = format!("{name}.key");
        assert_ne!(revoked.1[&key], first.1[&key]);
    }
}

#[test]
fn adopted_keys_accept_the_other_clusters_users() {
    let other = new_keys();
    let first = new_keys();
    let mut restored = first.clone();
    restored.0.adopt(&other.0).unwrap();
    let restored = restored.renewed(&spec(), day(1));
    assert!(restored.accepts(&other) && !restored.accepts(&first));
    assert_eq!(
        [&restored.1["ca.crt"], &restored.1["etcd.crt"]],
        [&other.1["ca.crt"], &first.1["etcd.crt"]]
    );
}

#[test]
fn operators_ca_signs_the_api_server_and_no_user() {
    let keys = new_keys();
    let pair = KeyPair::authority("company", day(0)).unwrap();
    let own = OwnAuthority {
        pair: pair.clone(),
        roots: String::new(),
    };
    let files = credentials::renew(keys.1.clone(), &spec(), &keys.0, Some(&own), day(1))
        .unwrap()
        .files;
    let admin = Kubeconfig::read(&files[ADMIN_KUBECONFIG]).unwrap();
    assert_eq!(admin.authority, pair.certificate);
    assert!(pair.has_signed(&files["serving.crt"]).unwrap());
    assert!(!pair.has_signed(&admin.pair().unwrap().certificate).unwrap());

    let leaf = pair
        .issue(&Subject::named("leaf"), day(0), spec().lifetime)
        .unwrap();
    let fault = |pair: &KeyPair, now| pair.check_authority(now).unwrap_err().to_string();
    assert_eq!(
        [fault(&leaf, day(1)), fault(&pair, day(4000))],
        ["its certificate is not a CA's", "it has expired"]
    );
}

//! Whom the API server's client CAs vouch for, as people come and go.

use super::{Keys, day, new_keys, spec};
use crate::authority::CLIENT_CA;
use crate::{Error, Grant, KeyPair, MAX_PEOPLE, certificate, certificates, without_former_people};

fn grant(role: &str, last_day: i64) -> Grant {
    Grant {
        role: role.into(),
        namespaces: [].into(),
        expires: day(last_day),
    }
}

impl Keys {
    fn issue(&mut self, user: &str, grant: &Grant) -> Result<KeyPair, Error> {
        self.0
            .change_people(day(0), |people| people.issue(user, grant, day(0)))
    }

    fn remove(&mut self, user: &str) {
        self.0
            .change_people(day(0), |people| Ok(people.users.remove(user)))
            .unwrap();
    }

    fn trusts(&self, holder: &KeyPair) -> bool {
        let all = certificates(&self.0.client_cas().unwrap());
        all.iter().any(|ca| {
            let ca = KeyPair {
                certificate: certificate::to_pem(ca).unwrap(),
                ..KeyPair::default()
            };
            ca.has_signed(&holder.certificate).unwrap()
        })
    }
}

#[test]
fn removed_person_loses_every_certificate_for_good_and_nobody_else_any() {
    let first = new_keys();
    let mut keys = first.clone();
    let shared = keys.0.issue_unlisted("bob", &grant("edit", 9), day(0));
    let holders = [
        shared.unwrap(),
        keys.issue("alice", &grant("edit", 9)).unwrap(),
        keys.issue("bob", &grant("edit", 9)).unwrap(),
        keys.issue("bob", &grant("view", 9)).unwrap(),
    ];
    assert!(holders.iter().all(|holder| keys.trusts(holder)));
    keys.remove("bob");
    let namesake = keys.issue("bob", &grant("edit", 9)).unwrap();
    let keys = keys.renewed(&spec(), day(1));
    assert_eq!(
        holders.map(|holder| keys.trusts(&holder)),
        [true, true, false, false]
    );
    assert!(keys.trusts(&namesake) && !first.restarts_for(&keys));
}

#[test]
fn person_is_listed_until_the_last_certificate_expires() {
    let mut keys = new_keys();
    for grant in [grant("edit", 5), grant("edit", 2), grant("admin", 3)] {
        keys.issue("bob", &grant).unwrap();
    }
    let listed = keys.0.people(day(4)).unwrap();
    assert_eq!(listed.users["bob"].grants, [grant("edit", 5)]);
    let later = keys.renewed(&spec(), day(6)).0;
    assert_eq!(certificates(&later.client_cas().unwrap()).len(), 1);
    assert!(later.people(day(0)).unwrap().users.is_empty());
}

#[test]
fn people_end_with_the_shared_ca_and_move_with_it() {
    let mut keys = new_keys();
    let bob = keys.issue("bob", &grant("edit", 9)).unwrap();
    let mut copy = new_keys();
    let carol = copy.issue("carol", &grant("edit", 9)).unwrap();
    copy.0.adopt(&keys.0).unwrap();
    let copy = copy.renewed(&spec(), day(1));
    assert!(copy.trusts(&bob) && !copy.trusts(&carol));

    keys.0.revoke("demo", day(1)).unwrap();
    assert!(!keys.renewed(&spec(), day(1)).trusts(&bob));
}

#[test]
fn revocation_by_a_release_that_knows_no_list_holds() {
    let mut keys = new_keys();
    let shared = keys.0.issue_unlisted("alice", &grant("edit", 9), day(0));
    let holders = [
        shared.unwrap(),
        keys.issue("bob", &grant("edit", 9)).unwrap(),
    ];
    let new = KeyPair::authority("new", day(1)).unwrap();
    keys.0.0.insert("client-ca.crt".into(), new.certificate);
    keys.0.0.insert("client-ca.key".into(), new.key);
    for keys in [keys.renewed(&spec(), day(1)), keys] {
        assert!(!holders.iter().any(|holder| keys.trusts(holder)));
    }
}

#[test]
fn keys_from_before_the_list_gain_a_bundle_and_change_in_nothing_else() {
    let mut stored = new_keys();
    stored.0.0.remove("client-cas.crt").unwrap();
    let mut opened = stored.renewed(&spec(), day(1));
    let bundle = opened.0.0.remove("client-cas.crt").unwrap();
    assert!(opened == stored);
    assert_eq!(bundle, stored.0.pair(CLIENT_CA).unwrap().certificate);
}

#[test]
fn full_list_fits_in_a_secret_and_refuses_only_a_new_name() {
    let mut keys = new_keys();
    let fill = |people: &mut crate::People| {
        (0..MAX_PEOPLE).try_for_each(|number| {
            let user = format!("{number:064}");
            people.issue(&user, &grant("edit", 9), day(0)).map(drop)
        })
    };
    keys.0.change_people(day(0), fill).unwrap();
    assert!(keys.0.0.values().map(String::len).sum::<usize>() < 1 << 19);
    let refused = keys.issue("bob", &grant("edit", 9));
    assert!(matches!(refused, Err(Error::TooManyPeople(MAX_PEOPLE))));
    keys.issue(&"0".repeat(64), &grant("view", 9)).unwrap();
}

#[test]
fn only_a_former_persons_ca_is_taken_out_of_the_published_ones() {
    let mut keys = new_keys();
    keys.issue("alice", &grant("edit", 9)).unwrap();
    keys.issue("bob", &grant("edit", 9)).unwrap();
    let foreign = KeyPair::authority("company", day(0)).unwrap().certificate;
    let published = keys.0.client_cas().unwrap() + &foreign;
    let pruned = |keys: &Keys| without_former_people(&published, &keys.0.client_cas().unwrap());
    assert_eq!(pruned(&keys).unwrap(), None);
    keys.remove("bob");
    let wanted = keys.0.client_cas().unwrap() + &foreign;
    assert_eq!(pruned(&keys).unwrap(), Some(wanted));
}

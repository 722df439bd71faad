//! Brings the keys that the release at c8be94f stored up to today's format. They may also come from
//! a backup.

use crate::Files;

/// That release had one CA for the API server and its users, and their kubeconfigs must go on
/// working.
pub fn authority(files: &mut Files) {
    if files.contains_key("client-ca.key") || files.contains_key("kubelet-ca.key") {
        return;
    }
    for (shared, own) in [("ca.crt", "client-ca.crt"), ("ca.key", "client-ca.key")] {
        if let Some(pem) = files.get(shared).cloned() {
            files.insert(own.into(), pem);
        }
    }
}

#[test]
fn users_keep_the_shared_ca_and_a_later_authority_is_left_alone() {
    let files = |names: &[&str]| -> Files {
        names
            .iter()
            .map(|name| ((*name).into(), format!("{name} text")))
            .collect()
    };
    let mut old = files(&["ca.crt", "ca.key"]);
    authority(&mut old);
    assert_eq!(
        [&old["client-ca.crt"], &old["client-ca.key"]],
        ["ca.crt text", "ca.key text"]
    );

    // Someone has removed its client CA, to get a new one.
    let mut later = files(&["ca.crt", "ca.key", "kubelet-ca.key"]);
    authority(&mut later);
    assert!(!later.contains_key("client-ca.key"));
}

//! Brings the keys that the release at c8be94f stored up to today's format. They may also come from a backup.

use crate::Files;

/// That release had one CA for the API server and its users, and their kubeconfigs must go on working.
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

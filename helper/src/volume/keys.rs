//! Keeps a repository readable after its generated password is lost with the virtual cluster.
//!
//! Several passwords can open one repository:
//! <https://restic.readthedocs.io/en/stable/070_encryption.html>. The second one here is the
//! store's own credential, which the tenant needs anyway to reach its backups. Either adds the
//! other when that has changed, so both a rotated credential and a new cluster keep their backups.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use translate::json::Json;
use translate::volume_sync::PASSWORD;
use translate::volume_sync::protocol::{CREDENTIALS_DIRECTORY, PASSWORD_DIRECTORY};

use super::restic::{Failure, HOST, Restic, Snapshot, WRONG_PASSWORD};

/// The keys of the credentials Secret that hold a lasting secret, by back end. This is stored
/// format.
const CREDENTIALS: [(&str, &[&str]); 6] = [
    ("s3:", &["AWS_SECRET_ACCESS_KEY"]),
    ("rest:", &["RESTIC_REST_PASSWORD"]),
    ("b2:", &["B2_ACCOUNT_KEY"]),
    ("azure:", &["AZURE_ACCOUNT_KEY", "AZURE_ACCOUNT_SAS"]),
    ("gs:", &["GOOGLE_APPLICATION_CREDENTIALS"]),
    (
        "swift:",
        &["OS_PASSWORD", "OS_APPLICATION_CREDENTIAL_SECRET", "ST_KEY"],
    ),
];
/// The recovery password of a tenant that holds no secret at all.
const PUBLIC: &str = "podsyncer";
/// restic tries 20 keys and then gives up, and an append-only store lets none be removed.
/// <https://github.com/restic/restic/blob/v0.18.1/cmd/restic/global.go>
const MOST_KEYS: usize = 16;

/// The file that holds the password from the VolumeSync's Secret.
pub fn own() -> PathBuf {
    Path::new(PASSWORD_DIRECTORY).join(PASSWORD)
}

fn read(file: &Path) -> String {
    fs::read_to_string(file)
        .unwrap_or_default()
        .trim()
        .to_owned()
}

/// The file in `directory` that holds the store's credential. A temporary one will be gone when it
/// is needed.
fn credential(directory: &Path, repository: &str) -> Option<PathBuf> {
    let (_, names) = CREDENTIALS
        .iter()
        .find(|(scheme, _)| repository.starts_with(scheme))?;
    let is_temporary =
        repository.starts_with("s3:") && !read(&directory.join("AWS_SESSION_TOKEN")).is_empty();
    names
        .iter()
        .map(|name| directory.join(name))
        .find(|file| !is_temporary && !read(file).is_empty())
}

fn password_in_url(repository: &str) -> Option<&str> {
    let authority = repository.split_once("://")?.1.split('/').next()?;
    let (_, password) = authority.rsplit_once('@')?.0.split_once(':')?;
    Some(password).filter(|password| !password.is_empty())
}

/// The file that holds the recovery password.
fn recovery(restic: &Restic) -> Result<PathBuf, String> {
    let repository = &restic.orders.repository;
    if let Some(file) = credential(Path::new(CREDENTIALS_DIRECTORY), repository) {
        return Ok(file);
    }
    let file = restic.scratch("")?.join("recovery");
    let written = fs::write(&file, password_in_url(repository).unwrap_or(PUBLIC));
    written.map_err(|error| format!("write {}: {error}", file.display()))?;
    Ok(file)
}

/// Leaves `restic` with a password that opens the repository, and returns
/// [the snapshots](Restic::snapshots).
pub fn open(restic: &mut Restic) -> Result<Option<Vec<Snapshot>>, String> {
    restic.password = own();
    match restic.snapshots() {
        Err(Failure {
            code: Some(WRONG_PASSWORD),
            ..
        }) if restic.orders.generated_password => {
            restic.password = recovery(restic)?;
            Ok(restic.snapshots()?)
        }
        listed => Ok(listed?),
    }
}

/// What is known of a repository's keys.
#[derive(Default)]
pub struct Keys {
    /// The recovery password that was last seen to work.
    recovery: String,
}

impl Keys {
    /// Adds the password that does not open the repository yet, if there is one. `restic` must be
    /// [open].
    pub fn complete(&mut self, restic: &mut Restic, is_empty: bool) -> Result<(), String> {
        if !restic.orders.generated_password {
            return Ok(());
        }
        if restic.password != own() {
            return replace(restic, "generated", &own());
        }
        let file = recovery(restic)?;
        let password = read(&file);
        // What was saved under a secret password is never opened to everyone.
        if password == self.recovery || (password == PUBLIC && !is_empty) {
            return Ok(());
        }
        match (Restic {
            password: file.clone(),
            ..restic.clone()
        })
        .run(&["key", "list", "--no-lock"])
        {
            Err(Failure {
                code: Some(WRONG_PASSWORD),
                ..
            }) => replace(restic, "recovery", &file)?,
            listed => drop(listed?),
        }
        self.recovery = password;
        Ok(())
    }
}

/// Adds a key for the password in `file`, and removes those that had its role before.
fn replace(restic: &mut Restic, role: &str, file: &Path) -> Result<(), String> {
    let listed = restic.run(&["key", "list", "--no-lock"])?;
    let keys: Value =
        serde_json::from_str(&listed).map_err(|error| format!("read restic's keys: {error}"))?;
    if keys.items().len() >= MOST_KEYS {
        return Err(format!(
            "the repository has {MOST_KEYS} keys; remove old ones with restic key remove"
        ));
    }
    let user = format!("podsyncer-{role}");
    let arguments = [
        "key",
        "add",
        HOST,
        "--user",
        &user,
        "--new-password-file",
        &file.to_string_lossy(),
    ];
    restic.run_past_locks(Path::new("/"), &arguments)?;
    for outdated in keys.elements().filter(|key| key["userName"] == user) {
        if let Err(failure) = restic.run(&["key", "remove", outdated["id"].text()]) {
            eprintln!(
                "podsyncer-helper: remove an outdated key: {}",
                failure.cause
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lasting_credential_of_the_stores_own_kind_serves() {
        let secret = tempfile::tempdir().unwrap();
        let write = |name: &str, value: &str| fs::write(secret.path().join(name), value).unwrap();
        let found = |repository| credential(secret.path(), repository).map(|file| read(&file));
        write("AWS_SECRET_ACCESS_KEY", "key\n");
        write("AZURE_ACCOUNT_KEY", "\n");
        write("AZURE_ACCOUNT_SAS", "signature");
        assert_eq!(
            ["s3:h/b", "azure:c:/", "b2:b"].map(found),
            [Some("key".into()), Some("signature".into()), None]
        );
        write("AWS_SESSION_TOKEN", "token");
        assert_eq!(found("s3:h/b"), None);
    }

    #[test]
    fn password_is_taken_from_a_urls_authority_only() {
        for (repository, wanted) in [
            ("rest:https://ann:sesame@store.test:8000/a", Some("sesame")),
            ("rest:https://ann@store.test:8000/a", None),
            ("rest:https://store.test:8000/a:b@c", None),
            ("s3:store.test/a", None),
        ] {
            assert_eq!(password_in_url(repository), wanted, "{repository}");
        }
    }
}

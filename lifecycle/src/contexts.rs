//! Adds and removes tenants' contexts in the operator's kubeconfig. Every other entry keeps its
//! content.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempPath};
use translate::json::Json;

use crate::error::{During, Result, unmet};
use crate::route::Route;

/// A context's cluster and user have its name.
const LISTS: [&str; 3] = ["clusters", "users", "contexts"];
const CURRENT: &str = "current-context";
const LOCK_ATTEMPTS: usize = 30;

/// Adds a context, or replaces the one from before, and makes it the current one. Returns its name.
pub fn add(
    files: &[PathBuf],
    wanted_name: &str,
    route: &Route,
    cluster: &Value,
    user: &Value,
) -> Result<String> {
    // As kubectl does. The first file's entries and current context hide the others'.
    let path = files
        .iter()
        .find(|path| path.exists())
        .or(files.last())
        .ok_or_else(|| unmet!("found no kubeconfig; pass --kubeconfig"))?;
    edit(path, |file| {
        let name = free_name(&read_all(files)?, wanted_name, route)?;
        let namespace = file["contexts"]
            .named(&name)
            .and_then(|it| it["context"]["namespace"].as_str());
        let context =
            json!({"cluster": name, "user": name, "namespace": namespace.unwrap_or("default")});
        for (list, content) in LISTS.into_iter().zip([cluster, user, &context]) {
            let mut entries = without(&file[list], &name);
            entries.push(json!({"name": name, list.trim_end_matches('s'): content}));
            file[list] = entries.into();
        }
        file["apiVersion"] = "v1".into();
        file["kind"] = "Config".into();
        file[CURRENT] = name.as_str().into();
        Ok(name)
    })
}

/// Removes a tenant's contexts. If one was the current context, the host's takes its place.
pub fn remove(files: &[PathBuf], route: &Route) -> Result<()> {
    let all = read_all(files)?;
    let names: Vec<&str> = all.iter().flat_map(|file| names_of(file, route)).collect();
    let is_affected = |file: &Value| {
        names_of(file, route).next().is_some() || names.contains(&file[CURRENT].text())
    };
    for (path, _) in files.iter().zip(&all).filter(|(_, file)| is_affected(file)) {
        edit(path, |file| {
            for (list, name) in LISTS
                .iter()
                .flat_map(|list| names.iter().map(move |name| (*list, *name)))
            {
                file[list] = without(&file[list], name).into();
            }
            if names.contains(&file[CURRENT].text()) {
                file[CURRENT] = route.context.clone().unwrap_or_default().into();
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// The local ports that tenants' contexts use.
pub fn ports(files: &[PathBuf]) -> Result<Vec<u16>> {
    let all = read_all(files)?;
    Ok(all
        .iter()
        .flat_map(|file| file["users"].items())
        .filter_map(|it| Some(Route::of(&it["user"])?.port))
        .collect())
}

fn names_of<'a>(file: &'a Value, route: &'a Route) -> impl Iterator<Item = &'a str> {
    let is_tenants = |entry: &&Value| {
        Route::of(&entry["user"]).is_some_and(|found| found.has_same_tenant(route))
    };
    file["users"]
        .items()
        .iter()
        .filter(is_tenants)
        .map(Json::name)
}

/// The shortest name that is unused, or is this tenant's already.
fn free_name(all: &[Value], wanted: &str, route: &Route) -> Result<String> {
    let in_namespace = format!("{wanted}@{}", route.namespace);
    let on_host = format!(
        "{in_namespace}@{}",
        route.context.as_deref().unwrap_or_default()
    );
    let names = [wanted.to_owned(), in_namespace, on_host];
    let is_ours = |name: &&String| {
        all.iter()
            .any(|file| names_of(file, route).any(|ours| ours == *name))
    };
    let is_unused = |name: &&String| {
        all.iter()
            .all(|file| LISTS.iter().all(|list| file[list].named(name).is_none()))
    };
    let name = names
        .iter()
        .find(is_ours)
        .or_else(|| names.iter().find(is_unused));
    name.cloned().ok_or_else(|| {
        unmet!(
            "the kubeconfig already has other entries named {}",
            names.join(", ")
        )
    })
}

fn without(list: &Value, name: &str) -> Vec<Value> {
    list.items()
        .iter()
        .filter(|entry| entry.name() != name)
        .cloned()
        .collect()
}

fn read_all(files: &[PathBuf]) -> Result<Vec<Value>> {
    files.iter().map(|path| read(path)).collect()
}

fn read(path: &Path) -> Result<Value> {
    if !path.exists() {
        return Ok(Value::Null);
    }
    let step = format!("read {}", path.display());
    serde_saphyr::from_reader(File::open(path).during(&step)?).during(&step)
}

/// Replaces the file at once, under the lock that kubectl takes. A symbolic link stays one.
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/staging/src/k8s.io/client-go/tools/clientcmd/loader.go>
fn edit<T>(path: &Path, change: impl FnOnce(&mut Value) -> Result<T>) -> Result<T> {
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let step = format!("write {}", path.display());
    let directory = target.parent().unwrap_or(&target);
    fs::create_dir_all(directory).during(&step)?;
    let _lock = lock(path)?;
    let mut file = read(path)?;
    let result = change(&mut file)?;
    // Its mode is 0600.
    let mut new = NamedTempFile::new_in(directory).during(&step)?;
    new.write_all(serde_saphyr::to_string(&file).during(&step)?.as_bytes())
        .during(&step)?;
    new.as_file().sync_all().during(&step)?;
    new.persist(&target).during(&step).map(|_| result)
}

fn lock(path: &Path) -> Result<TempPath> {
    let lock = PathBuf::from(format!("{}.lock", path.display()));
    for _ in 0..LOCK_ATTEMPTS {
        match File::create_new(&lock) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {
                std::thread::sleep(Duration::from_millis(100));
            }
            created => {
                return created
                    .and_then(|_| TempPath::try_from_path(&lock))
                    .during(format!("create {}", lock.display()));
            }
        }
    }
    Err(unmet!(
        "another program is writing the kubeconfig; if none is, delete {}",
        lock.display()
    ))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    const OTHERS: &str = "\u{feff}current-context: host\r
contexts: [{name: host, context: {cluster: c, user: 'no'}}, {name: podsyncer-demo, context: {cluster: c}}]\r
users: [{name: 'no', user: {token: '0123', unknown: [1]}}]\r
";

    fn add_tenant(files: &[PathBuf], namespace: &str) -> (String, Route) {
        let name = "demo".into();
        let context = Some("host".into());
        let route = Route {
            name,
            namespace: namespace.into(),
            kubeconfig: files.into(),
            context,
            port: 1,
            user: None,
        };
        (
            add(
                files,
                "podsyncer-demo",
                &route,
                &json!({}),
                &route.to_user("podsyncer"),
            )
            .unwrap(),
            route,
        )
    }

    #[test]
    fn contexts_come_and_go_and_others_are_untouched() {
        let directory = tempfile::tempdir().unwrap();
        let [missing, link, real] =
            ["missing", "link", "real"].map(|name| directory.path().join(name));
        fs::write(&real, OTHERS).unwrap();
        std::os::unix::fs::symlink(&real, &link).unwrap();
        let files = [missing, link];
        let before = read(&real).unwrap();

        let [(first, a), (again, _), (second, b)] =
            ["a", "a", "b"].map(|namespace| add_tenant(&files, namespace));
        assert_eq!(
            [first, again, second],
            ["podsyncer-demo@a", "podsyncer-demo@a", "podsyncer-demo@b"]
        );
        assert_eq!(
            fs::metadata(&real).unwrap().permissions().mode() & 0o777,
            0o600
        );
        remove(&files, &a).unwrap();
        assert_eq!(read(&real).unwrap()[CURRENT], "podsyncer-demo@b");

        remove(&files, &b).unwrap();
        let after = read(&real).unwrap();
        assert!(
            before.entries().all(|(key, value)| after[key] == *value),
            "{after}"
        );
        assert!(files[1].is_symlink() && fs::read_dir(directory.path()).unwrap().count() == 2);
    }
}

//! Adds and removes tenants' contexts in the operator's kubeconfig. Every other entry keeps its
//! content.

#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempPath};
use translate::json::Json;

use crate::error::{During, Result, unmet};
use crate::route::{Finder, Route};

/// A context's cluster and user have its name.
const LISTS: [&str; 3] = ["clusters", "users", "contexts"];
const CURRENT: &str = "current-context";
const LOCK_ATTEMPTS: usize = 30;

/// What becomes of the current context when one is added.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Current {
    /// The new one takes its place.
    Switch,
    /// It stays as it is.
    Keep,
}

/// Adds a context, or replaces the one from before, and returns its name. The file's other tenants
/// are led to their hosts again, since what has moved one's host has moved theirs.
pub fn add(
    files: &[PathBuf],
    wanted_name: &str,
    route: &Route,
    cluster: &Value,
    user: &Value,
    current: Current,
) -> Result<String> {
    // As kubectl does. The first file's entries and current context hide the others'.
    let path = files
        .iter()
        .find(|path| path.exists())
        .or(files.last())
        .ok_or_else(|| unmet!("found no kubeconfig; pass --kubeconfig"))?;
    edit(path, |file| {
        let finder = Finder::new(files)?;
        let all = read_all(files)?;
        let mut ours = users(&all, |old| leads_to_tenant(&finder, old, route));
        // One that neither finds its host nor says which that was has no claim to its name.
        ours.extend(users(&all, |old| {
            old.is_namesake(route) && old.host.is_none() && finder.mend(old).is_err()
        }));
        let name = free_name(&all, &ours, wanted_name, route)?;

        for entry in file.items_mut("users") {
            if let Some(Ok(mended)) = Route::of(&entry["user"]).map(|old| finder.mend(&old)) {
                mended.replace_in(&mut entry["user"]);
            }
        }
        // The operator may have renamed it, or given it a namespace.
        let earlier = file["contexts"].named(&name).or_else(|| {
            let mut contexts = file["contexts"].items().iter();
            contexts.find(|it| it["context"]["user"] == name)
        });
        let context_name = earlier.map_or(&*name, Json::name).to_owned();
        let namespace = earlier.and_then(|it| it["context"]["namespace"].as_str());
        let context =
            json!({"cluster": name, "user": name, "namespace": namespace.unwrap_or("default")});
        put(file, "cluster", &name, cluster);
        put(file, "user", &name, user);
        put(file, "context", &context_name, &context);
        file["apiVersion"] = "v1".into();
        file["kind"] = "Config".into();
        if current == Current::Switch {
            file[CURRENT] = context_name.as_str().into();
        }
        Ok(context_name)
    })
}

/// Removes a tenant's contexts. If one was the current context, the host's takes its place.
pub fn remove(files: &[PathBuf], route: &Route) -> Result<()> {
    let all = read_all(files)?;
    let finder = Finder::new(files)?;
    let names = users(&all, |old| leads_to_tenant(&finder, old, route));
    let contexts: Vec<&str> = all
        .iter()
        .flat_map(|file| file["contexts"].items())
        .filter(|it| names.contains(&it["context"]["user"].text()))
        .map(Json::name)
        .collect();
    let strip = |file: &mut Value| {
        for (list, names) in LISTS.into_iter().zip([&names, &names, &contexts]) {
            if let Some(entries) = file.get_mut(list).and_then(Value::as_array_mut) {
                entries.retain(|entry| !names.contains(&entry.name()));
            }
        }
        if contexts.contains(&file[CURRENT].text()) {
            file[CURRENT] = route.context.clone().unwrap_or_default().into();
        }
    };
    for (path, before) in files.iter().zip(&all) {
        let mut after = before.clone();
        strip(&mut after);
        if after != *before {
            edit(path, |file| {
                strip(file);
                Ok(())
            })?;
        }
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

fn leads_to_tenant(finder: &Finder, old: &Route, route: &Route) -> bool {
    old.is_namesake(route) && finder.mend(old).is_ok_and(|old| old.has_same_tenant(route))
}

/// The names of the users whose routes pass a test.
fn users(all: &[Value], test: impl Fn(&Route) -> bool) -> Vec<&str> {
    all.iter()
        .flat_map(|file| file["users"].items())
        .filter(|entry| Route::of(&entry["user"]).is_some_and(|route| test(&route)))
        .map(Json::name)
        .collect()
}

/// The first of `ours` that was made from `wanted`, or else the shortest unused name.
fn free_name(all: &[Value], ours: &[&str], wanted: &str, route: &Route) -> Result<String> {
    let in_namespace = format!("{wanted}@{}", route.namespace);
    let on_host = format!(
        "{in_namespace}@{}",
        route.context.as_deref().unwrap_or_default()
    );
    let names = [wanted.to_owned(), in_namespace, on_host];
    // The last of those names holds the host's context as it was called then.
    let earlier = ours.iter().find(|name| {
        **name == wanted || **name == names[1] || name.starts_with(&format!("{}@", names[1]))
    });
    let is_unused = |name: &&String| {
        all.iter()
            .all(|file| LISTS.iter().all(|list| file[list].named(name).is_none()))
    };
    let unused = || names.iter().find(is_unused).map(String::as_str);
    let name = earlier.copied().or_else(unused);
    name.map(str::to_owned).ok_or_else(|| {
        unmet!(
            "the kubeconfig already has other entries named {}",
            names.join(", ")
        )
    })
}

/// Adds or replaces an entry of a kind, such as `user`.
fn put(file: &mut Value, kind: &str, name: &str, content: &Value) {
    let list = format!("{kind}s");
    let mut entries = file[&list].items().to_vec();
    entries.retain(|entry| entry.name() != name);
    entries.push(json!({"name": name, kind: content}));
    file[list] = entries.into();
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

use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::kubeconfig;
use crate::route::Identity;

const OTHERS: &str = "\u{feff}current-context: host\r
clusters: [{name: c, cluster: {server: 'https://a.example', certificate-authority-data: YQ==}}, {name: d, cluster: {server: 'https://b.example'}}]\r
contexts: [{name: host, context: {cluster: c, user: 'no'}}, {name: podsyncer-demo, context: {cluster: d}}]\r
users: [{name: 'no', user: {token: '0123', unknown: [1]}}]\r
";

/// A kubeconfig with [`OTHERS`], and the directory that holds it.
fn operators_file() -> ([PathBuf; 1], tempfile::TempDir) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("old");
    fs::write(&path, OTHERS).unwrap();
    ([path], directory)
}

fn route(files: &[PathBuf], context: &str, namespace: &str) -> Route {
    Route {
        name: "demo".into(),
        namespace: namespace.into(),
        kubeconfig: files.into(),
        context: Some(context.into()),
        host: Identity::of(&kubeconfig::read(files).unwrap(), context),
        port: 1,
        user: None,
    }
}

fn connect(route: &Route, current: Current) -> String {
    let user = route.to_user("podsyncer");
    let files = &route.kubeconfig;
    add(files, "podsyncer-demo", route, &json!({}), &user, current).unwrap()
}

fn rename(path: &Path, old: &str, new: &str) {
    let renamed = edit(path, |file| {
        for context in file.items_mut("contexts") {
            if context.name() == old {
                context["name"] = new.into();
            }
        }
        if file[CURRENT] == old {
            file[CURRENT] = new.into();
        }
        Ok(())
    });
    renamed.unwrap();
}

fn assert_as_at_first(path: &Path) {
    let (first, _directory) = operators_file();
    let now = read(path).unwrap();
    for (key, value) in read(&first[0]).unwrap().entries() {
        assert_eq!(now[key], *value);
    }
}

#[test]
fn contexts_come_and_go_and_others_are_untouched() {
    let ([real], directory) = operators_file();
    let files = ["missing", "link"].map(|name| directory.path().join(name));
    std::os::unix::fs::symlink(&real, &files[1]).unwrap();

    let [a, b] = ["a", "b"].map(|namespace| route(&files, "host", namespace));
    assert_eq!(
        [&a, &a, &b].map(|route| connect(route, Current::Switch)),
        ["podsyncer-demo@a", "podsyncer-demo@a", "podsyncer-demo@b"]
    );
    let mode = fs::metadata(&real).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    remove(&files, &a).unwrap();
    assert_eq!(read(&real).unwrap()[CURRENT], "podsyncer-demo@b");

    remove(&files, &b).unwrap();
    assert_as_at_first(&real);
    assert!(files[1].is_symlink() && fs::read_dir(directory.path()).unwrap().count() == 2);
}

#[test]
fn current_context_is_kept_on_request() {
    let (files, _directory) = operators_file();
    let name = connect(&route(&files, "host", "a"), Current::Keep);
    let file = read(&files[0]).unwrap();
    assert!(file["contexts"].named(&name).is_some());
    assert_eq!(file[CURRENT], "host");
}

#[test]
fn connecting_to_one_tenant_mends_all_after_a_move_and_a_rename() {
    let (old, directory) = operators_file();
    for namespace in ["a", "b"] {
        connect(&route(&old, "host", namespace), Current::Switch);
    }
    let new = [directory.path().join("new")];
    fs::rename(&old[0], &new[0]).unwrap();
    rename(&new[0], "host", "prod");

    let name = connect(&route(&new, "prod", "a"), Current::Switch);
    assert_eq!(name, "podsyncer-demo@a");
    let other = Route::of_context(&kubeconfig::read(&new).unwrap(), "podsyncer-demo@b").unwrap();
    assert_eq!(other.kubeconfig, new);
    assert_eq!(other.context.as_deref(), Some("prod"));
}

#[test]
fn context_of_an_earlier_release_is_replaced_after_its_host_was_renamed() {
    let (files, _directory) = operators_file();
    let earlier = without_identity(route(&files, "host", "a"));
    let name = connect(&earlier, Current::Switch);
    rename(&files[0], "host", "prod");
    assert_eq!(connect(&route(&files, "prod", "a"), Current::Switch), name);
}

#[test]
fn namesake_on_another_host_keeps_its_context() {
    let (files, _directory) = operators_file();
    let here = route(&files, "host", "a");
    let there = route(&files, "podsyncer-demo", "a");
    let names = [&here, &there].map(|route| connect(route, Current::Keep));
    remove(&files, &here).unwrap();
    let file = read(&files[0]).unwrap();
    assert_eq!(
        names.map(|name| file["contexts"].named(&name).is_some()),
        [false, true]
    );
}

#[test]
fn tenants_context_keeps_the_name_that_it_was_given_and_goes_with_the_tenant() {
    let (files, _directory) = operators_file();
    let route = route(&files, "host", "a");
    rename(&files[0], &connect(&route, Current::Switch), "mine");
    assert_eq!(connect(&route, Current::Switch), "mine");
    remove(&files, &route).unwrap();
    assert_as_at_first(&files[0]);
}

/// As an earlier release wrote it.
fn without_identity(route: Route) -> Route {
    Route {
        host: None,
        ..route
    }
}

fn stored(files: &[PathBuf], context: &str) -> Option<Route> {
    Route::of_context(&kubeconfig::read(files).unwrap(), context)
}

fn replace_text(path: &Path, old: &str, new: &str) {
    let text = fs::read_to_string(path).unwrap();
    assert!(text.contains(old));
    fs::write(path, text.replace(old, new)).unwrap();
}

#[test]
fn contexts_of_an_earlier_release_are_mended_and_removed_after_a_move() {
    let (old, directory) = operators_file();
    for namespace in ["a", "b", "c"] {
        connect(
            &without_identity(route(&old, "host", namespace)),
            Current::Keep,
        );
    }
    let new = [directory.path().join("new")];
    fs::rename(&old[0], &new[0]).unwrap();
    // Each `connect` above has given the contexts before it an identity.
    let stripped = edit(&new[0], |file| {
        for entry in file.items_mut("users") {
            if let Some(route) = Route::of(&entry["user"]) {
                without_identity(route).replace_in(&mut entry["user"]);
            }
        }
        Ok(())
    });
    stripped.unwrap();

    remove(&new, &route(&new, "host", "c")).unwrap();
    assert!(stored(&new, "podsyncer-demo@c").is_none());
    assert_eq!(
        connect(&route(&new, "host", "a"), Current::Keep),
        "podsyncer-demo@a"
    );
    assert_eq!(stored(&new, "podsyncer-demo@b").unwrap().kubeconfig, new);
}

#[test]
fn cluster_that_took_the_hosts_place_does_not_take_its_tenants_context() {
    let (files, _directory) = operators_file();
    let first = route(&files, "host", "a");
    let name = connect(&first, Current::Keep);
    replace_text(&files[0], "YQ==", "Yg==");

    let error = Finder::new(&files).unwrap().mend(&first).err().unwrap();
    assert!(error.to_string().contains("--context CONTEXT"), "{error}");
    assert_ne!(connect(&route(&files, "host", "a"), Current::Keep), name);
    assert_eq!(json!(stored(&files, &name)), json!(first));
}

#[test]
fn namesake_behind_the_same_proxy_keeps_its_context() {
    let (files, _directory) = operators_file();
    let staging = "contexts: [{name: staging, context: {cluster: c, user: staging}}, ";
    replace_text(&files[0], "contexts: [", staging);
    let name = connect(&route(&files, "host", "a"), Current::Keep);
    let there = route(&files, "staging", "a");
    assert_ne!(connect(&there, Current::Keep), name);
    remove(&files, &there).unwrap();
    assert_eq!(stored(&files, &name).unwrap().context.unwrap(), "host");
}

#[test]
fn tenants_own_context_is_replaced_before_one_that_leads_nowhere() {
    let (files, _directory) = operators_file();
    let lost = without_identity(route(&files, "gone", "a"));
    let found = route(&files, "host", "a");
    let written = edit(&files[0], |file| {
        put(file, "user", "podsyncer-demo@a", &lost.to_user("podsyncer"));
        put(
            file,
            "user",
            "podsyncer-demo@a@host",
            &found.to_user("podsyncer"),
        );
        Ok(())
    });
    written.unwrap();
    assert_eq!(connect(&found, Current::Keep), "podsyncer-demo@a@host");
}

#[test]
fn damaged_file_is_reported_only_if_no_other_leads_to_the_host() {
    let (old, _directory) = operators_file();
    let (own, _other_directory) = operators_file();
    let route = route(&old, "host", "a");
    fs::write(&old[0], "contexts: [").unwrap();

    let mended = Finder::new(&own).unwrap().mend(&route).unwrap();
    assert_eq!(mended.kubeconfig, own);
    let error = Finder::new(&[]).unwrap().mend(&route).err().unwrap();
    assert!(error.to_string().starts_with("read "), "{error}");
}

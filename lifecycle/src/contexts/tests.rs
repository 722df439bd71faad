use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::kubeconfig;
use crate::route::Identity;

const OTHERS: &str = "\u{feff}current-context: host\r
clusters: [{name: c, cluster: {server: 'https://a.example'}}, {name: d, cluster: {server: 'https://b.example'}}]\r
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
    let other = kubeconfig::route(&kubeconfig::read(&new).unwrap(), "podsyncer-demo@b").unwrap();
    assert_eq!(other.kubeconfig, new);
    assert_eq!(other.context.as_deref(), Some("prod"));
}

#[test]
fn context_of_an_earlier_release_is_replaced_after_its_host_was_renamed() {
    let (files, _directory) = operators_file();
    let earlier = Route {
        host: None,
        ..route(&files, "host", "a")
    };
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

//! Makes the chart's RBAC and the manual's tables from the list of kinds. `UPDATE_DOCS=1` writes
//! them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;

use model::Side;

use super::*;

const YAML_MARKS: [&str; 2] = [
    "# Made from the code by `UPDATE_DOCS=1 hack/test generated`.\n",
    "# End of the generated part.\n",
];
const PAGE_MARKS: [&str; 2] = [
    "<!-- Made from the code by `UPDATE_DOCS=1 hack/test generated`. -->\n",
    "<!-- End of the generated part. -->\n",
];

/// For each API group and list of verbs, the resources that need just those.
fn grouped(
    side: Side,
    rules: impl Iterator<Item = Rule>,
) -> BTreeMap<(&'static str, Vec<&'static str>), Vec<String>> {
    let mut verbs = BTreeMap::<_, BTreeSet<&str>>::new();
    for rule in rules.filter(|rule| rule.side == side) {
        verbs
            .entry((rule.resource.group(), rule.path()))
            .or_default()
            .extend(rule.verbs.split(' '));
    }
    let mut groups = BTreeMap::<_, Vec<String>>::new();
    for ((group, path), verbs) in verbs {
        let mut in_order = Vec::from_iter(verbs);
        in_order.sort_by_key(|verb| crate::descriptor::MANAGE.find(verb));
        groups.entry((group, in_order)).or_default().push(path);
    }
    groups
}

fn yaml(side: Side, rules: impl Iterator<Item = Rule>) -> String {
    grouped(side, rules)
        .into_iter()
        .fold(String::new(), |mut text, ((group, verbs), paths)| {
            let group = if group.is_empty() { "\"\"" } else { group };
            writeln!(
                text,
                "- apiGroups: [{group}]\n  resources: [{}]\n  verbs: [{}]",
                paths.join(", "),
                verbs.join(", ")
            )
            .unwrap();
            text
        })
}

fn rules_behind(flag: Option<&'static str>) -> impl Iterator<Item = Rule> {
    let kinds = KINDS
        .iter()
        .filter(move |kind| kind.flag == flag)
        .flat_map(|kind| kind.descriptor.rules());
    kinds.chain(DAEMON_RULES.iter().copied().filter(move |_| flag.is_none()))
}

/// A flag in a table of the manual.
fn cell(flag: &str) -> String {
    let is_by_default = KINDS
        .iter()
        .any(|kind| kind.flag == Some(flag) && kind.is_by_default);
    format!(
        "`{flag}`{}",
        if is_by_default { ", the default" } else { "" }
    )
}

fn check(file: &str, [begin, end]: [&str; 2], part: &str) {
    let path = format!("{}/../{file}", env!("CARGO_MANIFEST_DIR"));
    let found = fs::read_to_string(&path).unwrap();
    let wanted = format!(
        "{}{begin}{part}{end}{}",
        found.split_once(begin).unwrap().0,
        found.split_once(end).unwrap().1
    );
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, wanted).unwrap();
    } else {
        assert!(
            found == wanted,
            "{file} is out of date: run UPDATE_DOCS=1 hack/test generated"
        );
    }
}

#[test]
fn chart_grants_what_the_kinds_need() {
    let all = KINDS
        .iter()
        .flat_map(|kind| kind.descriptor.rules())
        .chain(DAEMON_RULES.iter().copied());
    let all = all
        .chain(
            from_host::ALL
                .into_iter()
                .flat_map(from_host::SharedKind::rules),
        )
        .chain([definition::RULE]);
    check(
        "chart/rbac/virtual.yaml",
        YAML_MARKS,
        &yaml(Side::Virtual, all),
    );
    let by_default = KINDS
        .iter()
        .filter(|kind| kind.is_by_default)
        .flat_map(|kind| kind.descriptor.rules());
    let usual = rules_behind(None).chain(by_default).chain([ELECTION_RULE]);
    check("chart/rbac/host.yaml", YAML_MARKS, &yaml(Side::Host, usual));
    // An optional kind has a Role of its own, named after its flag's last word.
    for flag in copied().filter_map(|kind| kind.flag) {
        let file = format!(
            "chart/rbac/host-{}.yaml",
            flag.rsplit(['-', '.']).next().unwrap()
        );
        check(
            &file,
            YAML_MARKS,
            &yaml(Side::Host, rules_behind(Some(flag))),
        );
    }
}

#[test]
fn manual_lists_the_kinds_and_their_permissions() {
    let mut kinds = String::from("\n| Kind | Copied | When | Needs |\n|---|---|---|---|\n");
    for SyncedKind {
        descriptor, flag, ..
    } in KINDS
    {
        let way = match descriptor.direction {
            Direction::Down => "To the host",
            Direction::Up => "From the host",
            Direction::Read => "No",
        };
        let flag = flag.map(cell).unwrap_or_default();
        writeln!(
            kinds,
            "| {} | {way} | {} | {flag} |",
            descriptor.resource, descriptor.summary
        )
        .unwrap();
    }
    check("docs/reference/kinds.md", PAGE_MARKS, &(kinds + "\n"));

    let mut permissions = String::from("\n| Resources | Verbs | Only with |\n|---|---|---|\n");
    let mut flags: Vec<_> = [None]
        .into_iter()
        .chain(copied().filter_map(|kind| kind.flag).map(Some))
        .collect();
    flags.dedup();
    let roles = flags
        .into_iter()
        .map(|flag| (flag, rules_behind(flag).collect()))
        .chain([(Some("--leader-elect"), vec![ELECTION_RULE])]);
    for (flag, rules) in roles {
        for ((_, verbs), paths) in grouped(Side::Host, rules.into_iter()) {
            let flag = flag.map(cell).unwrap_or_default();
            writeln!(
                permissions,
                "| `{}` | `{}` | {flag} |",
                paths.join("`, `"),
                verbs.join("`, `")
            )
            .unwrap();
        }
    }
    check(
        "docs/reference/permissions.md",
        PAGE_MARKS,
        &(permissions + "\n"),
    );
}

//! Makes the reference of the chart's values from the comments in `values.yaml`. `UPDATE_DOCS=1`
//! writes it.

use std::fmt::Write;
use std::{env, fs, mem};

use serde_json::Value;

const VALUES: &str = include_str!("../../../chart/values.yaml");
const PAGE: &str = "docs/reference/values.md";
const HEAD: &str = "# The chart's values

<!-- Made from chart/values.yaml by `UPDATE_DOCS=1 hack/test reference`. -->

Pass these to `podsyncer create`, `upgrade` or `restore`, or to Helm, with `-f` and `--set`. An unknown key or a bad
value is refused.
";
const TABLE_HEAD: &str = "\n| Value | Default | Meaning |\n|---|---|---|\n";

/// Mappings whose keys are Kubernetes' own, and which therefore count as one value.
const WHOLE: [&str; 2] = ["resources", "hard"];

/// A key of the file, and the comment right above it.
struct Entry {
    path: Vec<String>,
    /// `None` for a group of other keys.
    default: Option<Value>,
    description: String,
}

/// The keys in the order of the file. The YAML parser drops comments, so this also reads the lines.
fn entries(file: &str) -> Vec<Entry> {
    let values: Value = serde_saphyr::from_str(file).unwrap();
    let mut entries = Vec::<Entry>::new();
    let mut comment = Vec::new();
    for line in file.lines() {
        let text = line.trim_start();
        if let Some(words) = text.strip_prefix('#') {
            comment.push(words.trim());
            continue;
        }
        let description = mem::take(&mut comment).join("\n");
        let depth = (line.len() - text.len()) / 2;
        let last = entries.last();
        let is_inside_value =
            last.is_some_and(|last| last.default.is_some() && depth >= last.path.len());
        if text.is_empty() || text.starts_with('-') || is_inside_value {
            continue;
        }
        let (key, _) = text.split_once(':').unwrap();
        let mut path = last.map_or(Vec::new(), |last| last.path[..depth].to_vec());
        path.push(key.to_owned());
        let value = path.iter().fold(&values, |value, key| &value[key]);
        let is_group = text.ends_with(':') && value.is_object() && !WHOLE.contains(&key);
        let default = (!is_group).then(|| value.clone());
        entries.push(Entry {
            path,
            default,
            description,
        });
    }
    entries
}

/// The values that have no comment of their own.
fn undescribed(entries: &[Entry]) -> Vec<String> {
    let values = entries.iter().filter(|entry| entry.default.is_some());
    values
        .filter(|entry| entry.description.is_empty())
        .map(|entry| entry.path.join("."))
        .collect()
}

/// A value as one would write it on a line of YAML.
fn flow(value: &Value) -> String {
    match value {
        Value::String(text) if !text.is_empty() => text.clone(),
        Value::Array(items) => format!(
            "[{}]",
            items.iter().map(flow).collect::<Vec<_>>().join(", ")
        ),
        Value::Object(fields) => {
            let fields = fields
                .iter()
                .map(|(key, field)| format!("{key}: {}", flow(field)));
            format!("{{{}}}", fields.collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

/// A paragraph on one line, in which each path under `docs/` is a link.
fn linked(paragraph: &str) -> String {
    let words = paragraph.split_whitespace().map(|word| {
        let path = word.trim_end_matches(['.', ',']);
        match path.strip_prefix("docs/") {
            Some(page) => format!("[{path}](../{page}){}", &word[path.len()..]),
            None => word.to_owned(),
        }
    });
    words.collect::<Vec<_>>().join(" ")
}

/// A section for each top-level key, with a row for each key under it.
fn page(entries: &[Entry]) -> String {
    let mut text = String::from(HEAD);
    for entry in entries {
        let name = entry.path.join(".");
        let default = entry
            .default
            .as_ref()
            .map(|value| format!("`{}`", flow(value)));
        if entry.path.len() == 1 {
            writeln!(text, "\n## `{name}`").unwrap();
            for paragraph in entry.description.split_terminator("\n\n") {
                writeln!(text, "\n{}", linked(paragraph)).unwrap();
            }
            match default {
                Some(default) => writeln!(text, "\nThe default is {default}.").unwrap(),
                None => text += TABLE_HEAD,
            }
        } else if !entry.description.is_empty() {
            let default = default.unwrap_or_default();
            writeln!(
                text,
                "| `{name}` | {default} | {} |",
                linked(&entry.description)
            )
            .unwrap();
        }
    }
    text
}

#[test]
fn reference_describes_every_value_of_the_chart() {
    let entries = entries(VALUES);
    let missing = undescribed(&entries);
    assert!(
        missing.is_empty(),
        "write a comment above each of these in chart/values.yaml: {missing:?}"
    );

    let path = format!("{}/../{PAGE}", env!("CARGO_MANIFEST_DIR"));
    let wanted = page(&entries);
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, wanted).unwrap();
    } else {
        let found = fs::read_to_string(path).unwrap_or_default();
        assert!(
            found == wanted,
            "{PAGE} is out of date: run UPDATE_DOCS=1 hack/test reference"
        );
    }
}

#[test]
fn comment_on_a_group_or_a_neighbour_describes_no_value() {
    let file = "# A group.\ndns:\n  # A value.\n  resources:\n    limits: {}\n  rules:\n  - to: x\n  replicas: 1\n";
    assert_eq!(undescribed(&entries(file)), ["dns.rules", "dns.replicas"]);
}

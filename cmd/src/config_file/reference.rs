//! Makes the JSON Schema and the reference tables from the code. `UPDATE_DOCS=1` writes them.

use std::fmt::Write;
use std::fs;

use clap::Arg;
use serde_json::{Value, json};
use translate::Config;
use translate::json::Json;

use super::{is_list, key};
use crate::run;

const BEGIN: &str = "<!-- Made from the code by `UPDATE_DOCS=1 hack/test reference`. -->\n";
const END: &str = "<!-- End of the generated part. -->";

/// A flag's help, and its default, which the help may give in words.
fn help(flag: &Arg) -> (String, String) {
    let help = flag.get_help().unwrap().to_string();
    match (help.split_once(" [default: "), flag.get_default_values()) {
        (Some((help, default)), _) => (help.into(), default.trim_end_matches(']').into()),
        (None, [default]) => (help, format!("`{}`", default.display())),
        _ => (
            help,
            if flag.is_required_set() {
                "required"
            } else {
                ""
            }
            .into(),
        ),
    }
}

fn property(flag: &Arg) -> Value {
    let choices: Vec<String> = flag
        .get_possible_values()
        .iter()
        .map(|one| one.get_name().to_owned())
        .collect();
    let mut property = match flag.get_value_names().map_or("", |names| &names[0]) {
        "BOOL" => json!({"type": "boolean"}),
        "PORT" | "SECONDS" | "CALLS" | "COUNT" | "KIB" => json!({"type": "integer", "minimum": 0}),
        _ if is_list(flag) => json!({"type": "array", "items": {"type": "string"}}),
        _ if choices.is_empty() => json!({"type": "string"}),
        _ => json!({"enum": choices}),
    };
    property["description"] = help(flag).0.into();
    property
}

fn schema() -> Value {
    let mut schema = schemars::generate::SchemaSettings::draft07()
        .into_generator()
        .into_root_schema_for::<Config>()
        .to_value();
    schema["title"] = "podsyncer's configuration file".into();
    schema["additionalProperties"] = false.into();
    schema.remove("description");
    for flag in run::keys() {
        schema["properties"][key(&flag)] = property(&flag);
    }
    schema
}

fn tables() -> String {
    let mut text = String::from("\n| Key | Flag | Default | Meaning |\n|---|---|---|---|\n");
    for flag in run::keys() {
        let (help, default) = help(&flag);
        writeln!(
            text,
            "| `{}` | `--{}` | {default} | {} |",
            key(&flag),
            flag.get_long().unwrap(),
            help.replace('*', "`*`")
        )
        .unwrap();
    }
    text += "\n| Key with no flag | Meaning |\n|---|---|\n";
    let schema = schema();
    for name in Config::keys() {
        let property = &schema["properties"][&name];
        writeln!(text, "| `{name}` | {} |", property["description"].text()).unwrap();
        let (reference, list) = if property["items"].is_null() {
            (&property["allOf"][0], "")
        } else {
            (&property["items"], "[]")
        };
        let item = schema
            .pointer(reference["$ref"].text().trim_start_matches('#'))
            .filter(|item| **item != schema);
        for (field, inner) in item
            .into_iter()
            .flat_map(|item| item["properties"].entries())
        {
            if let Some(description) = inner["description"].as_str() {
                writeln!(text, "| `{name}{list}.{field}` | {description} |").unwrap();
            }
        }
    }
    text + "\n"
}

fn check(file: &str, wanted: impl Fn(&str) -> String) {
    let path = format!("{}/../docs/{file}", env!("CARGO_MANIFEST_DIR"));
    let found = fs::read_to_string(&path).unwrap_or_default();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, wanted(&found)).unwrap();
    } else {
        assert!(
            found == wanted(&found),
            "docs/{file} is out of date: run UPDATE_DOCS=1 hack/test reference"
        );
    }
}

#[test]
fn schema_and_reference_match_the_code() {
    check("config.schema.json", |_| format!("{:#}\n", schema()));
    check("reference/configuration.md", |page| {
        format!(
            "{}{BEGIN}{}{END}{}",
            page.split_once(BEGIN).unwrap().0,
            tables(),
            page.split_once(END).unwrap().1
        )
    });
}

#[test]
fn every_example_in_the_reference_is_valid() {
    let page = concat!(
        include_str!("../../../docs/reference/configuration.md"),
        include_str!("../../../docs/auditing.md"),
        include_str!("../../../docs/debugging.md"),
        include_str!("../../../docs/more-kinds.md")
    );
    let examples: Vec<&str> = page
        .split("```yaml\n")
        .skip(1)
        .filter_map(|rest| rest.split("```").next())
        .collect();
    assert!(!examples.is_empty());
    for example in examples {
        super::ConfigFile::parse(example, "".as_ref(), &run::keys()).unwrap();
    }
}

//! `podsyncer translate`.

mod documents;

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use clap::{Args, ValueEnum};
use serde_json::{Value, json};
use translate::config::sync::ANY_VERSION;
use translate::manifest::{Manifest, Outcome};
use translate::{ClusterName, Config, Tenancy, name};

use self::documents::Document;
use crate::flags::Translation;
use crate::output::printable;
use crate::yaml;

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Yaml,
    Json,
}

#[derive(Args)]
pub struct Flags {
    /// A manifest in YAML or JSON, or - for standard input. At most 16 MiB and 100 levels deep. May
    /// be repeated
    #[arg(short, long, value_name = "FILE", required = true)]
    filename: Vec<PathBuf>,

    /// Take the settings from a values file of the chart. It needs helm on your PATH. May be
    /// repeated
    #[arg(long, value_name = "FILE")]
    values: Vec<PathBuf>,

    /// The virtual namespace of objects that name none
    #[arg(short, long, default_value = "default", value_parser = name::label)]
    namespace: String,

    /// How to print them
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,

    /// The virtual cluster's name
    #[arg(long, env = "PODSYNCER_NAME", default_value = "demo")]
    name: ClusterName,

    /// The host namespace in which the pods run
    #[arg(long, env = "PODSYNCER_HOST_NAMESPACE", value_name = "NAMESPACE", default_value = "tenant", value_parser = name::label)]
    host_namespace: String,

    #[command(flatten)]
    translation: Translation,
}

pub fn run(flags: Flags, config: Config) -> Result<()> {
    let tenancy = Tenancy {
        cluster: flags.name,
        host_namespace: flags.host_namespace,
    };
    let config = flags.translation.apply(Config { tenancy, ..config });
    let mut kinds = Vec::new();
    let mut objects = Vec::new();
    for path in &flags.filename {
        let read = || {
            let text = if path.as_os_str() == "-" {
                yaml::text(io::stdin())
            } else {
                yaml::text(File::open(path)?)
            };
            documents::read(&config, &text?, &flags.namespace)
        };
        for Document { title, object } in
            read().map_err(|error| anyhow!("{}: {error}", path.display()))?
        {
            match object {
                Some((kind, object)) => {
                    kinds.push((title, kind));
                    objects.push((kind.descriptor.resource, object));
                }
                None => note("skipped", &title, "its kind is not copied"),
            }
        }
    }

    let mut copies = Vec::new();
    let mut refused = 0;
    for ((title, kind), (resource, object)) in kinds.iter().zip(&objects) {
        match kind.preview(
            &Manifest {
                config: &config,
                objects: &objects,
            },
            object,
        ) {
            Outcome::Copied(mut copy, warnings) => {
                for warning in warnings {
                    note("warning", title, &warning.message);
                }
                copy.metadata.namespace.clone_from(&config.host_namespace);
                copy.rest.extend([
                    ("apiVersion".into(), resource.api_version.into()),
                    ("kind".into(), resource.kind.into()),
                ]);
                if resource.api_version.ends_with(ANY_VERSION) {
                    copy.copy_fields(object, &["apiVersion", "kind"]);
                }
                copies.push(json!(copy));
            }
            Outcome::Stays(reason) => note("skipped", title, &reason),
            Outcome::Refused(refusal) => {
                refused += 1;
                note("refused", title, &refusal.message);
            }
        }
    }
    let printed = io::stdout().write_all(render(&copies, flags.output)?.as_bytes());
    ensure!(
        refused == 0,
        "{refused} of the objects would not reach the host"
    );
    Ok(printed?)
}

fn note(what: &str, title: &str, why: &str) {
    eprintln!("{}", printable(&format!("{what}: {title}: {why}")));
}

fn render(objects: &[Value], format: Format) -> Result<String> {
    Ok(match format {
        Format::Yaml => objects
            .iter()
            .map(serde_saphyr::to_string)
            .collect::<Result<Vec<_>, _>>()?
            .join("---\n"),
        Format::Json => format!(
            "{:#}\n",
            json!({"apiVersion": "v1", "kind": "List", "items": objects})
        ),
    })
}

//! The configuration file. Each flag of `run` is a key, and its value becomes that flag's default.

#[cfg(test)]
mod reference;

use std::any::TypeId;
use std::collections::HashMap;
use std::error::Error as _;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use clap::{Arg, ArgAction, Command};
use serde_json::Value;
use serde_saphyr::Spanned;
use translate::{ClusterName, Config};

use crate::yaml;

#[derive(Default)]
pub struct ConfigFile {
    /// The values of flags, by their environment variables, which only settings have.
    flags: HashMap<std::ffi::OsString, Vec<String>>,
    pub config: Config,
}

impl ConfigFile {
    /// `keys` are the flags that may be keys.
    pub fn read(path: &Path, keys: &[Arg]) -> Result<Self> {
        let read = || {
            Self::parse(
                &yaml::text(File::open(path)?)?,
                path.parent().unwrap_or(path),
                keys,
            )
        };
        read().map_err(|error| anyhow!("{}: {error}", path.display()))
    }

    /// The file that the chart renders from its value `config`. Nobody has seen its lines, so an
    /// error names none.
    pub fn of_chart(text: &str, keys: &[Arg]) -> Result<Self> {
        Self::parse(text, Path::new("/"), keys).map_err(|error| {
            let error = error.to_string();
            let cause = error
                .split_once(": ")
                .filter(|(at, _)| at.starts_with("line "))
                .map_or(&*error, |(_, cause)| cause);
            anyhow!("the chart's value `config`: {cause}")
        })
    }

    /// Relative paths start at `directory`.
    fn parse(text: &str, directory: &Path, keys: &[Arg]) -> Result<Self> {
        let entries: Option<HashMap<Spanned<String>, Value>> =
            serde_saphyr::from_str_with_options(text, yaml::options())
                .map_err(|error| yaml::explain(&error))?;
        let Some(entries) = entries else {
            return Ok(Self::default());
        };
        let mut entries = Vec::from_iter(entries);
        entries.sort_by_key(|(key, _)| (key.referenced.line(), key.referenced.column()));

        let structured = Config::keys();
        let mut flags = HashMap::new();
        for (name, value) in entries
            .iter()
            .filter(|(name, _)| !structured.contains(&name.value))
        {
            let line = name.referenced.line();
            let name = &name.value;
            let Some(flag) = keys.iter().find(|flag| key(flag) == *name) else {
                let valid: Vec<String> = keys.iter().map(key).chain(structured).collect();
                bail!("line {line}: {}", yaml::unknown("key", name, &valid));
            };
            let words = words(flag, value, directory)
                .map_err(|cause| anyhow!("line {line}: {name}: {cause}"))?;
            flags.extend(
                flag.get_env()
                    .filter(|_| !words.is_empty())
                    .map(|variable| (variable.to_owned(), words)),
            );
        }
        let config: Config =
            serde_saphyr::from_str_with_options(text, yaml::options()).map_err(|error| {
                let line = error.location().map_or(0, |at| at.line());
                let within = entries
                    .iter()
                    .rfind(|(name, _)| name.referenced.line() <= line);
                anyhow!(
                    "{}{}",
                    yaml::explain(&error),
                    within
                        .map(|(name, _)| format!(" (in {})", name.value))
                        .unwrap_or_default()
                )
            })?;
        if let Some((key, cause)) = config.fault() {
            let line = entries
                .iter()
                .find(|(name, _)| name.value == key)
                .map_or(0, |(name, _)| name.referenced.line());
            bail!("line {line}: {key}: {cause}");
        }
        Ok(Self { flags, config })
    }

    /// With another process's environment variables, which beat the file as they do there.
    pub fn with_environment<'a>(
        mut self,
        variables: impl Iterator<Item = (&'a str, &'a str)>,
        keys: &[Arg],
    ) -> Self {
        for (name, value) in variables {
            if keys.iter().any(|key| key.get_env() == Some(name.as_ref())) {
                self.flags.insert(name.into(), vec![value.into()]);
            }
        }
        self
    }

    /// The flag, with the file's value as its default.
    pub fn default_for(&self, flag: Arg) -> Arg {
        match flag.get_env().and_then(|variable| self.flags.get(variable)) {
            Some(words) => flag.required(false).default_values(words.clone()),
            None => flag,
        }
    }
}

/// `--host-namespace` is `hostNamespace`.
fn key(flag: &Arg) -> String {
    let mut words = flag.get_long().unwrap_or_default().split('-');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |key, word| {
        key + &word[..1].to_uppercase() + &word[1..]
    })
}

fn is_list(flag: &Arg) -> bool {
    matches!(flag.get_action(), ArgAction::Append)
}

fn is_text(flag: &Arg) -> bool {
    [TypeId::of::<String>(), TypeId::of::<ClusterName>()]
        .iter()
        .any(|text| flag.get_value_parser().type_id() == *text)
}

/// A value as the words that would follow its flag, each checked by that flag's own parser.
fn words(flag: &Arg, value: &Value, directory: &Path) -> Result<Vec<String>> {
    let is_path = flag
        .get_value_names()
        .is_some_and(|names| names == ["FILE"]);
    let word = |value: &Value| match value {
        Value::String(path) if is_path => Ok(directory
            .join(path)
            .to_str()
            .context("the path is not UTF-8")?
            .to_owned()),
        Value::String(text) => Ok(text.clone()),
        Value::Bool(_) if !flag.is_require_equals_set() => {
            bail!("YAML reads this as {value}; put text in quotes")
        }
        // `010` has become 8 by now, and `1.10` is 1.1.
        Value::Number(_) if is_text(flag) => {
            bail!("YAML reads this as the number {value}; put text in quotes")
        }
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
        _ => bail!(
            "must be {}",
            if is_list(flag) {
                "a list of strings"
            } else {
                "a single value"
            }
        ),
    };
    let words = match value {
        Value::Null => Vec::new(),
        Value::Array(items) if is_list(flag) => items.iter().map(word).collect::<Result<_>>()?,
        one => vec![word(one)?],
    };
    for word in &words {
        let probe = Command::new("").arg(flag.clone().env(None));
        if let Err(error) = probe.try_get_matches_from([
            "",
            &format!("--{}={word}", flag.get_long().unwrap_or_default()),
        ]) {
            let choices: Vec<String> = flag
                .get_possible_values()
                .iter()
                .map(|one| one.get_name().to_owned())
                .collect();
            bail!(match error.source() {
                Some(cause) => format!("bad value {word:?}: {cause}"),
                None if choices.is_empty() => format!("bad value {word:?}"),
                None => yaml::unknown("value", word, &choices),
            });
        }
    }
    Ok(words)
}

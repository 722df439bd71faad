//! Reads the operator's kubeconfig as kubectl does.

use std::path::{Path, PathBuf};

use kube::config::{Context, Kubeconfig};

use crate::error::{During, Result};

/// `--kubeconfig`, or else `$KUBECONFIG`, or else the default. A context keeps them, so they are
/// made absolute.
pub fn files(flag: Option<&Path>) -> Vec<PathBuf> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let mut files: Vec<_> = flag.map_or_else(
        || std::env::split_paths(&listed).collect(),
        |path| vec![path.to_owned()],
    );
    files.retain(|path| !path.as_os_str().is_empty());
    if files.is_empty() {
        files.extend(std::env::home_dir().map(|home| home.join(".kube/config")));
    }
    files
        .into_iter()
        .map(|path| std::path::absolute(&path).unwrap_or(path))
        .collect()
}

/// Merges those of the files that exist.
pub fn read(files: &[PathBuf]) -> Result<Kubeconfig> {
    files
        .iter()
        .filter(|path| path.exists())
        .try_fold(Kubeconfig::default(), |merged, path| {
            Kubeconfig::read_from(path)
                .and_then(|next| merged.merge(next))
                .during(format!("read {}", path.display()))
        })
}

/// The files, for a message.
pub fn listed(files: &[PathBuf]) -> String {
    let names = files.iter().map(|path| path.display().to_string());
    names.collect::<Vec<_>>().join(", ")
}

pub fn context<'a>(file: &'a Kubeconfig, name: &str) -> Option<&'a Context> {
    let entry = file.contexts.iter().find(|it| it.name == name)?;
    entry.context.as_ref()
}

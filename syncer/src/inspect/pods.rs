//! Both sides' pods, paired by name.

use std::collections::BTreeMap;
use std::path::Path;

use translate::pod::summary::{self, Summary};
use translate::{Key, Kind, Object, Settings, marks};

use super::{connect, list, list_ours};
use crate::Error;

/// Every pod of the virtual cluster and every host pod made for it, in order of virtual name.
pub async fn pods(
    settings: &Settings,
    virtual_kubeconfig: &Path,
    host_kubeconfig: Option<&Path>,
) -> Result<Vec<Summary>, Error> {
    let (tenant, host) = (connect("virtual", Some(virtual_kubeconfig)).await?, connect("host", host_kubeconfig).await?);
    let (originals, copies) =
        tokio::try_join!(list(&tenant, Kind::Pod, "", ""), list_ours(&host, settings, Kind::Pod))?;
    let mut pairs = BTreeMap::<Key, [Option<&Object>; 2]>::new();
    for pod in &originals {
        pairs.entry(pod.metadata.key()).or_default()[0] = Some(pod);
    }
    for copy in &copies {
        if let Some(key) = marks::original_key(settings, Kind::Pod, &copy.metadata) {
            pairs.entry(key).or_default()[1] = Some(copy);
        }
    }
    let lines = |(key, [pod, copy]): (Key, [_; 2])| summary::of(&key, &settings.host_name(Kind::Pod, &key), pod, copy);
    Ok(pairs.into_iter().flat_map(lines).collect())
}

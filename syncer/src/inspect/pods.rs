//! Both sides' pods, paired by name.

use std::collections::BTreeMap;

use engine::{Api, Parts, Virtual};
use kube::api::ListParams;
use model::Side;
use translate::resources::POD;
use translate::summary::{self, Summary};
use translate::{Config, Key, Object, marks};

use super::{Access, connect};
use crate::error::Error;
use crate::pairing::list_ours;

/// Every pod of the virtual cluster and every host pod made for it, in order of virtual name.
pub async fn pods(
    config: &Config,
    virtual_cluster: &Access<'_>,
    host: &Access<'_>,
) -> Result<Vec<Summary>, Error> {
    let pods = Api::<Virtual>::new(&connect(Side::Virtual, virtual_cluster).await?, POD, "");
    let host = connect(Side::Host, host).await?;
    let (originals, copies) = tokio::try_join!(
        pods.list("", ListParams::default(), Parts::All),
        list_ours(config, &host, POD, Parts::All)
    )?;
    let mut pairs = BTreeMap::<Key, [Option<&Object>; 2]>::new();
    for pod in &originals {
        pairs.entry(pod.metadata.key()).or_default()[0] = Some(pod);
    }
    for copy in &copies {
        if let Some(key) = marks::original_key(config, POD, &copy.metadata) {
            pairs.entry(key).or_default()[1] = Some(copy);
        }
    }
    let lines = |(key, [pod, copy]): (Key, [_; 2])| summary::of(config, &key, pod, copy);
    Ok(pairs.into_iter().flat_map(lines).collect())
}

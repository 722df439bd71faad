//! Both sides' pods, paired by name.

use std::collections::{BTreeMap, BTreeSet};

use engine::{Api, Parts, Virtual};
use kube::api::ListParams;
use model::Side;
use translate::resources::POD;
use translate::summary::{self, State, Summary};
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
    let look = async || {
        let (originals, copies) = tokio::try_join!(
            pods.list("", ListParams::default(), Parts::All),
            list_ours(config, &host, POD, Parts::All)
        )?;
        Ok::<_, Error>(pair(config, &originals, &copies))
    };
    // The two lists are not of one instant, so a pod that starts between them seems to lack a side.
    let first = look().await?;
    if !first.iter().any(lacks_a_side) {
        return Ok(first);
    }
    let suspects: BTreeSet<_> = first
        .iter()
        .filter(|line| lacks_a_side(line))
        .map(|line| &line.host_name)
        .collect();
    let mut lines = look().await?;
    for line in &mut lines {
        if lacks_a_side(line) && !suspects.contains(&line.host_name) {
            line.state = State::Syncing;
        }
    }
    Ok(lines)
}

fn lacks_a_side(line: &Summary) -> bool {
    matches!(line.state, State::Lost | State::Orphan)
}

fn pair(config: &Config, originals: &[Object], copies: &[Object]) -> Vec<Summary> {
    let mut pairs = BTreeMap::<Key, [Option<&Object>; 2]>::new();
    for pod in originals {
        pairs.entry(pod.metadata.key()).or_default()[0] = Some(pod);
    }
    for copy in copies {
        if let Some(key) = marks::original_key(config, POD, &copy.metadata) {
            pairs.entry(key).or_default()[1] = Some(copy);
        }
    }
    let lines = |(key, [pod, copy]): (Key, [_; 2])| summary::of(config, &key, pod, copy);
    pairs.into_iter().flat_map(lines).collect()
}

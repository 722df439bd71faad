//! A release that Helm is changing, or was changing when it was cut off. Helm refuses to touch one.
//! <https://github.com/helm/helm/blob/v4.2.0/pkg/action/upgrade.go>

use std::time::Duration;

use crate::error::{Result, require, unmet};
use crate::helm::Record;
use crate::host::Place;
use crate::wait::Wait;

/// How long a change that Helm has begun may take to end, before it counts as cut off.
const PATIENCE: Duration = Duration::from_secs(20);

/// The release's records, once no upgrade is under way. Helm may outlive a command that was killed,
/// and the values that it is applying must not be undone by older ones.
pub async fn records_at_rest(place: &Place) -> Result<Vec<Record>> {
    let records = Record::all(place).await?;
    if !records.last().is_some_and(Record::is_upgrading) {
        return Ok(records);
    }
    cut_off_install(place).await?;
    Record::all(place).await
}

/// Makes way for Helm.
pub async fn clear(place: &Place) -> Result<()> {
    let Some(record) = cut_off_install(place).await? else {
        return Ok(());
    };
    place.say("Taking over an install that was cut off");
    record.delete(place).await
}

/// Waits for Helm, and returns the record of an install that does not end. An upgrade that does not
/// end is an error.
async fn cut_off_install(place: &Place) -> Result<Option<Record>> {
    let pending = async || {
        let last = Record::all(place).await?.pop();
        Result::Ok(last.filter(|it| it.status().starts_with("pending")))
    };
    let has_ended = async || {
        let record = pending().await?;
        record.map_or(Ok(()), |_| Err(unmet!("Helm has not finished")))
    };
    let mut wait = Wait::new(place, PATIENCE);
    if wait.until("Helm", has_ended).await.is_ok() {
        return Ok(None);
    }
    let record = pending().await?;
    require!(
        !record.as_ref().is_some_and(Record::is_upgrading),
        "Helm is changing {0}, or was cut off; if it was, run `helm rollback {0} --namespace {1}` first",
        place.name,
        place.namespace
    );
    Ok(record)
}

//! How much the chart's etcd may hold, so that the control plane can always start again with it.
//!
//! At etcd's own quota, not even a pod or a namespace can be deleted, since that begins with a
//! write. So the store counts as full before that, and [a policy](policy) then refuses the tenant's
//! writes and lets deletions through.

mod decoded;
pub mod policy;
#[cfg(test)]
mod tests;

use std::time::Duration;

use serde_json::{Value, json};

pub use self::decoded::{decoded_size, holds_json};
use crate::{Meta, Owner, marks};

/// The variable from which etcd reads its quota.
pub const QUOTA_VARIABLE: &str = "ETCD_QUOTA_BACKEND_BYTES";

const FIRST_BACKOFF: Duration = Duration::from_secs(5);
const LONGEST_BACKOFF: Duration = Duration::from_secs(160);

/// etcd's quota, which the chart derives from the control plane's memory limits. Each [`Limit`]
/// follows from it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quota(u64);

/// A way in which the store can be full.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    /// The size of etcd's file, without old versions and free space.
    Bytes,
    /// The number of objects but Events, which nothing caches. The smallest takes 4 KiB in the API
    /// server, and 2 KiB in the controller manager.
    Objects,
    /// The [`decoded_size`] of custom resources and their definitions.
    Decoded,
}

impl Quota {
    /// That of a control plane's pod, or of its template.
    pub fn of(pod: &Meta) -> Option<Self> {
        pod.annotation(marks::ETCD_QUOTA)?.parse().ok().map(Self)
    }

    /// The most that the store may hold.
    pub fn allows(self, limit: Limit) -> u64 {
        match limit {
            Limit::Bytes => self.0 / 4 * 3,
            Limit::Objects => self.0 / 2560,
            Limit::Decoded => self.0.saturating_mul(4),
        }
    }

    /// Whether etcd runs with this quota, and not with an [extension](Self::extension).
    pub fn is_in_force(self, reading: &Reading) -> bool {
        reading.quota == self.0
    }

    /// The ConfigMap from which the StatefulSet's etcd takes another quota, if it exists.
    pub fn extension_name(self, set: &Owner) -> String {
        format!("{}-quota-{}", set.name, self.0)
    }

    /// That ConfigMap, if data of this size leaves no room for the writes with which deletions
    /// begin. An upgrade or a restore may bring more data than the quota allows, and a burst of
    /// writes may come before the policy does.
    pub fn extension(self, set: &Owner, size: u64) -> Option<Value> {
        let extended = size + (self.0 / 8).max(8 << 20);
        let owner = Owner {
            controller: None,
            ..set.clone()
        };
        (size > self.0 - self.step()).then(|| {
            json!({
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"name": self.extension_name(set), "ownerReferences": [owner]},
                "data": {QUOTA_VARIABLE: extended.to_string()},
            })
        })
    }

    /// How much etcd's file may grow between two checks.
    fn step(self) -> u64 {
        self.0 / 16
    }
}

/// What etcd's metrics and health show.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    /// The size of its file.
    pub size: u64,
    /// The quota that it runs with.
    pub quota: u64,
    /// Its keys.
    pub objects: u64,
    /// The bytes written since it started.
    pub written: u64,
    /// The deletions since it started.
    pub deletions: u64,
    /// Whether it has raised its NOSPACE alarm.
    pub is_alarmed: bool,
}

impl Reading {
    /// Reads Prometheus' text format. The error is the name of a metric that is missing.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "these metrics are whole numbers"
    )]
    pub fn parse(metrics: &str, is_alarmed: bool) -> Result<Self, &'static str> {
        let metric = |name: &'static str| {
            let value = metrics
                .lines()
                .find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
            value
                .and_then(|value| value.parse::<f64>().ok())
                .map(|value| value as u64)
                .ok_or(name)
        };
        Ok(Self {
            size: metric("etcd_mvcc_db_total_size_in_bytes")?,
            quota: metric("etcd_server_quota_backend_bytes")?,
            objects: metric("etcd_debugging_mvcc_keys_total")?,
            written: metric("etcd_debugging_mvcc_total_put_size_in_bytes")?,
            deletions: metric("etcd_mvcc_delete_total")?,
            is_alarmed,
        })
    }

    /// Whether to compact and defragment before the store is judged.
    pub fn needs_reclaiming(&self, quota: Quota) -> bool {
        self.is_alarmed || self.size > quota.allows(Limit::Bytes)
    }

    /// The most that the store's content can take when it is decoded.
    pub fn most_decoded(&self) -> u64 {
        decoded::at_most(self.size, self.objects)
    }
}

/// What a close look at the store found.
#[derive(Clone, Copy, Debug)]
pub struct Check {
    /// The quota that it was held to.
    pub quota: Quota,
    /// From after its space was reclaimed, if that was needed.
    pub reading: Reading,
    /// How many of the objects are Events, if they were counted, or else 0.
    pub events: u64,
    /// The decoded size, if it was measured.
    pub decoded: Option<u64>,
}

impl Check {
    /// The limit by which the store is full, if it is.
    pub fn exceeded(&self) -> Option<Limit> {
        let amounts = [
            (Limit::Bytes, self.reading.size),
            (Limit::Objects, self.cached_objects()),
            (Limit::Decoded, self.decoded.unwrap_or_default()),
        ];
        amounts
            .into_iter()
            .find(|(limit, amount)| *amount > self.quota.allows(*limit))
            .map(|(limit, _)| limit)
    }

    /// Why the store takes no writes, if it takes none.
    pub fn refusal(&self) -> Option<String> {
        let alarm = || "etcd has raised its NOSPACE alarm".into();
        let cause = self.exceeded().map(|it| policy::cause(self.quota, it));
        cause.or_else(|| self.reading.is_alarmed.then(alarm))
    }

    fn cached_objects(&self) -> u64 {
        self.reading.objects.saturating_sub(self.events)
    }

    /// How long deletions wait for the next check, given the check before and its own such pause.
    /// Events expire all the time, and each check of a full store compacts it, which ends any read
    /// that is under way, such as a backup's.
    pub fn backoff(&self, before: Option<(&Self, Duration)>) -> Duration {
        let is_stuck = |before: &Self| {
            before.exceeded() == self.exceeded()
                && self.reading.size + self.quota.step() > before.reading.size
        };
        match before {
            _ if self.exceeded().is_none() => Duration::ZERO,
            Some((before, pause)) if is_stuck(before) => (pause * 2).min(LONGEST_BACKOFF),
            _ => FIRST_BACKOFF,
        }
    }

    /// Whether the verdict depends on the decoded size, which takes reading every custom resource.
    pub fn needs_measuring(&self) -> bool {
        self.exceeded().is_none() && self.reading.most_decoded() > self.quota.allows(Limit::Decoded)
    }

    /// Whether it is time for another. The margins keep a store that is just below a limit from
    /// being checked all the time.
    pub fn is_outdated(&self, now: &Reading) -> bool {
        let Self {
            quota,
            reading: then,
            ..
        } = *self;
        if now.is_alarmed || (now.needs_reclaiming(quota) && now.size > then.size + quota.step()) {
            return true;
        }
        if self.exceeded().is_some() {
            return now.deletions != then.deletions;
        }
        let added = decoded::at_most(
            now.written.saturating_sub(then.written),
            now.objects.saturating_sub(then.objects),
        );
        let decoded = now
            .most_decoded()
            .min(self.decoded.unwrap_or(then.most_decoded()) + added);
        let created = (now.objects + now.deletions).saturating_sub(then.objects + then.deletions);
        let objects = now.objects.min(self.cached_objects() + created);
        objects > quota.allows(Limit::Objects) || decoded > quota.allows(Limit::Decoded) / 8 * 9
    }
}

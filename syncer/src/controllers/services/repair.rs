//! Gives a virtual Service the address and node ports that work, where the webhook did not.
//!
//! The host is first asked for the virtual Service's own address. Failing that, the virtual Service
//! is parked to take the host's, and Services that each show what the other needs are untangled the
//! same way. A repair never deletes a host Service.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use engine::cache::Record;
use engine::cluster::{self, Write};
use engine::{Error, Priority, Reconcile};
use model::Side;
use serde_json::Value;
use tracing::{error, info};
use translate::fields::ServiceSpec;
use translate::resources::SERVICE;
use translate::service::{Reserved, addresses, parking};
use translate::{HostName, Key, Object, Refusal};

use super::{Services, ranges};

/// How many retries a Service waits for another to give up an address, before the tenant is told.
const RETRIES: u32 = 5;
/// How many retries it stays parked for that.
const PARKED_RETRIES: u32 = 8;
const HELD: &str = "another Service of this cluster shows the same address or port";

impl Services {
    pub(super) async fn repair(
        &self,
        run: &Reconcile,
        shown: Object,
        copy: &Object,
    ) -> Result<(), Error> {
        self.exchange(run, shown, copy).await.map_err(|error| {
            match error.rejection_by(Side::Virtual) {
                Some(rejection) => stuck(copy, rejection.message()),
                None => error,
            }
        })
    }

    async fn exchange(
        &self,
        run: &Reconcile,
        mut shown: Object,
        copy: &Object,
    ) -> Result<(), Error> {
        let key = &run.key;
        let written = parking::as_written(shown.clone(), Some(copy)).spec;
        let wanted = addresses::aligned(&written, &copy.spec);
        if wanted == shown.spec && !parking::has_leftover(&shown) {
            return Ok(());
        }
        let in_the_way = self.other_holders(key, &wanted);
        let may_be_forged = parking::may_be_forged(&shown, copy);
        if !parking::is_parked(&shown) {
            self.check_range(&wanted, copy).await?;
            if self.waits_for_itself(key, &in_the_way) {
                // Parked, it holds nothing, so the others can go first. The host's Services are
                // never given up for this.
                self.park(&shown, copy).await?;
                for other in &in_the_way {
                    self.queue.add(other, Priority::Normal);
                }
                return Ok(());
            } else if !in_the_way.is_empty() {
                // The other is most likely about to be repaired too.
                return Err(if run.failures < RETRIES {
                    Error::Waiting(HELD)
                } else {
                    stuck(copy, HELD)
                });
            } else if parking::is_needed(&written, &wanted) {
                shown = self.park(&shown, copy).await?;
            }
        } else if !in_the_way.is_empty() && run.failures < PARKED_RETRIES {
            return Err(Error::Waiting(HELD));
        }
        match self.set_spec(&shown, &wanted).await {
            Ok(()) => run.wrote_to(Side::Virtual),
            Err(error) if error.is_rejection() => {
                if parking::is_parked(&shown) {
                    self.unpark(&shown, &written, may_be_forged).await?;
                }
                return Err(if is_out_of_range(&error) {
                    self.note_range_mismatch(copy)
                } else {
                    error.into()
                });
            }
            Err(error) => return Err(error.into()),
        }
        info!(service = %key, "gave the virtual Service the host's addresses");
        if let Some(exchange) =
            addresses::exchange(&written, &wanted).filter(|_| Reserved::of(key).is_none())
        {
            self.recorder.warn(SERVICE, &shown.metadata, &exchange);
        }
        Ok(())
    }

    /// See [`parking::lost_record`].
    pub(super) async fn recover_parked(&self, key: &Key) -> Result<(), cluster::Error> {
        let Some(service) = self
            .originals
            .shared(key)
            .filter(|service| parking::is_parked(service))
        else {
            return Ok(());
        };
        let name = self.copies.name_of(key);
        if let Some(record) = self
            .copies
            .get(&name)
            .and_then(|copy| parking::lost_record(&self.config, &service, &copy))
        {
            self.copies.merge(&name, "", &record).await?;
        }
        Ok(())
    }

    async fn park(&self, shown: &Object, copy: &Object) -> Result<Object, cluster::Error> {
        self.copies
            .merge(
                &HostName::reported(&copy.metadata.name),
                "",
                &parking::record(shown, copy),
            )
            .await?;
        self.originals
            .write(
                &shown.metadata.key(),
                "",
                Write::json_patch(&parking::park(shown, copy)).intending(&"park"),
            )
            .await
    }

    async fn set_spec(&self, shown: &Object, spec: &Value) -> Result<(), cluster::Error> {
        self.originals
            .write(
                &shown.metadata.key(),
                "",
                Write::json_patch(&parking::settle(shown, spec)),
            )
            .await
            .map(drop)
    }

    /// A Service with the wrong address still beats one that is left as ExternalName. But if the
    /// host has no record that we parked it, and the virtual cluster refuses it every way back,
    /// then ExternalName is what the tenant made it.
    async fn unpark(
        &self,
        shown: &Object,
        written: &Value,
        may_be_forged: bool,
    ) -> Result<(), cluster::Error> {
        if self.set_spec(shown, written).await.is_ok() {
            return Ok(());
        }
        match self.set_spec(shown, &addresses::unallocated(written)).await {
            Err(error) if error.is_rejection() && may_be_forged => {
                self.set_spec(shown, &shown.spec).await
            }
            outcome => outcome,
        }
    }

    /// Whether the Services in this one's way wait, directly or through others, for what this one
    /// shows.
    fn waits_for_itself(&self, key: &Key, in_the_way: &[Key]) -> bool {
        let mut seen = BTreeSet::new();
        let mut next = in_the_way.to_vec();
        while let Some(other) = next.pop() {
            if let Some(copy) = self
                .copies
                .get(&self.copies.name_of(&other))
                .filter(|_| seen.insert(other.clone()))
            {
                next.extend(self.other_holders(&other, &copy.spec));
            }
        }
        seen.contains(key)
    }

    /// Makes sure that the virtual cluster will take `wanted`, before the Service gives up what it
    /// has.
    async fn check_range(&self, wanted: &Value, copy: &Object) -> Result<(), Error> {
        if self.ranges_differ.load(Ordering::Relaxed) {
            return Err(addresses::range_mismatch(&copy.spec).into());
        }
        self.follow_ranges(&copy.spec).await?;
        // A tenant's webhook may fail the trial, and the Service that needs repair may be that
        // webhook's own.
        if ranges::is_out_of_range(&self.originals, "default", &wanted[ServiceSpec::clusterIP])
            .await
            .unwrap_or(false)
        {
            return Err(self.note_range_mismatch(copy));
        }
        Ok(())
    }

    fn note_range_mismatch(&self, copy: &Object) -> Error {
        if !self.ranges_differ.swap(true, Ordering::Relaxed) {
            error!(
                allocated = addresses::held(&copy.spec).join(","),
                "the host's service range is not the virtual cluster's; give both the same --service-cluster-ip-range and \
                 --service-node-port-range, then restart"
            );
        }
        addresses::range_mismatch(&copy.spec).into()
    }

    /// The virtual Services, other than `key`, that hold an address or node port of this spec.
    pub(super) fn other_holders(&self, key: &Key, spec: &Value) -> Vec<Key> {
        let asked = addresses::held(spec);
        let holders = self
            .originals
            .select(|other, record| other != key && holds_any(record, &asked));
        holders.into_iter().map(|(key, _)| key).collect()
    }
}

/// Whether a Service has one of these addresses and node ports.
pub(super) fn holds_any(service: &Record, asked: &[String]) -> bool {
    service.mentions_any(asked.iter().map(String::as_str))
        && addresses::held(&service.spec_as())
            .iter()
            .any(|one| asked.contains(one))
}

/// "Taken" and "out of range" have the same field and reason, so only the words tell them apart.
fn is_out_of_range(error: &cluster::Error) -> bool {
    addresses::is_out_of_range(error.message())
}

fn stuck(copy: &Object, cause: &str) -> Error {
    let held = addresses::held(&copy.spec).join(", ");
    Error::blocked(
        Refusal::UNSUPPORTED,
        format!("this Service is reachable at {held}, but can't show that yet: {cause}"),
    )
}

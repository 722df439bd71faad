//! Whether traffic from outside can reach the tenant, which holds off automatic sleep.

use std::sync::Arc;

use engine::cache::{Cache, State, Watch};
use engine::{Builder, Host, Virtual};
use translate::sleep::{ENTRANCES, Hold};
use translate::{Config, Tenancy, kinds};

/// The originals and the copies of each synced kind that can lead traffic in. Their controllers
/// watch them already.
pub struct Traffic {
    tenancy: Tenancy,
    kinds: Vec<Kind>,
}

struct Kind {
    originals: Arc<Cache<Virtual>>,
    copies: Arc<Cache<Host>>,
}

impl Traffic {
    pub fn new(builder: &mut Builder, config: &Config) -> Self {
        let synced = kinds::enabled(config).map(|kind| kind.descriptor.resource);
        let kinds = synced
            .filter(|resource| ENTRANCES.contains(resource))
            .map(|it| Kind {
                originals: builder.watch(Watch::all(it)),
                copies: builder.watch(Watch::ours(it)),
            })
            .collect();
        Self {
            tenancy: config.tenancy.clone(),
            kinds,
        }
    }

    /// None until that is known. An object without a copy, such as an Ingress of another class,
    /// gets no traffic.
    pub fn holds_off_sleep(&self) -> Option<bool> {
        let mut is_held = false;
        for Kind { originals, copies } in &self.kinds {
            if [originals.state(), copies.state()].contains(&State::Loading) {
                return None;
            }
            let resource = originals.resource;
            is_held |= originals.select(|_, _| true).iter().any(|(key, original)| {
                copies
                    .record(&self.tenancy.host_name(resource, key))
                    .is_some()
                    && Hold::of_entrance(resource, &original.open()).is_some()
            });
        }
        Some(is_held)
    }
}

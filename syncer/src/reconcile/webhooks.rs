//! Registers the two admission webhooks in the virtual cluster.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;
use sha2::{Digest, Sha256};
use translate::pairing::HostRecord;
use translate::{HostName, Kind, admission, marks, service};

use super::{Error, Pass};
use crate::cluster::Write;
use crate::context::Context;

/// One of the two.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Webhook {
    /// The mutating one, which gives a new Service the host's address.
    Addresses,
    /// The validating one, which refuses and warns.
    Policy,
}

impl Webhook {
    /// Its secret path. No tenant pod can learn the UID of the host's record, and every replica can.
    pub fn path(self, cx: &Context) -> Option<String> {
        let record = cx.host.config_maps.record(&HostRecord::name(&cx.settings))?;
        let root = if self == Self::Addresses { "services" } else { "policy" };
        Some(format!("/{root}/{:x}", Sha256::digest(record.uid())))
    }
}

pub async fn register(pass: &Pass<'_>) -> Result<(), Error> {
    let (key, endpoint) = (&pass.job.key, &pass.options.endpoint);
    let (webhook, configurations, webhooks): (_, _, fn(&str, &str) -> _) = match pass.job.kind {
        Kind::MutatingWebhookConfiguration => {
            (Webhook::Addresses, &pass.tenant.mutating_webhooks, service::webhook::webhooks)
        }
        _ => (Webhook::Policy, &pass.tenant.validating_webhooks, admission::webhooks),
    };
    // The tenant can put our label on a configuration of its own.
    if key.name() != service::webhook::NAME {
        return Ok(());
    }
    if !configurations.is_readable() {
        // The ClusterRole is an older release's, which `doctor` reports.
        pass.again_in(std::time::Duration::from_secs(15));
        return Ok(());
    }
    let host =
        if endpoint.address.contains(':') { format!("[{}]", endpoint.address) } else { endpoint.address.clone() };
    let path = webhook.path(pass).ok_or(Error::Waiting("the host's record of the pairing is being made again"))?;
    let webhooks =
        webhooks(&format!("https://{host}:{}{path}", endpoint.port), &STANDARD.encode(pass.certificate.authority()));
    let found = match configurations.get(key) {
        None => configurations.fetch(key).await?,
        cached => cached,
    };
    let wanted = json!({"metadata": marks::own(&pass.settings, &HostName::reported(key.name())), "webhooks": webhooks});
    match found {
        None => configurations.create(key, &wanted).await?,
        Some(found)
            if *found.field("webhooks") == webhooks && marks::is_ours(&pass.settings, &found.metadata, None) =>
        {
            found
        }
        Some(_) => configurations.write(key, "", Write::merge_patch(&wanted)).await?,
    };
    Ok(())
}

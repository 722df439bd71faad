//! The work of the chart's hook: it checks the namespace, and creates the keys or has them follow
//! new values.

use jiff::Timestamp;
use keys::{Change, Spec, Store};
use serde_json::Value;
use translate::json::Json;

use super::admit;
use crate::error::{During, Result};
use crate::host::Place;

/// `spec` is the chart's JSON. Returns when the certificates expire.
pub async fn configure_keys(place: &Place, prefix: &str, spec: &str) -> Result<Timestamp> {
    let spec = read(spec)?;
    admit(place, &spec.cluster).await?;
    configure(place, prefix, &spec).await
}

/// Makes the keys that this Job would. The caller has checked the namespace.
pub(super) async fn make_keys(place: &Place, job: &Value) -> Result<()> {
    let arguments = job["spec"]["template"]["spec"]["containers"][0]["args"].items();
    // With other arguments, it is for an existing cluster, which has its own keys.
    if let [_command, _release, _namespace, prefix, spec] = arguments {
        configure(place, prefix.text(), &read(spec.text())?).await?;
    }
    Ok(())
}

fn read(spec: &str) -> Result<Spec> {
    serde_json::from_str(spec).during("read the chart's values")
}

async fn configure(place: &Place, prefix: &str, spec: &Spec) -> Result<Timestamp> {
    let store = Store::new(place.host.client.clone(), &place.namespace, prefix);
    let renewal = store.renew(Change::Configure(spec), Timestamp::now());
    Ok(renewal.await?.expires)
}

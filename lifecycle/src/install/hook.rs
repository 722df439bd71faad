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
    let spec: Spec = serde_json::from_str(spec).during("read the chart's values")?;
    admit(place, &spec.cluster).await?;
    let store = Store::new(place.host.client.clone(), &place.namespace, prefix);
    let renewal = store.renew(Change::Configure(&spec), Timestamp::now());
    Ok(renewal.await?.expires)
}

/// Does what this Job would do, which saves a new tenant the seconds that a pod takes to start and
/// end. The caller has checked the namespace.
pub(super) async fn run_here(place: &Place, job: &Value) -> Result<()> {
    let arguments = job["spec"]["template"]["spec"]["containers"][0]["args"].items();
    match arguments {
        [_command, _release, _namespace, prefix, spec] => {
            configure_keys(place, prefix.text(), spec.text()).await?;
            Ok(())
        }
        // An existing cluster has its own keys.
        _ => Ok(()),
    }
}

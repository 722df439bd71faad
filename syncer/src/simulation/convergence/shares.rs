//! The tenant is shown what the host shares, unless it has an object of its own by that name.

use serde_json::{Value, json};

use crate::simulation::host;
use crate::simulation::json::is_foreign;
use crate::simulation::world::{Clusters, SHARED};

pub(super) fn check(clusters: &Clusters) -> Result<(), String> {
    let content = |object: &Value| json!([object["data"], object["spec"]["ports"][0]["port"]]);
    for plural in ["secrets", "configmaps", "services"] {
        let source = host::shares(clusters, plural).get(SHARED);
        let shown = clusters.in_virtual(plural).get(SHARED);
        if !shown.as_deref().is_some_and(is_foreign)
            && shown.as_deref().map(content) != source.as_deref().map(content)
        {
            return Err(format!(
                "the tenant is shown {} for {}",
                json!(shown),
                json!(source)
            ));
        }
    }
    Ok(())
}

//! Helm's record of a release: one Secret for each revision. It is read without Helm, which the
//! image does not hold.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::read::GzDecoder;
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;
use translate::json::Json;

use crate::error::{During, Result, require};
use crate::host::Place;
use crate::objects::Metadata;

/// One revision.
pub struct Record {
    secret: Value,
    release: Value,
}

impl Record {
    /// Every revision, the oldest first. It fails if the release is of another chart.
    pub async fn all(place: &Place) -> Result<Vec<Self>> {
        let secrets = place
            .objects::<Secret>()
            .list(&format!("owner=helm,name={}", place.name))
            .await?;
        let mut records = secrets
            .into_iter()
            .map(Self::read)
            .collect::<Result<Vec<_>>>()?;
        records.sort_by_key(Self::revision);
        if let Some(chart) = records
            .last()
            .map(|latest| latest.release["chart"]["metadata"].name())
        {
            require!(
                chart == "podsyncer",
                "the Helm release {} in the namespace {} is of the chart {chart}, and not podsyncer's",
                place.name,
                place.namespace
            );
        }
        Ok(records)
    }

    fn read(secret: Value) -> Result<Self> {
        let step = format!("read Helm's Secret {}", secret.object_name());
        let packed = STANDARD
            .decode(secret["data"]["release"].text())
            .and_then(|it| STANDARD.decode(it))
            .during(&step)?;
        Ok(Self {
            release: serde_json::from_reader(std::io::BufReader::new(GzDecoder::new(&packed[..])))
                .during(&step)?,
            secret,
        })
    }

    pub fn revision(&self) -> u64 {
        self.release["version"].as_u64().unwrap_or(0)
    }

    /// Such as `deployed`, `failed` or `pending-install`.
    pub fn status(&self) -> &str {
        self.release["info"]["status"].text()
    }

    /// Whether it is an upgrade or a rollback that has not ended.
    pub fn is_upgrading(&self) -> bool {
        matches!(self.status(), "pending-upgrade" | "pending-rollback")
    }

    /// Whether it is an upgrade that ended before Helm changed an object, as when the host refuses
    /// the hook's Job. <https://github.com/helm/helm/blob/v4.2.0/pkg/action/upgrade.go>
    pub fn failed_in_hook(&self) -> bool {
        self.description().contains("pre-upgrade hooks failed")
    }

    /// The revision that it goes back to, if it is a rollback.
    pub fn rolls_back_to(&self) -> Option<u64> {
        self.description()
            .strip_prefix("Rollback to ")?
            .parse()
            .ok()
    }

    fn description(&self) -> &str {
        self.release["info"]["description"].text()
    }

    /// Whether Helm applied it on the server, as Helm 4 then does with the next one too.
    pub fn is_server_side(&self) -> bool {
        self.release["apply_method"] == "ssa"
    }

    /// The values that the operator gave.
    pub fn values(&self) -> &Value {
        &self.release["config"]
    }

    /// Its objects, without the hooks.
    pub fn objects(&self) -> Result<Vec<Value>> {
        super::objects(self.release["manifest"].text())
    }

    /// Whether it is a revision of the first chart, which rendered the keys.
    pub fn holds_keys(&self) -> bool {
        self.release["manifest"].text().contains("\n  ca.key: ")
    }

    /// Whether it has an object of this kind.
    pub fn has(&self, kind: &str) -> bool {
        self.release["manifest"]
            .text()
            .contains(&format!("\nkind: {kind}\n"))
    }

    pub async fn delete(&self, place: &Place) -> Result<()> {
        place.objects::<Secret>().delete(&self.secret, None).await
    }
}

#[test]
fn description_tells_a_failed_hook_and_a_rollbacks_target() {
    let record = |description: &str| Record {
        secret: Value::Null,
        release: serde_json::json!({"info": {"description": description}}),
    };
    let refused =
        record(r#"Upgrade "a" failed: pre-upgrade hooks failed: jobs.batch is forbidden"#);
    assert!(refused.failed_in_hook());
    assert!(!record(r#"Upgrade "a" failed: cannot patch"#).failed_in_hook());
    assert_eq!(refused.rolls_back_to(), None);
    assert_eq!(record("Rollback to 12").rolls_back_to(), Some(12));
}

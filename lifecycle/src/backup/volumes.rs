//! Adds the data of each of a tenant's claims to a backup.

use std::io::Write;
use std::time::Duration;

use indicatif::HumanBytes;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use translate::json::Json;
use translate::{Object, claim, marks, resources};

use crate::archive::VolumeWriter;
use crate::error::{Result, unmet};
use crate::interrupt::interruptible;
use crate::objects::parsed;
use crate::tenant::Tenant;
use crate::volume::mount::Mounter;
use crate::volume::{Volume, copies, shown_name};

/// Returns the size of each volume.
pub async fn save(
    tenant: &Tenant,
    writer: &mut VolumeWriter<impl Write>,
    limit: Duration,
) -> Result<Vec<u64>> {
    let mounter = Mounter::new(tenant, limit);
    let mut sizes = Vec::new();
    for claim in with_data(tenant).await? {
        let saved = interruptible(save_one(tenant, &mounter, &claim, writer)).await;
        let unmounted = interruptible(mounter.unmount()).await;
        let name = shown_name(&claim);
        sizes.extend(saved.map_err(|error| unmet!("back up the claim {name}: {error}"))?);
        unmounted?;
    }
    Ok(sizes)
}

/// The tenant's host claims that have a volume, kept ones included.
async fn with_data(tenant: &Tenant) -> Result<Vec<Object>> {
    let config = tenant.config()?;
    let mut claims = Vec::new();
    for host in copies::<PersistentVolumeClaim>(tenant)
        .await?
        .iter()
        .map(parsed)
    {
        let is_a_copy = marks::original_key(&config, resources::CLAIM, &host.metadata).is_some();
        if !is_a_copy || host.status["phase"] == "Pending" {
            continue;
        }
        if !claim::is_bound(&host) {
            tenant.place.say(format!(
                "Leaving out the claim {}, which has lost its volume",
                shown_name(&host)
            ));
            continue;
        }
        let spec = host
            .spec
            .pick(&["accessModes", "resources", "storageClassName", "volumeMode"]);
        claims.push(Object::new(host.metadata, spec));
    }
    Ok(claims)
}

async fn save_one(
    tenant: &Tenant,
    mounter: &Mounter<'_>,
    claim: &Object,
    writer: &mut VolumeWriter<impl Write>,
) -> Result<Option<u64>> {
    let name = shown_name(claim);
    let Some((mount, survey)) = mounter.to_read(claim).await? else {
        tenant.place.say(format!(
            "Leaving out the claim {name}, which has been deleted"
        ));
        return Ok(None);
    };
    tenant.place.say(format!(
        "Saving the claim {name} ({})",
        HumanBytes(survey.bytes)
    ));
    let volume = Volume {
        claim: claim.clone(),
        survey,
    };
    writer.begin(&volume)?;
    mount
        .pack(&volume.survey, |frame| writer.frame(frame))
        .await?;
    writer.end().map(|()| Some(volume.survey.bytes))
}

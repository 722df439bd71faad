//! Disruption budgets, where the operator has switched them on.

use translate::budget;

use super::mirror::Mirror;
use super::{Error, Pass};

pub async fn reconcile(pass: &Pass<'_>) -> Result<(), Error> {
    if let (Some(originals), Some(copies)) = (&pass.tenant.budgets, &pass.host.budgets) {
        let mirror = Mirror::new(pass, copies, &budget::RULES);
        mirror
            .follow_aloud(originals, |original, _| Ok(original.map(|it| budget::host_budget(&pass.settings, it))))
            .await?;
    }
    Ok(())
}

//! Three tenants from one values file, as the operator of many teams runs them.

mod contexts;
mod converge;
mod expiry;
mod health;
mod manifests;
mod oidc;
mod people;
mod scraping;

use anyhow::Result;
use podsyncer_lab::objects::Fields;
use podsyncer_lab::stage::{Stage, both};
use podsyncer_lab::{Case, Setup};
use serde_json::json;

use super::operator::Operator;

tests! {
    Setup::NODE.synced() => [three_tenants_follow_one_file],
}

const NAMES: [&str; 3] = ["fleet-a", "fleet-b", "fleet-c"];

fn three_tenants_follow_one_file(case: &Case) -> Result<()> {
    Stage::play(case, "fleet", NAMES.len(), |stage| {
        let [first, second, third] = NAMES.map(|name| Operator::new(stage, name, name));
        let tenants = [first?, second?, third?];
        let issuer = oidc::Issuer::start(case)?;
        let values = stage
            .values()
            .with(json!({"manifests": manifests::objects(), "oidc": issuer.values()}));
        let first_file = values.clone().with(converge::first_values());
        let create = |operator: &Operator, flags: &[&str]| {
            operator.run(&[&["create", &operator.values(&first_file)?], flags].concat())?;
            manifests::are_there(operator)
        };
        let [first, second, third] = &tenants;
        both(
            || create(first, &[]),
            || both(|| create(second, &[]), || create(third, &["--ttl=8h"])),
        )?;

        health::faults_show_and_pass(first)?;
        both(
            || contexts::survive_a_move_and_a_rename(second),
            || scraping::manuals_jobs_find_every_part(third),
        )?;
        converge::changed_file_reaches_all(&tenants, &values)?;
        converge::upgrade_that_cannot_work_changes_nothing(&tenants)?;
        both(
            || converge::loser_of_two_upgrades_is_told(second),
            || manifests::bad_one_fails_the_upgrade_and_the_rest_return(third),
        )?;
        expiry::tenant_sleeps_at_its_time_and_is_deleted(third, first)?;
        both(
            || people::one_is_revoked_and_the_others_keep_their_roles(first),
            || oidc::groups_have_their_roles_until_dropped(second, &issuer),
        )
    })
}

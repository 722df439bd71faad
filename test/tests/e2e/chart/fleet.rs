//! Three tenants from one values file, as the operator of many teams runs them.

mod contexts;
mod manifests;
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
        let values = stage
            .values()
            .with(json!({"manifests": manifests::objects()}));
        let create = |operator: &Operator| {
            operator.run(&["create", &operator.values(&values)?])?;
            manifests::are_there(operator)
        };
        let [first, second, third] = &tenants;
        both(
            || create(first),
            || both(|| create(second), || create(third)),
        )?;

        both(
            || contexts::survive_a_move_and_a_rename(second),
            || scraping::manuals_jobs_find_every_part(third),
        )?;
        manifests::bad_one_fails_the_upgrade_and_the_rest_return(first)
    })
}

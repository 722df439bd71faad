//! The variables that tell a container about Services.

use anyhow::Result;
use podsyncer_lab::objects::{Fields, app, named, pod, service};
use podsyncer_lab::{Case, Setup};
use serde_json::json;

use crate::services::until_agreed;

tests! {
    Setup::NODE => [links_yield_to_env_from_and_that_to_env, links_can_be_disabled_but_for_the_api_server],
}

/// Creates the Service `cache`, and returns its address.
fn cache(case: &Case) -> Result<String> {
    case.create("services", &service("cache", json!({})))?;
    Ok(until_agreed(case, "cache")?["spec"]["clusterIP"]
        .text()
        .into())
}

fn links_yield_to_env_from_and_that_to_env(case: &Case) -> Result<()> {
    let other = case.neighbour(&format!("{}-other", case.namespace))?;
    other.create("services", &service("foreign", json!({})))?;
    case.create(
        "services",
        &service("headless", json!({"clusterIP": "None"})),
    )?;
    let address = cache(case)?;
    let data = json!({"CACHE_PORT": "from-map", "CACHE_SERVICE_PORT": "from-map"});
    case.create("configmaps", &named("settings", json!({"data": data})))?;
    let variables = json!({
        "envFrom": [{"configMapRef": {"name": "settings"}}],
        "env": [{"name": "CACHE_PORT", "value": "from-env"}, {"name": "URL", "value": "http://$(CACHE_SERVICE_HOST)"}],
    });
    case.run(&pod("web", app().with(variables)))?;

    for (variable, wanted) in [
        ("CACHE_PORT", "from-env"),
        ("CACHE_SERVICE_PORT", "from-map"),
        ("CACHE_SERVICE_PORT_HTTP", "80"),
        ("CACHE_PORT_80_TCP", &format!("tcp://{address}:80")),
        ("URL", &format!("http://{address}")),
    ] {
        assert_eq!(
            case.shell("web", &format!("echo ${variable}"))?,
            wanted,
            "{variable}"
        );
    }
    assert_eq!(linked(case)?, ["CACHE", "KUBERNETES"]);
    other.clear()
}

fn links_can_be_disabled_but_for_the_api_server(case: &Case) -> Result<()> {
    cache(case)?;
    case.run(&pod("web", app()).with_spec(json!({"enableServiceLinks": false})))?;
    assert_eq!(linked(case)?, ["KUBERNETES"]);
    Ok(())
}

/// The Services that the pod `web` has variables for.
fn linked(case: &Case) -> Result<Vec<String>> {
    let variables = case.shell("web", "env | sort")?;
    Ok(variables
        .lines()
        .filter_map(|line| Some(line.split_once("_SERVICE_HOST=")?.0.into()))
        .collect())
}

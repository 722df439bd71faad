//! The main job, in whichever address families `LAB_NETWORK` gives the lab.

use anyhow::Result;
use podsyncer_lab::command::Run;
use podsyncer_lab::image::IMAGE;
use podsyncer_lab::network::in_url;
use podsyncer_lab::objects::{Fields, server, service};
use podsyncer_lab::{Case, Setup, wait};
use serde_json::json;

use crate::chart::CALL_API;

tests! {
    Setup::NODE => [pod_is_reached_and_debugged_in_every_family],
}

fn pod_is_reached_and_debugged_in_every_family(case: &Case) -> Result<()> {
    let both = json!({"selector": {"app": "web"}, "ipFamilyPolicy": "PreferDualStack"});
    let front = case.create("services", &service("front", both))?;
    let web = case.run(&server("web").with_spec(json!({"subdomain": "peers"})))?;
    let of_pod = web["status"]["podIPs"].items();
    let of_service = front["spec"]["clusterIPs"].items();
    assert_eq!(
        [of_pod.len(), of_service.len()],
        [case.sandbox.families.len(); 2]
    );
    for (pod, service) in of_pod.iter().zip(of_service) {
        case.until_answer("web", &format!("{}:8080", in_url(pod["ip"].text())), "web")?;
        case.until_answer("web", &in_url(service.text()), "web")?;
    }
    wait::until_contains("APIVersions", || case.shell("web", CALL_API))?;

    let flags = ["--image", IMAGE, "--container=shell", "--profile=general"];
    case.kubectl(&["debug", "web"])
        .args(flags)
        .args(["--", "curl", "-sS", "localhost:8080"])
        .read()?;
    wait::until_eq("the debug container's log", &"web\n", || {
        case.logs("web", "shell")
    })
}

//! What releases after the lab's have by default, and the lab's has behind a feature gate.

use anyhow::Result;
use podsyncer_lab::node::NODE_NAME;
use podsyncer_lab::objects::{Fields, app, field_variable, named, pod};
use podsyncer_lab::pki::Authority;
use podsyncer_lab::plane::CURRENT;
use podsyncer_lab::{Case, Flavor, Setup, wait};
use serde_json::json;

use crate::config::mounting;
use crate::tokens::token_secret_path;

const TRUST_BUNDLES: Flavor = Flavor::new(
    CURRENT,
    &[
        "--feature-gates=ClusterTrustBundle=true,ClusterTrustBundleProjection=true",
        "--runtime-config=certificates.k8s.io/v1beta1=true",
    ],
);
const TOPOLOGY_LABELS: Flavor = Flavor::new(
    CURRENT,
    &["--feature-gates=PodTopologyLabelsAdmission=true"],
);

tests! {
    Setup::NODE.tenant(TRUST_BUNDLES) => [trust_bundle_is_the_virtual_clusters_and_is_waited_for],
    Setup::private_host(TOPOLOGY_LABELS) => [zone_that_is_set_at_binding_reaches_the_downward_api],
}

fn trust_bundle_is_the_virtual_clusters_and_is_waited_for(case: &Case) -> Result<()> {
    let source = json!({"clusterTrustBundle": {"name": "roots", "path": "ca.pem"}});
    case.create(
        "pods",
        &mounting(
            "web",
            app(),
            &json!([{"name": "trust", "projected": {"sources": [source]}}]),
        ),
    )?;
    wait::until_contains(r#"no ClusterTrustBundle is named "roots""#, || {
        case.events("web")
    })?;

    let roots = Authority::new("roots")?.certificate();
    let bundle = named("roots", json!({"spec": {"trustBundle": roots}}));
    let bundles = "/apis/certificates.k8s.io/v1beta1/clustertrustbundles";
    case.api.post(bundles, &bundle)?;
    let secret = token_secret_path(case, &case.until_ready("web")?)?;
    assert_eq!(case.shell("web", "cat /trust/ca.pem")?, roots.trim());

    // A running pod keeps a bundle that is deleted, and its tokens are still renewed.
    let token = || {
        case.shell(
            "web",
            "cat /var/run/secrets/kubernetes.io/serviceaccount/token",
        )
    };
    let first = token()?;
    case.api.delete(&format!("{bundles}/roots"))?;
    case.host.patch(
        &secret,
        &json!({"metadata": {"annotations": {"podsyncer.dev/renew-at": "1970-01-01T00:00:00Z"}}}),
    )?;
    wait::until("a new token in the pod", || Ok(token()? != first))?;
    assert_eq!(case.shell("web", "cat /trust/ca.pem")?, roots.trim());
    Ok(())
}

fn zone_that_is_set_at_binding_reaches_the_downward_api(case: &Case) -> Result<()> {
    let zone = "topology.kubernetes.io/zone";
    case.host.patch(
        &format!("/api/v1/nodes/{NODE_NAME}"),
        &json!({}).labelled(json!({zone: "north"})),
    )?;
    let variable = field_variable("ZONE", &format!("metadata.labels['{zone}']"));
    case.run(&pod("web", app().with(json!({"env": [variable]}))))?;

    case.patch("pods/web", &json!({}).labelled(json!({"seen": "yes"})))?;
    let copy = case.until_on_host("pods/web", |it| it["metadata"]["labels"]["seen"] == "yes")?;
    assert_eq!(copy["metadata"]["labels"][zone], "north");
    let sent = &copy["spec"]["containers"][0]["env"].item("name", "ZONE")["valueFrom"]["fieldRef"];
    assert_eq!(
        sent["fieldPath"],
        variable["valueFrom"]["fieldRef"]["fieldPath"]
    );
    Ok(())
}

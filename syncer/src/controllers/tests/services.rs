//! The controller of Services settles clashing addresses, and never at the cost of a load balancer.

use std::sync::Once;

use engine::Handle;
use fake_api::{Faults, Verb};
use serde_json::{Value, json};

use super::{SYNCER, clusters, copy, run, wait};
use crate::controllers::slices::Slices;
use crate::controllers::{Services, reserve};
use crate::simulation::world::Clusters;

const ADDRESS: &str = "10.96.0.7";

async fn start(clusters: &Clusters) -> Handle<Services> {
    run(clusters, |builder, config| {
        let referrers = crate::controllers::referrers::Referrers::share(builder, config);
        let slices = Slices::add(builder, config, &referrers);
        Services::add(builder, config, &slices, &referrers)
    })
    .await
}

fn load_balancer(address: Option<&str>) -> Value {
    json!({"metadata": {"name": "web"}, "spec": {"type": "LoadBalancer", "clusterIP": address, "ports": [{"port": 80}]}})
}

#[tokio::test(start_paused = true)]
async fn service_whose_address_is_taken_on_the_host_gets_the_hosts_and_stays_the_same_object() {
    let clusters = clusters();
    clusters
        .host
        .api("services", "default")
        .create(load_balancer(Some(ADDRESS)))
        .unwrap();
    let created = clusters
        .in_virtual("services")
        .create(load_balancer(Some(ADDRESS)))
        .unwrap();
    start(&clusters).await;
    wait(30).await;

    let shown = clusters.in_virtual("services").get("web").unwrap();
    let host = copy(&clusters, "services", "web").unwrap();
    assert_ne!(host["spec"]["clusterIP"], ADDRESS);
    for field in ["type", "clusterIP", "ports"] {
        assert_eq!(shown["spec"][field], host["spec"][field]);
    }
    assert_eq!(shown["metadata"]["uid"], created["metadata"]["uid"]);
    assert!(
        !clusters
            .host
            .writes()
            .iter()
            .any(|write| &*write.user == SYNCER && write.verb == Verb::Delete)
    );
}

#[tokio::test(start_paused = true)]
async fn load_balancer_outlives_a_repair_whose_reply_is_lost() {
    let clusters = clusters();
    clusters
        .host
        .api("services", "default")
        .create(load_balancer(Some(ADDRESS)))
        .unwrap();
    clusters
        .in_virtual("services")
        .create(load_balancer(Some(ADDRESS)))
        .unwrap();
    // The record on the host comes just before the write that parks the Service, of which the
    // syncer then hears nothing.
    let server = clusters.virtual_cluster.clone();
    let first = Once::new();
    clusters.host.observe(move |write| {
        if write.name == "web-x-shop-x-demo"
            && write.body.to_string().contains("podsyncer.dev/parked")
        {
            first.call_once(|| {
                server.silence_watches("services");
                server.set_faults(Faults {
                    lost_replies: 1.0,
                    ..Faults::default()
                });
            });
        }
    });
    let server = clusters.virtual_cluster.clone();
    clusters.virtual_cluster.observe(move |write| {
        if write.resource == "services" {
            server.set_faults(Faults::default());
        }
    });
    start(&clusters).await;
    wait(90).await;

    let shown = clusters.in_virtual("services").get("web").unwrap();
    let host = copy(&clusters, "services", "web").unwrap();
    assert_eq!(shown["spec"]["type"], "LoadBalancer");
    assert_eq!(shown["spec"]["clusterIP"], host["spec"]["clusterIP"]);
    let writes = clusters.host.writes();
    assert!(!writes.iter().any(|write| write.verb == Verb::Delete));

    let mut has_record: Vec<_> = writes
        .iter()
        .filter(|write| write.name == "web-x-shop-x-demo")
        .filter_map(|write| write.after.as_ref())
        .map(|copy| copy["metadata"]["annotations"]["podsyncer.dev/parked"].is_string())
        .collect();
    has_record.dedup();
    assert_eq!(
        has_record,
        [false, true, false],
        "the record must last for the whole repair"
    );
}

#[tokio::test(start_paused = true)]
async fn reservation_that_no_service_adopts_is_removed() {
    let clusters = clusters();
    let request =
        json!({"operation": "CREATE", "namespace": "shop", "object": load_balancer(None)});
    let patch = reserve(&start(&clusters).await, &request)
        .await
        .unwrap()
        .unwrap();
    wait(1).await;
    let reserved = copy(&clusters, "services", "web").unwrap();
    assert!(
        patch
            .to_string()
            .contains(&reserved["spec"]["clusterIP"].to_string()),
        "{patch}"
    );
    assert_eq!(
        reserved["spec"]["type"], "NodePort",
        "a reservation must not cost a load balancer"
    );

    wait(15).await;
    assert_eq!(copy(&clusters, "services", "web"), None);
}

#[tokio::test(start_paused = true)]
async fn external_name_becomes_a_node_port_although_the_host_has_given_its_port_away() {
    let clusters = clusters();
    let service = |spec: Value| json!({"metadata": {"name": "web"}, "spec": spec});
    let ports = json!([{"port": 80, "nodePort": 30001}]);
    clusters
        .host
        .api("services", "default")
        .create(service(json!({"type": "NodePort", "ports": ports})))
        .unwrap();
    let services = clusters.in_virtual("services");
    services
        .create(service(
            json!({"type": "ExternalName", "externalName": "example.com", "ports": ports}),
        ))
        .unwrap();
    start(&clusters).await;

    services
        .patch(
            "web",
            json!({"spec": {"type": "NodePort", "externalName": null}}),
        )
        .unwrap();
    wait(30).await;
    assert_eq!(
        copy(&clusters, "services", "web").unwrap()["spec"]["type"],
        "NodePort"
    );
}

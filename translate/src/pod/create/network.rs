//! A pod's own name, and how it finds Services and the API server of the virtual cluster.

use serde_json::{Value, json};

use crate::fields::{Container, DnsConfig, Field, Json, PodSpec};
use crate::pod::facts::each_container;
use crate::pod::feature::Inputs;
use crate::pod::helper;
use crate::service::links;
use crate::{Config, Object, Refusal};

/// The most that a resolver uses, and that the host accepts.
const MAX_NAMESERVERS: usize = 3;

pub fn translate(
    config: &Config,
    inputs: &Inputs,
    pod: &Object,
    spec: &mut Value,
) -> Result<(), Refusal> {
    spec[PodSpec::hostname] = hostname(pod).into();
    // The host would complete the name with its own namespace.
    spec.remove(PodSpec::subdomain);
    spec.remove(PodSpec::setHostnameAsFQDN);

    spec[PodSpec::enableServiceLinks] = false.into();
    each_container(spec, |container| add_links(config, pod, container));
    // By name, because the virtual API server's certificate has the usual names but not our
    // address.
    let names = [
        links::API_HOST.to_owned(),
        format!("{}.{}", links::API_HOST, config.cluster_domain),
    ];
    spec[PodSpec::hostAliases]
        .list()
        .push(json!({"ip": inputs.api_address, "hostnames": names}));
    dns(config, inputs, pod, spec);

    if let Some((full, image)) = full_name(config, pod).zip(config.helper_image.as_deref()) {
        let arguments = [
            "hosts",
            &hostname(pod),
            &full,
            "/etc/hosts",
            &format!("{}/hosts", helper::DIRECTORY),
        ];
        each_container(spec, |container| {
            helper::mount_file(container, "hosts", "/etc/hosts");
        });
        let writer = helper::container(spec, image, "hosts", &arguments);
        helper::insert(spec, 0, writer)?;
    }
    Ok(())
}

/// Service links come first among a container's `envFrom`, which gives them the kubelet's own
/// precedence.
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/kubelet_pods.go>
pub(crate) fn add_links(config: &Config, pod: &Object, container: &mut Value) {
    let name = links::name(
        config,
        links::namespace_of(&pod.metadata.namespace, &pod.spec),
    );
    container[Container::envFrom]
        .list()
        .insert(0, json!({"configMapRef": {"name": name.as_str()}}));
}

/// Where the pod's name will differ from a plain cluster's.
pub(crate) fn warning(config: &Config, pod: &Object) -> Option<Refusal> {
    const SHORT: &str = "setHostnameAsFQDN has no effect: the hostname stays short";
    let full = full_name(config, pod)?;
    let message = match (
        &config.helper_image,
        pod.spec[PodSpec::setHostnameAsFQDN] == true,
    ) {
        (None, true) => {
            format!("{SHORT}, and with no --helper-image so does hostname -f, instead of {full}")
        }
        (None, false) => {
            format!(
                "hostname -f gives the short name and not {full}, because the operator has set no --helper-image"
            )
        }
        (Some(_), true) => format!("{SHORT}, and hostname -f gives {full}"),
        (Some(_), false) => return None,
    };
    Some(Refusal::new(Refusal::UNSUPPORTED, message))
}

/// What a kubelet would call the pod, except that the field takes no dots.
fn hostname(pod: &Object) -> String {
    let name = pod.spec[PodSpec::hostname]
        .as_str()
        .filter(|name| !name.is_empty())
        .unwrap_or(&pod.metadata.name);
    let label: String = name
        .chars()
        .take(63)
        .map(|c| if c == '.' { '-' } else { c })
        .collect();
    label.trim_end_matches('-').to_owned()
}

fn full_name(config: &Config, pod: &Object) -> Option<String> {
    let subdomain = pod.spec[PodSpec::subdomain]
        .as_str()
        .filter(|name| !name.is_empty())?;
    (pod.spec[PodSpec::hostNetwork] != true && pod.spec[PodSpec::hostnameOverride].is_blank())
        .then_some(())?;
    Some(format!(
        "{}.{subdomain}.{}.svc.{}",
        hostname(pod),
        pod.metadata.namespace,
        config.cluster_domain
    ))
}

/// Spells out what a kubelet would derive from the DNS policy, for the virtual cluster's DNS.
fn dns(config: &Config, inputs: &Inputs, pod: &Object, spec: &mut Value) {
    match spec[PodSpec::dnsPolicy].text() {
        "Default" | "None" => return,
        "" | "ClusterFirst" if spec[PodSpec::hostNetwork] == true => {
            return spec.set(PodSpec::dnsPolicy, "Default");
        }
        _ => {}
    }
    let own = spec.remove(PodSpec::dnsConfig);
    let domain = &config.cluster_domain;
    let then_own = |first: Vec<Value>, field: Field| {
        let more: Vec<Value> = own[field]
            .elements()
            .filter(|item| !first.contains(item))
            .cloned()
            .collect();
        [first, more].concat()
    };
    let mut nameservers = then_own(vec![inputs.dns_address.into()], DnsConfig::nameservers);
    nameservers.truncate(MAX_NAMESERVERS);
    let searches = [
        format!("{}.svc.{domain}", pod.metadata.namespace),
        format!("svc.{domain}"),
        domain.clone(),
    ];
    let ndots = own[DnsConfig::options]
        .named("ndots")
        .is_none()
        .then(|| json!({"name": "ndots", "value": "5"}));
    spec[PodSpec::dnsPolicy] = "None".into();
    spec[PodSpec::dnsConfig] = json!({
        "nameservers": nameservers,
        "searches": then_own(searches.map(Value::from).into(), DnsConfig::searches),
        "options": then_own(ndots.into_iter().collect(), DnsConfig::options),
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{config, host_pod, pod, surroundings};

    #[test]
    fn hostname_is_the_virtual_one() {
        let long = format!("{}-b", "a".repeat(62));
        for (patch, wanted) in [
            (json!({}), "web"),
            (json!({"spec": {"hostname": "db-0"}}), "db-0"),
            (json!({"metadata": {"name": "web.v1"}}), "web-v1"),
            (json!({"metadata": {"name": long}}), &long[..62]),
        ] {
            assert_eq!(hostname(&pod(&patch)), wanted);
        }
    }

    #[test]
    fn dns_policy_leads_to_the_virtual_clusters_server_or_stays_as_it_is() {
        let policy = |spec: Value| {
            host_pod(&pod(&json!({"spec": spec})), &json!({}))
                .spec
                .pick(&["dnsPolicy", "dnsConfig"])
        };
        assert_eq!(
            policy(json!({"dnsPolicy": "Default"})),
            json!({"dnsPolicy": "Default"})
        );
        assert_eq!(
            policy(json!({"dnsPolicy": "ClusterFirst", "hostNetwork": true})),
            json!({"dnsPolicy": "Default"})
        );

        let ndots = json!({"name": "ndots", "value": "1"});
        let own = json!({"nameservers": ["1.0.0.1", "1.0.0.2", "1.0.0.3"], "searches": ["cluster.local", "corp"], "options": [ndots]});
        assert_eq!(
            policy(
                json!({"dnsPolicy": "ClusterFirstWithHostNet", "hostNetwork": true, "dnsConfig": own})
            )["dnsConfig"],
            json!({
                "nameservers": ["10.96.0.53", "1.0.0.1", "1.0.0.2"],
                "searches": ["shop.svc.cluster.local", "svc.cluster.local", "cluster.local", "corp"],
                "options": [ndots],
            })
        );
    }

    #[test]
    fn subdomain_brings_in_the_helper_or_a_warning() {
        let original = pod(&json!({"spec": {"subdomain": "peers"}}));
        let mut config = config();
        assert!(
            warning(&config, &original)
                .unwrap()
                .message
                .contains("--helper-image")
        );
        assert!(host_pod(&original, &json!({})).spec["initContainers"].is_null());

        config.helper_image = Some("helper:1".into());
        let host = crate::pod::host_pod(&config, &surroundings(), &original).unwrap();
        assert_eq!(
            host.spec["initContainers"][0]["command"][3],
            "web.peers.shop.svc.cluster.local"
        );
        assert_eq!(
            host.spec["containers"][0]["volumeMounts"][0]["mountPath"],
            "/etc/hosts"
        );
        assert_eq!(warning(&config, &original), None);
    }
}

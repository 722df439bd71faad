//! Service-link variables, kept in one host ConfigMap for each namespace that has pods.
//!
//! As on a plain cluster, a container reads them when it starts. A pod that switches links off uses
//! a ConfigMap of no namespace, which has only the API server's.

use serde_json::{Map, Value};

use super::has_address;
use crate::fields::{Json, PodSpec, Port, ServiceSpec};
use crate::{Config, HostName, Object, marks};

/// What pods get as `KUBERNETES_SERVICE_HOST`.
pub(crate) const API_HOST: &str = "kubernetes.default.svc";

/// The namespace whose links a pod gets; empty for none.
pub fn namespace_of<'a>(namespace: &'a str, spec: &Value) -> &'a str {
    if spec[PodSpec::enableServiceLinks] == false {
        ""
    } else {
        namespace
    }
}

/// The name of a namespace's ConfigMap.
pub fn name(config: &Config, namespace: &str) -> HostName {
    HostName::own(
        &config.cluster,
        format!("{namespace}.links").trim_start_matches('.'),
    )
}

/// The namespace whose links a host ConfigMap holds, if it is one of these.
pub fn namespace_in<'a>(config: &Config, host_name: &'a str) -> Option<&'a str> {
    let role = host_name.strip_prefix(HostName::own(&config.cluster, "").as_str())?;
    if role == "links" {
        Some("")
    } else {
        role.strip_suffix(".links")
    }
}

/// The ConfigMap for a namespace with these Services.
pub fn config_map(
    config: &Config,
    namespace: &str,
    api_address: &str,
    services: impl Iterator<Item = Object>,
) -> Object {
    let mut data = Map::new();
    for Object { metadata, spec, .. } in services {
        if has_address(&spec) && !spec[ServiceSpec::clusterIP].is_blank() {
            add(
                &mut data,
                &metadata.name,
                spec[ServiceSpec::clusterIP].text(),
                spec[ServiceSpec::ports].items(),
            );
        }
    }
    add(
        &mut data,
        "kubernetes",
        api_address,
        &[serde_json::json!({"name": "https", "port": 443})],
    );
    data.insert("KUBERNETES_SERVICE_HOST".into(), API_HOST.into());
    let metadata = marks::own(config, &name(config, namespace));
    Object {
        metadata,
        rest: Map::from_iter([("data".into(), data.into())]),
        ..Object::default()
    }
}

/// The variables that a kubelet makes for one Service.
fn add(data: &mut Map<String, Value>, service: &str, address: &str, ports: &[Value]) {
    let upper = |name: &str| name.to_uppercase().replace('-', "_");
    let mut set = |suffix: &str, value: &str| {
        data.insert(format!("{}_{suffix}", upper(service)), value.into())
    };
    set("SERVICE_HOST", address);
    for (at, port) in ports.iter().enumerate() {
        let number = port[Port::port].to_string();
        let protocol = port[Port::protocol].as_str().unwrap_or("TCP");
        let host = if address.contains(':') {
            format!("[{address}]")
        } else {
            address.to_owned()
        };
        let url = format!("{}://{host}:{number}", protocol.to_lowercase());
        if at == 0 {
            set("SERVICE_PORT", &number);
            set("PORT", &url);
        }
        if !port[Port::name].is_blank() {
            set(&format!("SERVICE_PORT_{}", upper(port.name())), &number);
        }
        let fields = [
            ("", url.as_str()),
            ("_PROTO", &protocol.to_lowercase()),
            ("_PORT", &number),
            ("_ADDR", address),
        ];
        for (suffix, value) in fields {
            set(&format!("PORT_{number}_{protocol}{suffix}"), value);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{config, service};

    #[test]
    fn variables_are_the_kubelets() {
        let services = [
            service(
                json!({"clusterIP": "fd00::7", "ports": [{"name": "my-dns", "port": 53, "protocol": "UDP"}]}),
            ),
            service(json!({"clusterIP": "None", "ports": [{"port": 80}]})),
        ];
        let map = config_map(&config(), "shop", "10.96.0.9", services.into_iter());
        let own: Value = map
            .field("data")
            .entries()
            .filter(|(k, _)| k.starts_with("WEB"))
            .map(|(k, v)| (k, v.clone()))
            .collect();
        assert_eq!(
            own,
            json!({
                "WEB_SERVICE_HOST": "fd00::7", "WEB_SERVICE_PORT": "53", "WEB_SERVICE_PORT_MY_DNS": "53",
                "WEB_PORT": "udp://[fd00::7]:53", "WEB_PORT_53_UDP": "udp://[fd00::7]:53",
                "WEB_PORT_53_UDP_PROTO": "udp", "WEB_PORT_53_UDP_PORT": "53", "WEB_PORT_53_UDP_ADDR": "fd00::7",
            })
        );
        assert_eq!(map.field("data")["KUBERNETES_PORT"], "tcp://10.96.0.9:443");
    }

    #[test]
    fn name_leads_back_to_its_namespace() {
        for namespace in ["", "shop", "links", "a-x-b-x-demo"] {
            assert_eq!(
                namespace_in(&config(), name(&config(), namespace).as_str()),
                Some(namespace)
            );
        }
        assert_eq!(namespace_in(&config(), "podsyncer-demo.identity"), None);
    }
}

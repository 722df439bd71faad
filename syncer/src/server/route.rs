//! The kubelet's four paths for streams, and the pod subresource that each becomes on the host.

use http::{Method, StatusCode, Uri};
use translate::Key;
use translate::node::probe;

use super::Denial;

#[derive(Debug, PartialEq)]
pub struct Route {
    /// The pod subresource.
    pub subresource: &'static str,
    pub pod: Key,
    pub container: Option<String>,
    /// The query for the host's API server.
    pub query: String,
}

impl Route {
    pub fn parse(method: &Method, uri: &Uri) -> Result<Self, Denial> {
        let segments: Vec<&str> = uri.path().split('/').skip(1).collect();
        let (subresource, namespace, pod, container) = match segments[..] {
            ["containerLogs", namespace, pod, container] => {
                ("log", namespace, pod, Some(container))
            }
            ["exec", namespace, pod, container] => ("exec", namespace, pod, Some(container)),
            ["attach", namespace, pod, container] => ("attach", namespace, pod, Some(container)),
            ["portForward", namespace, pod] => ("portforward", namespace, pod, None),
            _ => {
                let served = "logs, exec, attach, port-forward, /healthz, /pods, /metrics/cadvisor, /metrics/resource and /stats/summary";
                return Err(Denial::new(
                    StatusCode::NOT_FOUND,
                    format!("{} {served}", probe::ANSWER),
                ));
            }
        };
        // The names go into URLs.
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '.')
        };
        if ![namespace, pod].into_iter().chain(container).all(is_name) {
            return Err(Denial::new(
                StatusCode::NOT_FOUND,
                "the path does not name a pod",
            ));
        }
        if method != Method::GET && (method != Method::POST || subresource == "log") {
            return Err(Denial::new(
                StatusCode::METHOD_NOT_ALLOWED,
                format!("{method} is not allowed here"),
            ));
        }

        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(container.map(|container| ("container", container)));
        for (name, value) in form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
            let name = match (subresource, name.as_ref()) {
                // Every option, known or not, but none that picks another container or weakens the
                // host's TLS.
                ("log", "container" | "insecureSkipTLSVerifyBackend") => continue,
                ("log", option)
                | ("exec", option @ "command")
                | ("exec" | "attach", option @ "tty") => option,
                ("exec" | "attach", "input") => "stdin",
                ("exec" | "attach", "output") => "stdout",
                ("exec" | "attach", "error") => "stderr",
                ("portforward", "port") => "ports",
                _ => continue,
            };
            query.append_pair(name, &value);
        }
        let pod = Key::new(namespace, pod);
        let container = container.map(str::to_owned);
        Ok(Self {
            subresource,
            pod,
            container,
            query: query.finish(),
        })
    }

    /// The words of an exec's command.
    pub fn command(&self) -> Vec<String> {
        let pairs = form_urlencoded::parse(self.query.as_bytes());
        let words = pairs.filter(|(name, _)| name == "command");
        words.map(|(_, word)| word.into_owned()).collect()
    }

    pub fn is_log(&self) -> bool {
        self.subresource == "log"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(uri: &str) -> Result<String, u16> {
        let route = Route::parse(&Method::GET, &uri.parse().unwrap())
            .map_err(|denial| denial.0.as_u16())?;
        Ok(format!(
            "{} {}?{}",
            route.pod, route.subresource, route.query
        ))
    }

    #[test]
    fn kubelet_query_becomes_the_api_servers() {
        for (uri, wanted) in [
            (
                "/containerLogs/a/b/c?follow=true&container=proxy&novel=1",
                "a/b log?container=c&follow=true&novel=1",
            ),
            (
                "/exec/a/b/c?command=sh&command=a+b%26c&input=1&output=1&error=1&tty=1&container=proxy",
                "a/b exec?container=c&command=sh&command=a+b%26c&stdin=1&stdout=1&stderr=1&tty=1",
            ),
            (
                "/attach/a/b/c?output=1&command=sh",
                "a/b attach?container=c&stdout=1",
            ),
            ("/portForward/a/b?port=80", "a/b portforward?ports=80"),
        ] {
            assert_eq!(parse(uri).as_deref(), Ok(wanted));
        }
    }

    #[test]
    fn any_other_path_is_refused() {
        for uri in [
            "/pods",
            "/logs/syslog",
            "/run/a/b/c",
            "/exec/a/../c",
            "/exec/a/b%2Fx/c",
            "/exec/a//c",
            "/exec/a/b/c/d",
        ] {
            assert_eq!(parse(uri), Err(404), "{uri}");
        }
    }
}

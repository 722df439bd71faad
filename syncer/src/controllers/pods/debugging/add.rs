//! Adds an ephemeral container to the host pod, through whichever API the host has.

use engine::cluster::{self, Write};
use engine::{Error, Server};
use serde_json::Value;
use tracing::info;
use translate::debug::ephemeral::{self, Api};
use translate::descriptor::Rule;
use translate::fields::{Container, Json};
use translate::pod::{has_debug_container, references};
use translate::{HostName, Object, Refusal, resources};

use super::Debugging;
use crate::controllers::pods::copies::PodCopies;

/// The API by which a server takes ephemeral containers.
pub fn api_of(server: &Server) -> Api {
    Api::of_kind(server.kind_of("pods/ephemeralcontainers"))
}

/// A read that fails, even with a 403 from a server that is starting, says nothing of the
/// container.
fn unsure(error: cluster::Error) -> Error {
    if error.is_rejection() {
        Error::blocked(
            Refusal::UNAVAILABLE,
            "the host cluster can't be read; retrying",
        )
    } else {
        error.into()
    }
}

impl Debugging {
    pub async fn add(&self, pod: &Object, host: &Object, container: &Value) -> Result<(), Error> {
        let name = container.name();
        let translated = ephemeral::host_container(&self.config, pod, host, container)?;
        self.requirements
            .require(
                pod,
                references::in_container(container).into_iter().collect(),
            )
            .await?;

        let believed = api_of(&*self.copies.discovery.known().await?);
        let mut result = self.try_add(believed, host, &translated).await;
        if result
            .as_ref()
            .is_err_and(|error| error.is_final() || matches!(error, Error::Waiting(_)))
        {
            // A refusal can't be taken back, so rule out a changed API.
            let actual = api_of(&*self.copies.discovery.refresh().await.map_err(unsure)?);
            let is_forbidden =
                matches!(&result, Err(Error::Api(error)) if error.code() == Some(403));
            if is_forbidden {
                self.check_role().await?;
                // The Role may have been mended since, so only the next refusal counts. A repeated
                // write is held back.
                tokio::time::sleep(
                    result
                        .as_ref()
                        .err()
                        .and_then(Error::retry_in)
                        .unwrap_or_default(),
                )
                .await;
            }
            if actual != believed || is_forbidden {
                result = self.try_add(actual, host, &translated).await;
            }
        }
        // The host may have added it and the reply been lost.
        let is_in_doubt = |error: &Error| {
            error
                .api()
                .is_none_or(|it| it.may_have_applied() || it.is_rejection())
        };
        if result.as_ref().is_err_and(is_in_doubt) && self.has_arrived(host, name).await? {
            result = Ok(());
        }
        result?;
        self.count("added");
        info!(pod = %pod.metadata.key(), container = name, "added ephemeral container");
        self.trails.added(pod, host, name);
        Ok(())
    }

    /// Authorization and admission both say 403, but a Role is something that the operator will
    /// mend.
    async fn check_role(&self) -> Result<(), Error> {
        let rule = Rule::on_host(resources::POD, "ephemeralcontainers", "patch");
        if self
            .copies
            .cache
            .cluster
            .allows(&self.config.host_namespace, &rule, rule.verbs)
            .await
            .map_err(unsure)?
        {
            return Ok(());
        }
        let message = "podsyncer's Role on the host lacks patch on pods/ephemeralcontainers; the container starts once the operator adds it";
        Err(Error::blocked(Refusal::HOST, message))
    }

    async fn try_add(&self, api: Api, host: &Object, container: &Value) -> Result<(), Error> {
        let reply = self.copies.append(api, host, container).await?;
        let name = container.name();
        // The legacy API answers with a kind of its own, and with 200 even to a patch that it
        // ignored.
        if has_debug_container(&reply, name) || self.has_arrived(host, name).await? {
            Ok(())
        } else {
            Err(Error::Waiting(
                "the host accepted the ephemeral container but did not add it",
            ))
        }
    }

    async fn has_arrived(&self, host: &Object, name: &str) -> Result<bool, Error> {
        match self
            .copies
            .cache
            .fetch(&HostName::reported(&host.metadata.name))
            .await
            .map_err(unsure)?
        {
            Some(now) if now.metadata.uid == host.metadata.uid => {
                Ok(has_debug_container(&now, name))
            }
            _ => Err(Error::Waiting("the host pod is gone")),
        }
    }
}

impl PodCopies {
    /// Sends the patch that appends a container, and returns the reply.
    async fn append(&self, api: Api, host: &Object, container: &Value) -> Result<Object, Error> {
        let write = match api {
            Api::Pod => Write::strategic_patch(&ephemeral::patch(host, container)),
            Api::Legacy => Write::json_patch(&ephemeral::legacy_patch(host, container)),
            Api::Disabled => return Err(ephemeral::disabled().into()),
        };
        let name = HostName::reported(&host.metadata.name);
        Ok(self
            .cache
            .write(&name, "ephemeralcontainers", write)
            .await?)
    }

    /// Appends a container of podsyncer's own.
    pub(super) async fn add_helper(&self, host: &Object, mut helper: Value) -> Result<(), Error> {
        let api = api_of(&*self.discovery.known().await?);
        if api == Api::Legacy {
            helper.remove(Container::securityContext);
        }
        self.append(api, host, &helper).await.map(drop)
    }
}

//! Carries out [`translate::mirror`]'s decisions: the one loop that every kind but Pod shares.

use tracing::{debug, info};
use translate::diff::Diff;
use translate::mirror::{Rules, Step};
use translate::{HostName, Object, Refusal};

use super::{Direction, Error, Pass};
use crate::cache::{Cache, Host};
use crate::cluster::Write;

/// Enough to learn that the name is taken, delete, and create.
const ROUNDS: usize = 4;

/// One name on the host.
pub struct Mirror<'a> {
    pub pass: &'a Pass<'a>,
    pub cache: &'a Cache<Host>,
    pub rules: &'a Rules,
    pub name: HostName,
}

impl Mirror<'_> {
    /// Makes the host object `wanted`, given that it is `found`, and returns it. If that may take a delete,
    /// `wanted` must come from a live read.
    pub async fn converge(&self, wanted: Option<&Object>, mut found: Option<Object>) -> Result<Option<Object>, Error> {
        let Self { pass, cache, rules, name } = self;
        for _ in 0..ROUNDS {
            let written = match (rules.plan(&pass.settings, wanted, found.as_ref()), wanted, &found) {
                (Step::Create, Some(wanted), _) => cache.create(name, wanted).await.map(|reply| (wanted, None, reply)),
                (Step::Patch(diff), Some(wanted), Some(found)) => {
                    let reply = cache.write(name, "", Write::diff(&diff, &found.metadata)).await;
                    reply.map(|reply| (wanted, Some(diff), reply))
                }
                (Step::Delete, _, Some(doomed)) => {
                    pass.identity.confirm(pass).await?;
                    cache.delete(name, &doomed.metadata.uid, None).await?;
                    pass.wrote(Direction::Down);
                    info!(kind = rules.kind.plural(), host_name = %name, "deleted host object");
                    found = if wanted.is_some() { cache.fetch(name).await? } else { None };
                    continue;
                }
                (Step::Foreign, ..) => return Err(Error::Blocked(self.taken())),
                (Step::Wait, ..) => return Err(Error::Waiting("its predecessor on the host is still being deleted")),
                _ => return Ok(found.filter(|_| wanted.is_some())),
            };
            match written {
                Ok((wanted, sent, reply)) => {
                    pass.wrote(Direction::Down);
                    debug!(kind = rules.kind.plural(), host_name = %name, "wrote host object");
                    return self.concede(wanted, sent.as_ref(), reply).await.map(Some);
                }
                Err(error) if error.is_stale() => found = cache.fetch(name).await?,
                Err(error) => return Err(error.into()),
            }
        }
        Err(Error::Waiting("the host object keeps changing"))
    }

    /// Fails if something that is not ours has the name: a pod that refers to it would mount it.
    pub fn check_vacant(&self, found: Option<&Object>) -> Result<(), Error> {
        match found {
            Some(found) if !translate::marks::is_ours(&self.pass.settings, &found.metadata, None) => {
                Err(Error::Blocked(self.taken()))
            }
            _ => Ok(()),
        }
    }

    fn taken(&self) -> Refusal {
        let (kind, name) = (self.rules.kind, self.pass.job.key.name());
        Refusal::new(
            Refusal::NAME_TAKEN,
            format!("{kind} {name:?} can't be used: another object has its name on the host"),
        )
    }

    async fn concede(&self, wanted: &Object, sent: Option<&Diff>, reply: Object) -> Result<Object, Error> {
        match self.rules.concession(wanted, sent, &reply) {
            Some(record) => Ok(self.cache.write(&self.name, "", Write::merge_patch(&record)).await?),
            None => Ok(reply),
        }
    }
}

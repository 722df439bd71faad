//! The serving certificate of a syncer that the chart did not install. It has a CA of its own,
//! which outlives it so that those who trust the syncer go on doing so.

use jiff::{SignedDuration, Timestamp};

use crate::certificate::{KeyPair, Subject, covers, expiry};
use crate::error::Error;

const DAY: SignedDuration = SignedDuration::from_hours(24);
const LIFE_DAYS: i32 = 365;
const RENEW_DAYS_AHEAD: i32 = 120;

/// A certificate and its CA. Either may be empty or damaged.
#[derive(Default)]
pub struct Bundle {
    /// What the syncer serves.
    pub leaf: KeyPair,
    /// What signed it.
    pub authority: KeyPair,
}

impl Bundle {
    /// Whether the certificate is for this address and not yet due for renewal.
    pub fn serves(&self, address: &str, now: Timestamp) -> bool {
        let has_name = covers(&self.leaf.certificate, &[address.to_owned()]).unwrap_or(false);
        has_name && lasts_until(&self.leaf, now + DAY * RENEW_DAYS_AHEAD)
    }

    /// A new certificate for `address`, from the same CA if that will outlast it.
    pub fn renew(&self, address: &str, now: Timestamp) -> Result<Self, Error> {
        // For an API server whose clock is behind ours.
        let yesterday = now - DAY;
        let authority = if self.authority.check_key().is_ok()
            && lasts_until(&self.authority, now + DAY * LIFE_DAYS)
        {
            self.authority.clone()
        } else {
            KeyPair::authority("podsyncer CA", yesterday)?
        };
        let subject = Subject {
            hosts: vec![address.to_owned()],
            ..Subject::named("podsyncer")
        };
        Ok(Self {
            leaf: authority.issue(&subject, yesterday, DAY * (LIFE_DAYS + 1))?,
            authority,
        })
    }
}

fn lasts_until(pair: &KeyPair, time: Timestamp) -> bool {
    expiry(&pair.certificate).is_ok_and(|expiry| expiry > time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn certificate_is_renewed_before_it_expires_and_when_the_address_changes() {
        let now: Timestamp = "2030-01-01T00:00:00Z".parse().unwrap();
        assert!(!Bundle::default().serves("10.0.0.1", now));
        let first = Bundle::default().renew("10.0.0.1", now).unwrap();
        assert!(first.serves("10.0.0.1", now + DAY * 240));
        assert!(!first.serves("10.0.0.1", now + DAY * 250));
        assert!(!first.serves("syncer.example", now));

        let second = first.renew("syncer.example", now + DAY * 250).unwrap();
        assert!(second.serves("syncer.example", now + DAY * 250));
        assert_eq!(second.authority.certificate, first.authority.certificate);
        assert_ne!(
            first
                .renew("10.0.0.1", now + DAY * 3400)
                .unwrap()
                .authority
                .certificate,
            first.authority.certificate
        );
    }
}

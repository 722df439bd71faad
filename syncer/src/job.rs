//! A unit of work: one virtual object, or one thing that the syncer derives.

use translate::{Key, Kind};

use crate::queue::Item;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Job {
    pub kind: Kind,
    pub key: Key,
}

impl Job {
    pub fn new(kind: Kind, key: Key) -> Self {
        Self { kind, key }
    }

    pub fn node(name: &str) -> Self {
        Self::new(Kind::Node, Key::new("", name))
    }
}

impl Item for Job {
    fn namespace(&self) -> &str {
        self.key.namespace()
    }
}

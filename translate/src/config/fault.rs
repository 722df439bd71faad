//! Finds a value of the configuration file that parses, but could never take effect.

use super::{Config, Selector, Toleration};
use crate::{name, quantity};

fn is_label_value(text: &str) -> bool {
    let is_inner = |c: char| "-_.".contains(c);
    text.len() <= 63
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || is_inner(c))
        && text.trim_matches(is_inner) == text
}

impl Config {
    /// The first key with a value that the host would refuse or that could match nothing, and what is wrong with it.
    pub fn fault(&self) -> Option<(&'static str, String)> {
        if let Some(cause) = self.debug.fault() {
            return Some(("debug", cause));
        }
        if let Some(cause) = self.sync.fault() {
            return Some(("sync", cause));
        }
        let is_key = |key: &str| {
            key.split('/').count() <= 2
                && key
                    .rsplit('/')
                    .next()
                    .is_some_and(|name| !name.is_empty() && is_label_value(name))
        };
        for (name, labels) in [
            ("nodeSelector", &self.node_selector),
            ("assumedNodes", &self.assumed_nodes.labels),
        ] {
            if let Some((key, value)) = labels
                .iter()
                .find(|(key, value)| !is_key(key) || !is_label_value(value))
            {
                return Some((name, format!("{key:?}: {value:?} is not a valid label")));
            }
        }
        let mut capacity = self.assumed_nodes.capacity.iter();
        if let Some((key, value)) =
            capacity.find(|(key, value)| !is_key(key) || !quantity::is_positive(value))
        {
            return Some((
                "assumedNodes",
                format!("{key:?}: {value:?} is not an amount of a resource, such as 8 or 32Gi"),
            ));
        }
        for (key, map) in [
            ("priorityClassMap", &self.priority_class_map),
            ("storageClassMap", &self.storage_class_map),
        ] {
            if let Some(class) = map
                .values()
                .find(|class| class.split('.').any(|part| name::label(part).is_err()))
            {
                return Some((key, format!("{class:?} is not a valid name of a class")));
            }
        }
        if !self.tolerations.iter().all(Toleration::is_sound) {
            let cause = "one with the operator Exists takes no value, and any other needs a key";
            return Some(("tolerations", cause.into()));
        }
        if !self
            .patches
            .iter()
            .map(|patch| &patch.selector)
            .all(Selector::is_sound)
        {
            return Some((
                "patches",
                "In and NotIn need values, and the other operators take none".into(),
            ));
        }
        None
    }
}

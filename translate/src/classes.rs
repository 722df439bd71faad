//! The host's StorageClasses, IngressClasses, RuntimeClasses and PriorityClasses that the tenant
//! may use.
//!
//! They come from the host where podsyncer may read it, and otherwise from the operator's settings.
//! Only what a user needs in order to choose is shown: no parameters, labels or annotations.

use serde_json::{Map, Value, json};

use crate::claim::volume::DRIVER;
use crate::descriptor::{Descriptor, Direction};
use crate::fields::{IngressClassSpec, Json, PriorityClass, RuntimeClass, StorageClass};
use crate::{Config, HostName, Object, Strings, marks, resources};

const WHEN: &str = "If the tenant may use it";
/// Anything higher is reserved for Kubernetes' own classes.
const HIGHEST_PRIORITY: i64 = 1_000_000_000;

/// One of the four kinds.
pub struct ClassKind {
    /// What it is.
    pub descriptor: Descriptor,
    /// The annotation that marks the default. A PriorityClass has a field instead.
    default_mark: &'static str,
    /// The top-level fields to show, given the host's class or a blank one of that name.
    fields: fn(host: &Object) -> Value,
}

/// Storage classes. One is never replaced, since the tenant may have given it the reclaim policy
/// `Retain`.
pub const STORAGE: ClassKind = ClassKind {
    descriptor: Descriptor {
        fields: &["allowVolumeExpansion"],
        ..Descriptor::new::<Object>(resources::STORAGE_CLASS, Direction::Up, WHEN)
    },
    default_mark: "storageclass.kubernetes.io/is-default-class",
    fields: |host| {
        let mode = host.field(StorageClass::volumeBindingMode).as_str();
        let may_expand = mode.is_none() || host.field(StorageClass::allowVolumeExpansion) == true;
        json!({"provisioner": DRIVER, "allowVolumeExpansion": may_expand, "volumeBindingMode": mode.unwrap_or("WaitForFirstConsumer")})
    },
};

/// Ingress classes.
pub const INGRESS: ClassKind = ClassKind {
    descriptor: Descriptor {
        fields: &["spec/controller"],
        needs_replacing: |update| update.changes("/spec/controller"),
        ..Descriptor::new::<Object>(resources::INGRESS_CLASS, Direction::Up, WHEN)
    },
    default_mark: "ingressclass.kubernetes.io/is-default-class",
    fields: |host| json!({"spec": {"controller": host.spec[IngressClassSpec::controller].as_str().unwrap_or("podsyncer.dev/host")}}),
};

/// Runtime classes. The host adds their placement itself, and the overhead to its own pod.
pub const RUNTIME: ClassKind = ClassKind {
    descriptor: Descriptor {
        fields: &["handler", "overhead"],
        needs_replacing: |update| update.changes("/handler"),
        ..Descriptor::new::<Object>(resources::RUNTIME_CLASS, Direction::Up, WHEN)
    },
    default_mark: marks::IS_DEFAULT_CLASS,
    fields: |host| {
        let mut fields = json!({"handler": handler(host)});
        fields.set(
            RuntimeClass::overhead,
            host.field(RuntimeClass::overhead).clone(),
        );
        fields
    },
};

/// Priority classes.
pub const PRIORITY: ClassKind = ClassKind {
    descriptor: Descriptor {
        fields: &["value", "globalDefault", "preemptionPolicy"],
        needs_replacing: |update| update.changes("/value") || update.changes("/preemptionPolicy"),
        ..Descriptor::new::<Object>(resources::PRIORITY_CLASS, Direction::Up, WHEN)
    },
    default_mark: "",
    fields: |host| {
        let policy = host
            .field(PriorityClass::preemptionPolicy)
            .as_str()
            .unwrap_or("PreemptLowerPriority");
        json!({"value": host.field(PriorityClass::value).as_i64().unwrap_or(0).min(HIGHEST_PRIORITY), "preemptionPolicy": policy})
    },
};

/// A class that can't be read is assumed to be named after its handler.
fn handler(host: &Object) -> String {
    host.field(RuntimeClass::handler)
        .as_str()
        .map_or_else(|| host.metadata.name.replace('.', "-"), str::to_owned)
}

/// The host's class of this name. `host` is all of them, if they can be read.
fn find(host: Option<&[Object]>, name: &str) -> Option<Object> {
    let Some(host) = host else {
        return Some(Object::new(
            crate::Meta {
                name: name.into(),
                ..crate::Meta::default()
            },
            Value::Null,
        ));
    };
    host.iter()
        .find(|class| class.metadata.name == name)
        .cloned()
}

impl ClassKind {
    /// For each name that the tenant may use, the host's; and the name that applies when the tenant
    /// gives none.
    fn allowed<'a>(&self, config: &'a Config, host: &'a [Object]) -> (Strings, Option<&'a String>) {
        let none = Strings::new();
        let (listed, default, mapped): (&[String], _, _) = match self.descriptor.resource {
            resources::STORAGE_CLASS => (
                &config.allow_storage_classes,
                config.allow_storage_classes.first(),
                &config.storage_class_map,
            ),
            resources::PRIORITY_CLASS => (
                &config.allow_priority_classes,
                config.priority_class.as_ref(),
                &config.priority_class_map,
            ),
            resources::RUNTIME_CLASS => (
                &config.allow_runtime_classes,
                config.runtime_class.as_ref(),
                &none,
            ),
            _ => {
                let synced = &config.sync.ingresses;
                (
                    &config.allow_ingress_classes,
                    synced.classes.first().filter(|_| synced.enabled),
                    &none,
                )
            }
        };
        let is_open = self.descriptor.resource == resources::STORAGE_CLASS && listed.is_empty();
        let all = host
            .iter()
            .filter(|_| is_open)
            .map(|class| &class.metadata.name);
        let mut names: Strings = listed
            .iter()
            .chain(default)
            .chain(all)
            .map(|name| (name.clone(), name.clone()))
            .collect();
        names.extend(mapped.clone());
        let hosts_default = host
            .iter()
            .find(|class| self.is_default(class))
            .map(|class| &class.metadata.name);
        // A default whose name is mapped would lead a pod or claim to another class than it gets
        // without one.
        (
            names,
            default
                .or(hosts_default)
                .filter(|name| !mapped.contains_key(*name)),
        )
    }

    /// Whether the host's classes can make a difference.
    pub fn needs_host(&self, config: &Config) -> bool {
        self.descriptor.resource == resources::STORAGE_CLASS
            || !self.allowed(config, &[]).0.is_empty()
    }

    fn is_default(&self, class: &Object) -> bool {
        class.metadata.annotation(self.default_mark) == Some("true")
            || class.field(PriorityClass::globalDefault) == true
    }

    /// The classes to show, given the host's if they can be read, and all those of the virtual
    /// cluster. The tenant's own classes keep their names, and their default stays the only one.
    pub fn wanted(
        &self,
        config: &Config,
        host: Option<&[Object]>,
        shown: &[Object],
    ) -> Vec<Object> {
        let own = || shown.iter().filter(|class| !is_ours(config, class));
        let (names, default) = self.allowed(config, host.unwrap_or_default());
        let is_tenants_default = |class: &Object| {
            let has_our_mark = self.default_mark.is_empty()
                || marks::is_reserved(self.default_mark)
                || marks::listed(&class.metadata, marks::SENT_ANNOTATIONS)
                    .any(|key| key == self.default_mark);
            self.is_default(class) && !(is_ours(config, class) && has_our_mark)
        };
        let default = default.filter(|_| !shown.iter().any(is_tenants_default));
        let show = |(name, on_host): (&String, &String)| {
            let mut rest: Map<String, Value> =
                serde_json::from_value((self.fields)(&find(host, on_host)?)).ok()?;
            let mut metadata = marks::own(config, &HostName::reported(name));
            match self.default_mark {
                _ if default != Some(name) => {}
                "" => drop(rest.insert(PriorityClass::globalDefault.0.into(), true.into())),
                mark => metadata.annotate(mark, "true"),
            }
            marks::record_keys(&mut metadata);
            Some(Object {
                metadata,
                spec: rest.remove("spec").unwrap_or_default(),
                rest,
                status: Value::Null,
            })
        };
        names
            .iter()
            .filter(|(name, _)| !own().any(|class| class.metadata.name == **name))
            .filter_map(show)
            .collect()
    }
}

/// Whether podsyncer keeps a virtual class. A StorageClass that retains is the tenant's, whatever
/// it was copied from.
pub fn is_ours(config: &Config, class: &Object) -> bool {
    let was_made_for_a_claim = class.field(StorageClass::provisioner) == DRIVER;
    (was_made_for_a_claim || marks::is_ours(config, &class.metadata))
        && class.field(StorageClass::reclaimPolicy) != "Retain"
}

/// The host's runtime class for one of the tenant's own: the first that is allowed and has the same
/// handler.
pub fn runtime_class_for(config: &Config, own: &Object, host: Option<&[Object]>) -> Option<String> {
    let (allowed, _) = RUNTIME.allowed(config, &[]);
    allowed.into_values().find(|name| {
        find(host, name)
            .is_some_and(|class| handler(&class) == own.field(RuntimeClass::handler).text())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::config;

    #[test]
    fn default_that_is_shown_stays_the_default() {
        let mut config = config();
        config.allow_storage_classes = vec!["usual".into()];
        config.runtime_class = Some("usual".into());
        config.priority_class = Some("usual".into());
        config.sync.ingresses.enabled = true;
        config.sync.ingresses.classes = vec!["usual".into()];
        for kind in [STORAGE, INGRESS, RUNTIME, PRIORITY] {
            let shown = kind.wanted(&config, None, &[]);
            assert!(kind.is_default(&shown[0]), "{shown:?}");
            assert_eq!(kind.wanted(&config, None, &shown), shown);
        }
    }
}

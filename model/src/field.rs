//! Declared fields. Indexing JSON by one reads null where it is absent, and writes whatever shape
//! is in the way.

use std::ops::{Index, IndexMut};

use serde_json::Value;

use crate::json::Json;

/// One field of a JSON object.
#[derive(Clone, Copy)]
pub struct Field(pub &'static str);

/// A field several steps down. A step `*`, for each element of an array, works only in
/// [`crate::json::each`].
#[derive(Clone, Copy)]
pub struct Path(pub &'static [&'static str]);

impl AsRef<str> for Field {
    fn as_ref(&self) -> &str {
        self.0
    }
}

macro_rules! index_by {
    ($($key:ty: $steps:expr),*) => {$(
        impl Index<$key> for Value {
            type Output = Value;

            fn index(&self, key: $key) -> &Value {
                $steps(key).into_iter().fold(self, |value, step| &value[step])
            }
        }

        impl IndexMut<$key> for Value {
            fn index_mut(&mut self, key: $key) -> &mut Value {
                $steps(key).into_iter().fold(self, Json::entry)
            }
        }
    )*};
}

index_by!(Field: |Field(name)| [name], Path: |Path(steps)| steps);

/// Declares the fields at each place in a schema:
/// `Port in Kind.spec.ports.* { name, city = address.city }` gives the [`Field`] `Port::name` and
/// the [`Path`] `Port::city`. Tests get them all in `DECLARED`, to check against the schema.
#[macro_export]
macro_rules! fields {
    ($($owner:ident in $($place:tt).+ { $($name:ident $(= $($step:tt).+)?),* $(,)? })*) => {
        $(
            #[doc = concat!("The fields of `", stringify!($($place).+), "`.")]
            pub struct $owner;
            #[allow(missing_docs, non_upper_case_globals, reason = "the names are Kubernetes' own")]
            impl $owner { $($crate::fields!(@const $name $($($step)+)?);)* }
        )*
        #[cfg(test)]
        pub(crate) const DECLARED: &[(&str, &str, &[&str])] =
            &[$((stringify!($owner), stringify!($($place).+), &[$(stringify!($name $(= $($step).+)?)),*])),*];
    };
    (@const $name:ident) => { $crate::fields!(@const $name $name); };
    (@const $name:ident $step:tt) => { pub const $name: $crate::Field = $crate::Field(stringify!($step)); };
    (@const $name:ident $($step:tt)+) => { pub const $name: $crate::Path = $crate::Path(&[$(stringify!($step)),+]); };
}

/// The names of several declared fields, as an array of strings: `names!(Port: name, protocol)`.
#[macro_export]
macro_rules! names {
    ($owner:ident: $($name:ident),+ $(,)?) => { [$($owner::$name.0),+] };
}

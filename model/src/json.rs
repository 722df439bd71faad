//! Reading and editing JSON the way Kubernetes means it: absent, null and empty are alike. Nothing
//! here can panic.

use std::borrow::BorrowMut;

use serde_json::{Map, Value};

/// Accessors that treat a missing value as an empty one. A `field` is a [`crate::Field`], or a key
/// of a map.
pub trait Json: BorrowMut<Value> {
    /// The string, or `""`.
    fn text(&self) -> &str {
        self.borrow().as_str().unwrap_or_default()
    }

    /// The array's elements, or none.
    fn items(&self) -> &[Value] {
        self.borrow().as_array().map_or(&[], Vec::as_slice)
    }

    /// An iterator over [`Json::items`].
    fn elements(&self) -> std::slice::Iter<'_, Value> {
        self.items().iter()
    }

    /// The elements of the array in `field`, or none. Unlike indexing, this never inserts the
    /// field.
    fn items_mut(&mut self, field: impl AsRef<str>) -> &mut [Value] {
        self.lookup_mut(field)
            .and_then(Value::as_array_mut)
            .map_or(&mut [], Vec::as_mut_slice)
    }

    /// The object's entries, or none.
    fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.borrow().as_object().into_iter().flatten()
    }

    /// A field, if it is present.
    fn lookup(&self, field: impl AsRef<str>) -> Option<&Value> {
        self.borrow().get(field.as_ref())
    }

    /// A field for editing, if it is present.
    fn lookup_mut(&mut self, field: impl AsRef<str>) -> Option<&mut Value> {
        self.borrow_mut().get_mut(field.as_ref())
    }

    /// A field for writing, which is added if it is absent. This value becomes an object if it was
    /// not one.
    fn entry(&mut self, field: impl AsRef<str>) -> &mut Value {
        let value: &mut Value = self.borrow_mut();
        if !value.is_object() {
            *value = Map::new().into();
        }
        &mut value[field.as_ref()]
    }

    /// The element of this array whose `field` is `value`.
    fn find(&self, field: impl AsRef<str>, value: &str) -> Option<&Value> {
        self.elements().find(|item| item[field.as_ref()] == value)
    }

    /// The name of this element of a list, such as a container or a port.
    fn name(&self) -> &str {
        self.borrow()["name"].text()
    }

    /// The element of this array that has a name.
    fn named(&self, name: &str) -> Option<&Value> {
        self.find("name", name)
    }

    /// This status's condition of a type.
    fn condition(&self, kind: &str) -> Option<&Value> {
        self.borrow()["conditions"].find("type", kind)
    }

    /// Whether this status has a condition of this type, and it is True.
    fn is_true(&self, kind: &str) -> bool {
        self.condition(kind)
            .is_some_and(|condition| condition["status"] == "True")
    }

    /// Whether this is null, or an empty string, array or object.
    fn is_blank(&self) -> bool {
        match self.borrow() {
            Value::Null => true,
            Value::String(text) => text.is_empty(),
            Value::Array(items) => items.is_empty(),
            Value::Object(fields) => fields.is_empty(),
            Value::Bool(_) | Value::Number(_) => false,
        }
    }

    /// Removes and returns a field; null if it was absent.
    fn remove(&mut self, field: impl AsRef<str>) -> Value {
        self.borrow_mut()
            .as_object_mut()
            .and_then(|fields| fields.remove(field.as_ref()))
            .unwrap_or_default()
    }

    /// Sets a field, or removes it if `value` is blank.
    fn set(&mut self, field: impl AsRef<str>, value: impl Into<Value>) {
        match value.into() {
            value if value.is_blank() => drop(self.remove(field)),
            value => *self.entry(field) = value,
        }
    }

    /// This value as an array, which it becomes if it was not one.
    fn list(&mut self) -> &mut Vec<Value> {
        match self.borrow_mut() {
            Value::Array(items) => items,
            other => {
                *other = Value::Array(Vec::new());
                other.list()
            }
        }
    }

    /// A new object with only these fields.
    fn pick(&self, fields: &[&str]) -> Value {
        self.entries()
            .filter(|(name, _)| fields.contains(&name.as_str()))
            .map(|(k, v)| (k, v.clone()))
            .collect()
    }
}

impl Json for Value {}

/// Whether two values mean the same to an API server, which omits empty fields.
pub fn same(a: &Value, b: &Value) -> bool {
    a == b || (a.is_blank() && b.is_blank())
}

/// Calls `visit` on every value at `path`, in which `*` stands for each element of an array.
pub fn each<'a>(value: &'a Value, path: &[&str], visit: &mut impl FnMut(&'a Value)) {
    match path {
        [] => visit(value),
        ["*", rest @ ..] => value.elements().for_each(|item| each(item, rest, visit)),
        [field, rest @ ..] => value
            .get(field)
            .into_iter()
            .for_each(|inner| each(inner, rest, visit)),
    }
}

/// Like [`each`], for editing.
pub fn each_mut(value: &mut Value, path: &[&str], visit: &mut impl FnMut(&mut Value)) {
    match path {
        [] => visit(value),
        ["*", rest @ ..] => value
            .as_array_mut()
            .into_iter()
            .flatten()
            .for_each(|item| each_mut(item, rest, visit)),
        [field, rest @ ..] => value
            .get_mut(field)
            .into_iter()
            .for_each(|inner| each_mut(inner, rest, visit)),
    }
}

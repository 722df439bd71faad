//! Reading and editing JSON the way Kubernetes means it: absent, null and empty are alike.

use serde_json::Value;

/// Accessors that treat a missing value as an empty one.
pub trait Json {
    /// The string, or `""`.
    fn text(&self) -> &str;
    /// The array's elements, or none.
    fn items(&self) -> &[Value];
    /// The elements of the array in `field`, or none. Unlike indexing, this never inserts the field.
    fn items_mut(&mut self, field: &str) -> &mut [Value];
    /// The object's entries, or none.
    fn entries(&self) -> impl Iterator<Item = (&String, &Value)>;
    /// The element of this array whose `field` is `value`.
    fn find(&self, field: &str, value: &str) -> Option<&Value>;
    /// Whether this is null, or an empty string, array or object.
    fn is_blank(&self) -> bool;
    /// Removes and returns a field; null if it was absent.
    fn remove(&mut self, field: &str) -> Value;
    /// Sets a field, or removes it if `value` is blank.
    fn set(&mut self, field: &str, value: impl Into<Value>);
    /// This value as an array, which it becomes if it was not one.
    fn list(&mut self) -> &mut Vec<Value>;
    /// A new object with only these fields.
    fn pick(&self, fields: &[&str]) -> Value;
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn items_mut(&mut self, field: &str) -> &mut [Value] {
        self.get_mut(field).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn find(&self, field: &str, value: &str) -> Option<&Value> {
        self.items().iter().find(|item| item[field] == value)
    }

    fn is_blank(&self) -> bool {
        match self {
            Value::Null => true,
            Value::String(text) => text.is_empty(),
            Value::Array(items) => items.is_empty(),
            Value::Object(fields) => fields.is_empty(),
            Value::Bool(_) | Value::Number(_) => false,
        }
    }

    fn remove(&mut self, field: &str) -> Value {
        self.as_object_mut().and_then(|fields| fields.remove(field)).unwrap_or_default()
    }

    fn set(&mut self, field: &str, value: impl Into<Value>) {
        let value = value.into();
        if value.is_blank() {
            self.remove(field);
        } else {
            self[field] = value;
        }
    }

    fn list(&mut self) -> &mut Vec<Value> {
        match self {
            Value::Array(items) => items,
            other => {
                *other = Value::Array(Vec::new());
                other.list()
            }
        }
    }

    fn pick(&self, fields: &[&str]) -> Value {
        self.entries().filter(|(name, _)| fields.contains(&name.as_str())).map(|(k, v)| (k, v.clone())).collect()
    }
}

/// Whether two values mean the same to an API server, which omits empty fields.
pub fn same(a: &Value, b: &Value) -> bool {
    a == b || (a.is_blank() && b.is_blank())
}

/// Calls `visit` on every value at `path`, in which `*` stands for each element of an array.
pub fn each<'a>(value: &'a Value, path: &[&str], visit: &mut impl FnMut(&'a Value)) {
    match path {
        [] => visit(value),
        ["*", rest @ ..] => value.items().iter().for_each(|item| each(item, rest, visit)),
        [field, rest @ ..] => value.get(field).into_iter().for_each(|inner| each(inner, rest, visit)),
    }
}

/// Like [`each`], for editing.
pub fn each_mut(value: &mut Value, path: &[&str], visit: &mut impl FnMut(&mut Value)) {
    match path {
        [] => visit(value),
        ["*", rest @ ..] => value.as_array_mut().into_iter().flatten().for_each(|item| each_mut(item, rest, visit)),
        [field, rest @ ..] => value.get_mut(field).into_iter().for_each(|inner| each_mut(inner, rest, visit)),
    }
}

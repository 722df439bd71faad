//! One name's object, parsed, for a reconciler that looks at it several times in a row.

use std::ops::Deref;
use std::sync::Arc;

use translate::Object;

use super::Record;

/// An object, or none, and the record that it came from. Parsing is most of what a look costs.
#[derive(Default)]
pub struct Opened {
    object: Option<Object>,
    source: Option<Arc<Record>>,
}

impl Opened {
    /// Becomes what `record` holds, and parses only what is new in it.
    pub fn follow(&mut self, record: Option<Arc<Record>>) {
        let earlier = self.source.take().zip(self.object.take());
        self.object = record.as_ref().map(|record| match earlier {
            Some((source, object)) if source == *record => object,
            Some((source, object)) => record.reopen(&source, object),
            None => record.open(),
        });
        self.source = record;
    }
}

/// The result of a live read.
impl From<Option<Object>> for Opened {
    fn from(object: Option<Object>) -> Self {
        Self { object, source: None }
    }
}

impl Deref for Opened {
    type Target = Option<Object>;

    fn deref(&self) -> &Option<Object> {
        &self.object
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn whatever_came_before_it_shows_the_last_record() {
        let versions = [
            json!({"spec": {"a": 1}, "status": {"phase": "Pending"}}),
            json!({"spec": {"a": 1}, "status": {"phase": "Running"}, "novel": true}),
            json!({"spec": {"a": 2}, "status": {"phase": "Running"}}),
            json!({"spec": {"a": 1}}),
            json!({"data": {"a": 1}}),
        ];
        let objects = versions.map(|mut fields| {
            fields["metadata"] = json!({"resourceVersion": "7"});
            Some(serde_json::from_value::<Object>(fields).unwrap())
        });
        let record = |object: &Option<Object>| object.as_ref().map(Record::of);
        let all = || objects.iter().chain([&None]);
        for (before, after) in all().flat_map(|before| all().map(move |after| (before, after))) {
            let (mut cached, mut live) = (Opened::default(), Opened::from(before.clone()));
            cached.follow(record(before));
            for opened in [&mut cached, &mut live] {
                opened.follow(record(after));
                assert_eq!(json!(**opened), json!(after));
            }
        }
    }
}

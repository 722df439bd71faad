//! Keeps a cache's most recent records unpacked. One change is read by several observers and a few
//! reconciles in a row.

use std::collections::VecDeque;
use std::sync::Arc;

use super::record::{Record, Unpacked};

/// Of JSON: about 40 pods.
const MOST_BYTES: usize = 128 << 10;
/// How much more a pod takes when parsed. An object that grows by more counts for more.
const USUAL_GROWTH: usize = 12;

#[derive(Default)]
pub(super) struct Recent {
    /// Oldest first, each with its size.
    held: VecDeque<(Arc<Unpacked>, usize)>,
    bytes: usize,
}

impl Recent {
    pub fn keep(&mut self, record: &Record) {
        let size = record
            .bytes()
            .max(record.size.parsed as usize / USUAL_GROWTH);
        if size > MOST_BYTES {
            return;
        }
        let unpacked = record.unpacked();
        self.release(&unpacked);
        self.bytes += size;
        self.held.push_back((unpacked, size));
        while self.bytes > MOST_BYTES
            && let Some((_, oldest)) = self.held.pop_front()
        {
            self.bytes -= oldest;
        }
    }

    pub fn release(&mut self, unpacked: &Arc<Unpacked>) {
        let at = self
            .held
            .iter()
            .rposition(|(held, _)| Arc::ptr_eq(held, unpacked));
        if let Some((_, size)) = at.and_then(|at| self.held.remove(at)) {
            self.bytes -= size;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn record(bytes: usize) -> Arc<Record> {
        Record::of(
            &json!({"metadata": {"resourceVersion": "1"}, "spec": "x".repeat(bytes)}).to_string(),
        )
        .unwrap()
    }

    fn is_parsed_once(record: &Record) -> bool {
        Arc::ptr_eq(&record.shared(), &record.shared())
    }

    #[test]
    fn only_the_records_last_used_stay_parsed() {
        let mut recent = Recent::default();
        let records = [(); 3].map(|()| record(MOST_BYTES * 2 / 5));
        for at in [0, 1, 0, 2] {
            recent.keep(&records[at]);
        }
        assert_eq!(
            records.each_ref().map(|it| is_parsed_once(it)),
            [true, false, true]
        );

        recent.keep(&record(MOST_BYTES));
        recent.release(&records[0].unpacked());
        assert_eq!(
            records.each_ref().map(|it| is_parsed_once(it)),
            [false, false, true]
        );
    }
}

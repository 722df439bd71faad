//! Selectors for the pods that none of some other selectors matches.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::json::Json;
use crate::selector::requirement;

/// Each is a policy on the host. Selectors that test unrelated labels need exponentially many.
pub const MOST_SELECTORS: usize = 128;

/// The values that one label may have. `None` stands for its absence.
#[derive(Clone)]
struct Values {
    listed: BTreeSet<Option<String>>,
    /// Whether it is every value but those.
    is_inverted: bool,
}

impl Values {
    fn of(requirement: &Value) -> Self {
        let operator = requirement["operator"].text();
        let listed = match operator {
            "In" | "NotIn" => requirement["values"]
                .elements()
                .map(|value| Some(value.text().into()))
                .collect(),
            _ => BTreeSet::from([None]),
        };
        Self {
            listed,
            is_inverted: matches!(operator, "NotIn" | "Exists"),
        }
    }

    fn inverted(&self) -> Self {
        Self {
            listed: self.listed.clone(),
            is_inverted: !self.is_inverted,
        }
    }

    fn intersect(&self, other: &Self) -> Self {
        let listed = match (self.is_inverted, other.is_inverted) {
            (true, true) => &self.listed | &other.listed,
            (true, false) => &other.listed - &self.listed,
            (false, true) => &self.listed - &other.listed,
            (false, false) => &self.listed & &other.listed,
        };
        Self {
            listed,
            is_inverted: self.is_inverted && other.is_inverted,
        }
    }

    /// No requirement lists both absence and a value, and so no intersection of them does unless it
    /// is inverted.
    fn requirements(&self, key: &str) -> impl Iterator<Item = Value> + use<> {
        let (by_value, by_presence) = if self.is_inverted {
            ("NotIn", "Exists")
        } else {
            ("In", "DoesNotExist")
        };
        let values: Vec<_> = self.listed.iter().flatten().collect();
        let presence = self
            .listed
            .contains(&None)
            .then(|| json!({"key": key, "operator": by_presence}));
        (!values.is_empty())
            .then(|| requirement(key, by_value, &values))
            .into_iter()
            .chain(presence)
    }
}

/// A selector that some pod could match.
type Term = BTreeMap<String, Values>;

fn narrowed(mut term: Term, key: &str, values: &Values) -> Option<Term> {
    let values = term
        .get(key)
        .map_or_else(|| values.clone(), |known| known.intersect(values));
    let is_possible = values.is_inverted || !values.listed.is_empty();
    term.insert(key.into(), values);
    is_possible.then_some(term)
}

/// Whether some pod could meet all these requirements.
pub fn is_possible(requirements: &[Value]) -> bool {
    let narrow = |term, it: &Value| narrowed(term, it["key"].text(), &Values::of(it));
    requirements.iter().try_fold(Term::new(), narrow).is_some()
}

/// Each selector is a list of requirements. None if there would be more than [`MOST_SELECTORS`].
pub fn complement(selectors: &[Vec<Value>]) -> Option<Vec<Vec<Value>>> {
    let mut selectors: Vec<_> = selectors.iter().collect();
    // The wider ones leave less to be cut up.
    selectors.sort_by_key(|selector| selector.len());
    let mut terms = vec![Term::new()];
    for selector in selectors {
        let conditions: Vec<_> = selector
            .iter()
            .map(|it| (it["key"].text(), Values::of(it)))
            .collect();
        terms = terms
            .into_iter()
            .flat_map(|term| without(term, &conditions))
            .collect();
        if terms.len() > MOST_SELECTORS {
            return None;
        }
    }
    Some(
        terms
            .iter()
            .map(|term| {
                term.iter()
                    .flat_map(|(key, values)| values.requirements(key))
                    .collect()
            })
            .collect(),
    )
}

/// Cuts a term into the parts that fail the first condition, that meet it and fail the second, and
/// so on.
fn without(term: Term, conditions: &[(&str, Values)]) -> Vec<Term> {
    let mut parts = Vec::new();
    let mut rest = term.clone();
    for (key, values) in conditions {
        parts.extend(narrowed(rest.clone(), key, &values.inverted()));
        match narrowed(rest, key, values) {
            Some(narrower) => rest = narrower,
            // The selector matches nothing of the term.
            None => return vec![term],
        }
    }
    parts
}

//! Joins the model that a provider returned to the one that it was asked for.

use std::collections::VecDeque;

use serde_json::Value;

use crate::result;

/// Lays `returned` over `desired`, keeping at every depth what `returned` leaves out.
pub(super) fn merge(desired: &mut Value, returned: &Value) {
    match (desired, returned) {
        (_, Value::Null) => {}
        (Value::Object(desired), Value::Object(returned)) => {
            for (name, value) in returned.iter().filter(|(_, value)| !value.is_null()) {
                merge(desired.entry(name).or_insert(Value::Null), value);
            }
        }
        // A list may come back in another order, and no item may get its neighbour's password.
        (Value::Array(desired), Value::Array(returned)) => {
            let mut unmatched = VecDeque::from(std::mem::take(desired));
            desired.extend(returned.iter().map(|item| {
                let at = unmatched.iter().position(|own| agree(own, item));
                let mut own = at.and_then(|at| unmatched.remove(at)).unwrap_or_default();
                merge(&mut own, item);
                own
            }));
        }
        (desired, returned) => desired.clone_from(returned),
    }
}

/// Whether the two are alike in all that both have. CloudFormation sends scalars as strings.
fn agree(desired: &Value, returned: &Value) -> bool {
    match (desired, returned) {
        (Value::Object(desired), Value::Object(returned)) => returned
            .iter()
            .all(|(name, value)| value.is_null() || desired.get(name).is_none_or(|own| agree(own, value))),
        (Value::Array(desired), Value::Array(returned)) => {
            returned.iter().all(|item| desired.iter().any(|own| agree(own, item)))
        }
        _ => result::text(desired) == result::text(returned),
    }
}

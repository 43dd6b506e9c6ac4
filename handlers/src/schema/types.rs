//! Converts scalars to the types that a schema asks for. The validator's errors say where and to what,
//! so every keyword that it knows is followed.

use jsonschema::error::{TypeKind, ValidationErrorKind};
use jsonschema::{JsonType, ValidationError, Validator};
use serde_json::{Number, Value};

use super::pointer;

/// A converted value can bring an `if` into play or rule out a branch, which may call for more.
const MAX_ROUNDS: usize = 8;

pub(super) fn restore(validator: &Validator, properties: &mut Value) {
    let original = properties.clone();
    for _ in 0..MAX_ROUNDS {
        let Repair { conversions, .. } = Repair::of_all(validator.iter_errors(properties), &original);
        if conversions.is_empty() {
            break;
        }
        put(properties, conversions);
    }
    drop_zero_fractions(validator, properties);
}

/// The value of `7`, `"007"` or `7.0`. Tools that keep numbers as floats write the last.
pub fn whole_number(value: &Value) -> Option<u64> {
    let text = value.as_str().or(value.as_number().map(Number::as_str))?;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    whole.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'))
}

/// Turns numbers and booleans into strings at any depth, as CloudFormation does before it sends properties.
pub fn stringified(value: &Value) -> Value {
    match value {
        Value::Bool(_) | Value::Number(_) => value.to_string().into(),
        Value::Array(items) => items.iter().map(stringified).collect(),
        Value::Object(entries) => entries.iter().map(|(key, value)| (key, stringified(value))).collect(),
        other => other.clone(),
    }
}

/// What converting values can do about some errors.
#[derive(Default)]
struct Repair {
    /// Pointers, each with its new value.
    conversions: Vec<(String, Value)>,
    errors_left: usize,
}

impl Repair {
    fn of_all<'a>(
        errors: impl IntoIterator<Item = impl std::borrow::Borrow<ValidationError<'a>>>,
        original: &Value,
    ) -> Self {
        errors.into_iter().fold(Self::default(), |mut all, error| {
            let one = Self::of(error.borrow(), original);
            all.conversions.extend(one.conversions);
            all.errors_left += one.errors_left;
            all
        })
    }

    fn of(error: &ValidationError, original: &Value) -> Self {
        let repairs = branches(error).iter().map(|errors| Self::of_all(errors, original));
        // The nearest branch is taken even with errors left, which a value unknown to a plan may cause.
        if let Some(nearest) = repairs.min_by_key(Self::distance) {
            return nearest;
        }
        // Each round converts from the original, so "007" cannot become "7" by way of 7.
        let at = error.instance_path().as_str();
        let mut readings = original.pointer(at).into_iter().flat_map(readings);
        match readings.find(|reading| satisfies(reading, error)) {
            Some(reading) => Self { conversions: vec![(at.to_owned(), reading)], errors_left: 0 },
            None => Self { conversions: Vec::new(), errors_left: 1 },
        }
    }

    /// Any scalar can be made text, so that says least about which branch was meant.
    fn distance(&self) -> (usize, usize, usize) {
        let to_text = self.conversions.iter().filter(|(_, value)| value.is_string()).count();
        (self.errors_left, to_text, self.conversions.len())
    }
}

/// The errors of each branch of an `anyOf` or a `oneOf` that nothing matched.
fn branches<'a>(error: &'a ValidationError) -> &'a [Vec<ValidationError<'static>>] {
    match error.kind() {
        ValidationErrorKind::AnyOf { context } | ValidationErrorKind::OneOfNotValid { context } => context,
        _ => &[],
    }
}

/// What a scalar may stand for, the most literal first.
fn readings(scalar: &Value) -> Vec<Value> {
    let others = match scalar {
        Value::String(text) => vec![
            text.to_ascii_lowercase().parse::<bool>().ok().map(Value::from),
            text.parse::<Number>().ok().map(Value::from),
            whole_number(scalar).map(Value::from),
        ],
        Value::Number(_) | Value::Bool(_) => vec![Some(scalar.to_string().into())],
        _ => return Vec::new(),
    };
    std::iter::once(scalar.clone()).chain(others.into_iter().flatten()).collect()
}

/// Whether `value` would pass the keyword that raised `error`.
fn satisfies(value: &Value, error: &ValidationError) -> bool {
    match (error.kind(), value) {
        (ValidationErrorKind::Enum { options }, _) => {
            options.as_array().is_some_and(|all| all.contains(value))
        }
        (ValidationErrorKind::Constant { expected_value }, _) => **expected_value == *value,
        (_, Value::String(_)) => asks_for(JsonType::String, error),
        (_, Value::Bool(_)) => asks_for(JsonType::Boolean, error),
        _ => {
            let is_whole = value.as_f64().is_some_and(|number| number.fract() == 0.0);
            asks_for(JsonType::Number, error) || (is_whole && asks_for(JsonType::Integer, error))
        }
    }
}

fn asks_for(wanted: JsonType, error: &ValidationError) -> bool {
    match error.kind() {
        ValidationErrorKind::Type { kind: TypeKind::Single(only) } => *only == wanted,
        ValidationErrorKind::Type { kind: TypeKind::Multiple(several) } => several.contains(wanted),
        _ => false,
    }
}

/// Writes `60.0` as `60` where only an integer may stand. JSON Schema counts it as one and raises no
/// error, but a handler's language does not. So the places are found by validating `60.5` instead.
fn drop_zero_fractions(validator: &Validator, properties: &mut Value) {
    let mut floats = Vec::new();
    find_whole_floats(properties, "", &mut floats);
    if floats.is_empty() {
        return;
    }
    let mut probe = properties.clone();
    put(&mut probe, floats.iter().map(|(at, whole)| (at.clone(), with_a_half(*whole))));
    let errors: Vec<_> = validator.iter_errors(&probe).collect();
    floats.retain(|(at, _)| errors.iter().any(|error| asks_for_integer_at(at, error)));
    put(properties, floats.into_iter().map(|(at, whole)| (at, whole.into())));
}

fn with_a_half(whole: u64) -> Value {
    format!("{whole}.5").parse::<Number>().map_or(Value::Null, Value::from)
}

fn asks_for_integer_at(at: &str, error: &ValidationError) -> bool {
    (error.instance_path().as_str() == at && asks_for(JsonType::Integer, error))
        || branches(error).iter().flatten().any(|inner| asks_for_integer_at(at, inner))
}

fn find_whole_floats(value: &Value, at: &str, found: &mut Vec<(String, u64)>) {
    match value {
        Value::Object(entries) => {
            entries.iter().for_each(|(key, inner)| find_whole_floats(inner, &pointer::child(at, key), found));
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                find_whole_floats(item, &format!("{at}/{index}"), found);
            }
        }
        Value::Number(number) if number.as_str().contains('.') => {
            found.extend(whole_number(value).map(|whole| (at.to_owned(), whole)));
        }
        _ => {}
    }
}

fn put(properties: &mut Value, values: impl IntoIterator<Item = (String, Value)>) {
    for (at, value) in values {
        if let Some(place) = properties.pointer_mut(&at) {
            *place = value;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn restored(schema: Value, mut value: Value) -> Value {
        restore(&jsonschema::validator_for(&schema).unwrap(), &mut value);
        value
    }

    fn pair(a: Value, b: &str) -> Value {
        json!({"properties": {"A": a, "B": {"type": b}}})
    }

    #[test]
    fn a_branch_that_fails_after_its_conversions_gives_way_to_the_next() {
        let small = json!({"properties": {"A": {"type": "integer", "maximum": 5}}});
        let schema = json!({"anyOf": [small, pair(json!({"type": "string"}), "boolean")]});
        assert_eq!(restored(schema.clone(), json!({"A": "004", "B": "true"})), json!({"A": 4, "B": "true"}));
        assert_eq!(restored(schema, json!({"A": "007", "B": "true"})), json!({"A": "007", "B": true}));
    }

    #[test]
    fn text_becomes_a_number_sooner_than_a_number_becomes_text() {
        let both = |name| pair(json!({"type": name}), name);
        let schema = json!({"anyOf": [both("string"), both("integer")]});
        assert_eq!(restored(schema, json!({"A": "1", "B": 2})), json!({"A": 1, "B": 2}));
    }

    #[test]
    fn a_value_that_a_plan_does_not_know_yet_leaves_its_neighbours_converted() {
        let schema = json!({"oneOf": [pair(json!({"type": "integer"}), "integer")]});
        assert_eq!(restored(schema, json!({"A": "1", "B": "(unknown)"})), json!({"A": 1, "B": "(unknown)"}));
    }

    #[test]
    fn text_is_never_respelt_by_way_of_a_number() {
        let schema =
            json!({"anyOf": [{"type": "string", "maxLength": 1}, {"type": "integer", "maximum": 5}]});
        assert_ne!(restored(schema, json!("007")), json!("7"));
    }
}

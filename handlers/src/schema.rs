//! A handler's JSON Schema: it restores the types of properties, and refuses bad ones.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use jsonschema::error::ValidationErrorKind as Problem;
use jsonschema::{Draft, ValidationError, Validator};
use serde_json::Value;
use stackhand_protocol::{Object, Outcome, Request, RequestType};

use crate::result;
use crate::{Call, CallParts, Handler, HandlerResult};

/// What an engine puts among the properties for its own use. A schema need not list them.
pub(crate) const ENGINE_PROPERTIES: [&str; 2] = ["ServiceToken", "ServiceTimeout"];
/// A restored value can bring an `if` into play, which may call for more.
const MAX_ROUNDS: usize = 8;
const MAX_PROBLEMS: usize = 5;

/// Reads the file that the setting `key` names.
pub(crate) fn read_json(key: &str, file: &Path) -> Result<Value, String> {
    let failed = |error: &dyn std::error::Error| format!("`{key}` {}: {error}", file.display());
    let text = std::fs::read(file).map_err(|error| failed(&error))?;
    serde_json::from_slice(result::without_bom(&text)).map_err(|error| failed(&error))
}

/// A handler behind a schema.
pub(crate) struct Checked {
    validator: Validator,
    inner: Arc<dyn Handler>,
}

impl Checked {
    pub(crate) fn new(file: &Path, inner: Arc<dyn Handler>) -> Result<Self, String> {
        let mut schema = read_json("schema", file)?;
        let mut options = jsonschema::options();
        // A registry type's schema is draft 7, whichever `$schema` it names.
        if let Some(registry) = schema.as_object_mut().filter(|schema| schema.contains_key("typeName")) {
            registry.shift_remove("$schema");
            options = options.with_draft(Draft::Draft7);
        }
        let validator =
            options.build(&schema).map_err(|error| format!("`schema` {}: {error}", file.display()))?;
        Ok(Self { validator, inner })
    }

    /// The properties with their types restored, and what is still wrong with them.
    fn restore(&self, properties: &Object) -> (Value, Vec<String>) {
        let mut own = properties.clone();
        let engine = ENGINE_PROPERTIES.map(|name| own.shift_remove_entry(name));
        let mut own = Value::Object(own);
        for _ in 0..MAX_ROUNDS {
            let mends: Vec<_> =
                self.validator.iter_errors(&own).filter_map(|error| mend(&error)).flatten().collect();
            if mends.is_empty() {
                break;
            }
            for (path, value) in mends {
                own.pointer_mut(&path).into_iter().for_each(|place| *place = value.clone());
            }
        }
        // A value may be a secret, so it is named by its path and never quoted.
        let describe = |error: ValidationError| match error.instance_path().as_str() {
            "" => error.masked_with("the properties").to_string(),
            path => format!("{path}: {}", error.masked_with("the value")),
        };
        let problems = self.validator.iter_errors(&own).take(MAX_PROBLEMS).map(describe).collect();
        for (name, value) in engine.into_iter().flatten() {
            own[name] = value;
        }
        (own, problems)
    }
}

/// The conversions from text that would answer `error`, if any would.
fn mend(error: &ValidationError) -> Option<Vec<(String, Value)>> {
    if let Problem::AnyOf { context } | Problem::OneOfNotValid { context } = error.kind() {
        let mend_all = |branch: &Vec<ValidationError>| branch.iter().map(mend).collect::<Option<Vec<_>>>();
        return context.iter().find_map(mend_all).map(|mends| mends.concat());
    }
    let meant = match error.instance().as_str()? {
        text if text.eq_ignore_ascii_case("true") => Value::Bool(true),
        text if text.eq_ignore_ascii_case("false") => Value::Bool(false),
        text => Value::Number(text.parse().ok()?),
    };
    let fits = match error.kind() {
        Problem::Enum { options } => options.as_array()?.contains(&meant),
        Problem::Constant { expected_value } => **expected_value == meant,
        Problem::Type { kind } => {
            use jsonschema::JsonType::{Boolean, Integer, Number};
            use jsonschema::error::TypeKind::{Multiple, Single};
            let allows = |wanted| match kind {
                Single(only) => *only == wanted,
                Multiple(several) => several.contains(wanted),
            };
            let is_whole = || meant.as_f64().is_some_and(|number| number.fract() == 0.0);
            if meant.is_boolean() {
                allows(Boolean)
            } else {
                allows(Number) || (allows(Integer) && is_whole())
            }
        }
        _ => false,
    };
    fits.then(|| vec![(error.instance_path().as_str().to_owned(), meant)])
}

#[async_trait]
impl Handler for Checked {
    async fn handle(&self, call: &Call) -> HandlerResult {
        let mut fields = call.0.request.fields().clone();
        let (properties, problems) = self.restore(call.properties());
        // A resource that was made under an older schema must still be able to go.
        if !problems.is_empty() && call.request_type() != RequestType::Delete {
            return Ok(Outcome::failed(format!(
                "The properties do not match the schema. {}",
                problems.join("; ")
            )));
        }
        fields.insert("ResourceProperties".to_owned(), properties);
        if let Some(old) = call.old_properties() {
            fields.insert("OldResourceProperties".to_owned(), self.restore(old).0);
        }
        let request = Arc::new(Request::new(fields, Some(call.subject().dialect))?);
        self.inner.handle(&Call(CallParts { request, ..call.0.clone() })).await
    }

    async fn shutdown(&self) {
        self.inner.shutdown().await;
    }
}

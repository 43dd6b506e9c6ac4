//! The schema of a resource type, in the format of CloudFormation's registry.

use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, ValidationError, Validator};
use serde_json::{Number, Value};
use stackhand_protocol::{Dialect, Object};

use super::Findings;
use crate::template::Resolved;
use crate::value;

/// Namespaces that mean something else in a template.
const RESERVED: [&str; 7] = ["alexa", "aliyun", "amazon", "amzn", "aws", "custom", "stackhand"];
const DEFAULT_TIMEOUT_MINUTES: u64 = 120;
/// How many `$ref`s and combinations in a row are followed to find a property's type.
const MAX_HOPS: usize = 8;

pub(crate) struct Schema {
    pub(crate) type_name: String,
    pub(crate) can_read: bool,
    pub(super) can_update: bool,
    pub(super) deletes_first: bool,
    document: Value,
    validator: Validator,
    timeout_seconds: u64,
    /// These three hold patterns for [`value::matching`].
    create_only: Vec<String>,
    read_only: Vec<String>,
    write_only: Vec<String>,
}

/// Whether a package may be registered under this name.
pub(crate) fn is_type_name(name: &str) -> bool {
    let parts: Vec<_> = name.split("::").collect();
    let is_part =
        |part: &&str| (2..=64).contains(&part.len()) && part.chars().all(|c| c.is_ascii_alphanumeric());
    parts.len() == 3 && parts.iter().all(is_part) && !RESERVED.contains(&parts[0].to_lowercase().as_str())
}

impl Schema {
    pub(super) fn built_in(json: &str) -> Self {
        let document = serde_json::from_str(json).expect("a built-in schema is JSON");
        Self::compile(document).expect("a built-in schema is valid")
    }

    /// Checks a package's schema against the registry's rules.
    pub(crate) fn registered(document: Value) -> Result<Self, String> {
        let required = ["typeName", "description", "properties", "primaryIdentifier", "additionalProperties"];
        if let Some(key) = required.iter().find(|key| document.get(key).is_none()) {
            return Err(format!("{key} is required"));
        }
        if !document["typeName"].as_str().is_some_and(is_type_name) {
            return Err(format!(
                "typeName must be Vendor::Service::Thing, each of 2 to 64 letters or digits, and the vendor none of {}",
                RESERVED.join(", ")
            ));
        }
        if let Some(action) =
            ["create", "delete"].iter().find(|action| document["handlers"].get(action).is_none())
        {
            return Err(format!("handlers.{action} is required"));
        }
        let schema = Self::compile(document)?;
        if pointers(&schema.document, "primaryIdentifier")?.is_empty() {
            return Err("primaryIdentifier must name a property".to_owned());
        }
        Ok(schema)
    }

    fn compile(document: Value) -> Result<Self, String> {
        // `$schema` names the registry's own meta-schema, and `type` may be its "RESOURCE".
        let keywords =
            ["properties", "definitions", "required", "additionalProperties", "allOf", "anyOf", "oneOf"];
        let plain: Object =
            keywords.iter().filter_map(|key| Some(((*key).to_owned(), document.get(key)?.clone()))).collect();
        let validator = jsonschema::options().with_draft(Draft::Draft7).build(&plain.into());
        let validator = validator.map_err(|error| format!("it is not valid JSON Schema: {error}"))?;
        let handlers = document["handlers"].as_object().into_iter().flat_map(Object::values);
        let minutes = handlers.map(|handler| match handler.get("timeoutInMinutes") {
            None => Ok(DEFAULT_TIMEOUT_MINUTES),
            Some(minutes) => minutes
                .as_u64()
                .filter(|m| (2..=2160).contains(m))
                .ok_or("timeoutInMinutes must be 2 to 2160"),
        });
        let minutes =
            minutes.collect::<Result<Vec<_>, _>>()?.into_iter().max().unwrap_or(DEFAULT_TIMEOUT_MINUTES);
        Ok(Self {
            type_name: document["typeName"].as_str().unwrap_or_default().to_owned(),
            can_read: document["handlers"].get("read").is_some(),
            can_update: document["handlers"].get("update").is_some(),
            deletes_first: match document["replacementStrategy"].as_str() {
                None | Some("create_then_delete") => false,
                Some("delete_then_create") => true,
                Some(_) => {
                    return Err("replacementStrategy must be create_then_delete or delete_then_create".into());
                }
            },
            validator,
            timeout_seconds: (minutes * 60).min(Dialect::Ros.max_timeout().as_secs()),
            create_only: pointers(&document, "createOnlyProperties")?,
            read_only: pointers(&document, "readOnlyProperties")?,
            write_only: pointers(&document, "writeOnlyProperties")?,
            document,
        })
    }

    /// Gives scalars their types, validates, and marks what is write-only. Returns the seconds allowed.
    pub(super) fn check(&self, properties: &mut Resolved, findings: &mut Findings) -> u64 {
        self.coerce(&mut properties.value, &[&self.document]);
        properties.secret.extend(self.write_only(&properties.value));
        for pointer in self.read_only.iter().flat_map(|pattern| value::matching(&properties.value, pattern)) {
            findings.refuse(&pointer, "is read-only");
        }
        for error in self.validator.iter_errors(&properties.value) {
            if !awaits_apply(&error, properties) {
                self.report(&error, findings);
            }
        }
        self.timeout_seconds
    }

    fn report(&self, error: &ValidationError, findings: &mut Findings) {
        let pointer = error.instance_path().as_str();
        match error.kind() {
            ValidationErrorKind::AdditionalProperties { unexpected } => {
                for key in unexpected {
                    findings.refuse(
                        &value::child(pointer, key),
                        format!("is not a property of {}", self.type_name),
                    );
                }
            }
            ValidationErrorKind::Required { property } => {
                findings.refuse(&value::child(pointer, &value::display(property)), "is required");
            }
            _ => {
                let name = if pointer.is_empty() { "Properties".to_owned() } else { value::dotted(pointer) };
                let message = error.masked_with(name.as_str()).to_string();
                let message = if message.contains(&name) { message } else { format!("{name}: {message}") };
                findings.errors.push((pointer.to_owned(), message));
            }
        }
    }

    pub(crate) fn write_only(&self, properties: &Value) -> Vec<String> {
        self.write_only.iter().flat_map(|pattern| value::matching(properties, pattern)).collect()
    }

    pub(super) fn create_only(&self, versions: [&Value; 2]) -> Vec<String> {
        let in_each =
            |pattern| versions.into_iter().flat_map(move |version| value::matching(version, pattern));
        self.create_only.iter().map(String::as_str).flat_map(in_each).collect()
    }

    pub(super) fn check_attribute(&self, name: &str, attribute: &str) -> Result<(), String> {
        let pointer = attribute.split('.').fold(String::new(), |pointer, key| value::child(&pointer, key));
        if self.write_only.iter().any(|pattern| value::is_within(&pointer, pattern)) {
            return Err(format!("{name}.{attribute} is write-only"));
        }
        match attribute.split('.').next().and_then(|first| self.document["properties"].get(first)) {
            Some(_) => Ok(()),
            None => {
                Err(format!("{name} has no attribute {attribute}: {} has no such property", self.type_name))
            }
        }
    }

    /// Parameters and functions give text where a number is meant, and YAML does the reverse.
    fn coerce(&self, value: &mut Value, schemas: &[&Value]) {
        let schemas = self.alternatives(schemas);
        match value {
            Value::Object(entries) => {
                for (key, inner) in entries {
                    let schemas: Vec<_> = schemas.iter().filter_map(|schema| property(schema, key)).collect();
                    self.coerce(inner, &schemas);
                }
            }
            Value::Array(items) => {
                let schemas: Vec<_> = schemas.iter().filter_map(|schema| schema.get("items")).collect();
                items.iter_mut().for_each(|item| self.coerce(item, &schemas));
            }
            scalar => {
                let types = schemas.iter().map(|schema| &schema["type"]);
                let types: Vec<_> =
                    types.flat_map(|t| t.as_array().map_or(std::slice::from_ref(t), Vec::as_slice)).collect();
                if let Some(typed) = retyped(scalar, |name| types.iter().any(|known| *known == name)) {
                    *scalar = typed;
                }
            }
        }
    }

    /// The schemas, and those that they refer to or combine.
    fn alternatives<'a>(&'a self, schemas: &[&'a Value]) -> Vec<&'a Value> {
        let mut all = schemas.to_vec();
        let mut seen = 0;
        for _ in 0..MAX_HOPS {
            for index in std::mem::replace(&mut seen, all.len())..all.len() {
                let schema = all[index];
                let target =
                    schema["$ref"].as_str().and_then(|path| self.document.pointer(path.strip_prefix('#')?));
                let combined =
                    ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array());
                for next in target.into_iter().chain(combined.flatten()) {
                    if !all.iter().any(|known| std::ptr::eq(*known, next)) {
                        all.push(next);
                    }
                }
            }
        }
        all
    }
}

fn property<'a>(schema: &'a Value, key: &str) -> Option<&'a Value> {
    let only_pattern =
        || schema["patternProperties"].as_object().filter(|all| all.len() == 1)?.values().next();
    schema["properties"].get(key).or_else(only_pattern).or_else(|| schema.get("additionalProperties"))
}

fn retyped(scalar: &Value, allows: impl Fn(&str) -> bool) -> Option<Value> {
    let allows_number = allows("integer") || allows("number");
    match scalar {
        Value::String(_) if allows("string") => None,
        _ if allows("integer")
            && !allows("number")
            && let Some(whole) = super::whole_number(scalar) =>
        {
            Some(whole.into())
        }
        Value::String(text) => {
            let number = text.parse::<Number>().ok().filter(|_| allows_number).map(Value::from);
            number.or_else(|| text.parse::<bool>().ok().filter(|_| allows("boolean")).map(Value::from))
        }
        Value::Number(_) if allows_number => None,
        Value::Bool(_) if allows("boolean") => None,
        other => value::text(other).filter(|_| allows("string")).map(Value::from),
    }
}

/// Whether the error may be due to a value that is not known yet. The apply checks again.
fn awaits_apply(error: &ValidationError, properties: &Resolved) -> bool {
    use ValidationErrorKind::{AdditionalProperties, MaxItems, MinItems, Required, Type};
    let pointer = error.instance_path().as_str();
    let is_about_shape = matches!(
        error.kind(),
        AdditionalProperties { .. } | Required { .. } | MaxItems { .. } | MinItems { .. } | Type { .. }
    );
    let holds_unknown = || properties.unknown.iter().any(|unknown| value::is_within(unknown, pointer));
    properties.is_unknown(pointer) || (!is_about_shape && holds_unknown())
}

/// A list such as `["/properties/Name"]`, as pointers into a resource's properties.
fn pointers(document: &Value, key: &str) -> Result<Vec<String>, String> {
    let Some(listed) = document.get(key) else { return Ok(Vec::new()) };
    let read = |entry: &Value| {
        let pointer = entry.as_str().and_then(|pointer| pointer.strip_prefix("/properties"));
        let is_declared = |pointer: &&str| {
            value::segments(pointer).next().is_some_and(|name| document["properties"].get(name).is_some())
        };
        pointer
            .filter(is_declared)
            .map(str::to_owned)
            .ok_or_else(|| format!("{key} has {entry}, which names no property"))
    };
    listed.as_array().ok_or_else(|| format!("{key} must be a list"))?.iter().map(read).collect()
}

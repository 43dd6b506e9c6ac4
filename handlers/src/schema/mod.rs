//! The one reader of schemas, for `[[handler]]` blocks and for the stack engine's check of a template.

mod checked;
pub mod pointer;
mod resource;
mod types;

use std::path::Path;

use jsonschema::{Draft, ValidationError, Validator};
use serde_json::Value;

pub(crate) use self::checked::{Checked, ENGINE_PROPERTIES};
pub use self::resource::ResourceSchema;
pub use self::types::{stringified, whole_number};
use crate::result;

/// A JSON Schema for a resource's properties.
pub struct PropertySchema(Validator);

impl PropertySchema {
    /// Takes plain JSON Schema, or a resource schema of the registry, which has a `typeName`.
    pub fn new(mut document: Value) -> Result<Self, String> {
        let mut options = jsonschema::options();
        // There `$schema` names the registry's own meta-schema, and `type` may be its "RESOURCE".
        if let Some(registry) = document.as_object_mut().filter(|schema| schema.contains_key("typeName")) {
            registry.retain(|key, _| key != "$schema" && key != "type");
            options = options.with_draft(Draft::Draft7);
        }
        options.build(&document).map(Self).map_err(|error| format!("it is not valid JSON Schema: {error}"))
    }

    /// Gives each scalar the type that the schema asks for, where its own would be refused.
    /// CloudFormation and parameters give text for numbers and booleans, and YAML does the reverse.
    pub fn restore_types(&self, properties: &mut Value) {
        types::restore(&self.0, properties);
    }

    /// An error's own text quotes the value, which may be a secret. Show it through `masked_with`.
    pub fn errors<'a>(&'a self, properties: &'a Value) -> impl Iterator<Item = ValidationError<'a>> {
        self.0.iter_errors(properties)
    }
}

/// Reads the file that the setting `key` names.
pub(crate) fn read_json(key: &str, file: &Path) -> Result<Value, String> {
    let failed = |error: &dyn std::error::Error| format!("`{key}` {}: {error}", file.display());
    let text = std::fs::read(file).map_err(|error| failed(&error))?;
    serde_json::from_slice(result::without_bom(&text)).map_err(|error| failed(&error))
}

//! Attributes that stand in for resources which only a cloud can make.

use std::collections::HashMap;

use serde_json::Value;
use stackhand_protocol::{Limits, Object};

use crate::api::File;
use crate::problem::Problem;
use crate::{template, value};

/// Attributes by logical id or by type.
#[derive(Default)]
pub(crate) struct Stubs(HashMap<String, Object>);

impl Stubs {
    pub(crate) fn read(file: &File, limits: &Limits) -> Result<Self, Problem> {
        let mut stubs = HashMap::new();
        for (name, stub) in template::read(file, limits)?.entries("a file of stubs")? {
            let attributes = stub.value.entries(&format!("the stub of {name}"))?;
            if let Some(id) = attributes.get("Ref") {
                id.value.text("Ref")?;
            }
            let attributes = attributes.iter().map(|(key, entry)| (key.clone(), entry.value.to_value()));
            stubs.insert(name.clone(), attributes.collect());
        }
        Ok(Self(stubs))
    }

    pub(super) fn names(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(super) fn get(&self, name: &str, resource_type: &str) -> Option<&Object> {
        self.0.get(name).or_else(|| self.0.get(resource_type))
    }
}

/// What `Ref` gives for a stub.
pub(crate) fn stub_id(name: &str, attributes: &Value) -> String {
    attributes.get("Ref").map_or_else(|| format!("stub-{name}"), value::display)
}

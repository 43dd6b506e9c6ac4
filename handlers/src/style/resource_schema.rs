//! What a registry type's schema says about identity, replacement and attributes.

use serde::Deserialize;
use serde_json::Value;
use stackhand_protocol::Object;

use crate::result;

/// Each pointer is into a model, without the schema's leading `/properties`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ResourceSchema {
    pub(super) type_name: String,
    primary_identifier: Vec<String>,
    #[serde(default)]
    read_only_properties: Vec<String>,
    #[serde(default)]
    write_only_properties: Vec<String>,
    #[serde(default)]
    create_only_properties: Vec<String>,
    handlers: Option<Object>,
}

impl ResourceSchema {
    pub(super) fn new(schema: &Value) -> Result<Self, String> {
        let mut schema =
            Self::deserialize(schema).map_err(|error| format!("`schema` is no resource schema: {error}"))?;
        if schema.primary_identifier.is_empty() {
            return Err("`schema` has an empty primaryIdentifier".into());
        }
        let lists = [
            &mut schema.primary_identifier,
            &mut schema.read_only_properties,
            &mut schema.write_only_properties,
            &mut schema.create_only_properties,
        ];
        for pointer in lists.into_iter().flatten() {
            let inner = pointer.strip_prefix("/properties").filter(|inner| inner.starts_with('/'));
            *pointer = inner
                .ok_or_else(|| format!("`schema` has {pointer:?}, which is not under /properties"))?
                .to_owned();
        }
        Ok(schema)
    }

    pub(super) fn has_handler(&self, name: &str) -> bool {
        self.handlers.as_ref().is_none_or(|handlers| handlers.contains_key(name))
    }

    /// The parts of the primary identifier joined by `|`, as CloudFormation's `Ref` gives them.
    pub(super) fn id_of(&self, model: &Value) -> Option<String> {
        let part = |pointer: &String| model.pointer(pointer).filter(|part| !part.is_null()).map(result::text);
        Some(self.primary_identifier.iter().map(part).collect::<Option<Vec<_>>>()?.join("|"))
    }

    /// Puts the parts of `id` into `model`.
    pub(super) fn identify(&self, mut model: Value, id: &str) -> Value {
        for (pointer, part) in
            self.primary_identifier.iter().zip(id.splitn(self.primary_identifier.len(), '|'))
        {
            let place = pointer.split('/').skip(1).fold(&mut model, |parent, name| {
                if !parent.is_object() {
                    *parent = Object::new().into();
                }
                &mut parent[name]
            });
            if result::text(place) != part {
                *place = part.into();
            }
        }
        model
    }

    /// Why going from `old` to `new` takes a new resource, if it does.
    pub(super) fn needs_replacement(&self, old: &Value, new: &Value) -> Option<String> {
        let differs = |pointer: &&String| select(old, pointer) != select(new, pointer);
        match self.create_only_properties.iter().find(differs) {
            Some(pointer) => Some(format!("{} can be set only at creation", &pointer[1..])),
            None => (!self.has_handler("update")).then(|| "the type has no update handler".to_owned()),
        }
    }

    /// Whether `live` can be seen to have each create-only value that differs from `old` to `new`.
    pub(super) fn has_arrived(&self, old: &Value, new: &Value, live: &Value) -> bool {
        let is_there = |pointer: &String| {
            let wanted = select(new, pointer);
            wanted == select(old, pointer)
                || (wanted == select(live, pointer) && !self.write_only_properties.contains(pointer))
        };
        self.has_handler("update") && self.create_only_properties.iter().all(is_there)
    }

    pub(super) fn secrets<'a>(&self, model: &'a Value) -> Vec<&'a Value> {
        self.write_only_properties.iter().flat_map(|pointer| select(model, pointer)).collect()
    }

    /// What `Fn::GetAtt` can name, and whether `model` had all of it.
    pub(super) fn attributes(&self, model: &Value) -> (Object, bool) {
        let wanted = self.primary_identifier.iter().chain(&self.read_only_properties);
        let wanted =
            wanted.filter(|pointer| !self.write_only_properties.contains(pointer) && !pointer.contains('*'));
        let found: Vec<_> = wanted
            .map(|pointer| Some((pointer[1..].replace('/', "."), model.pointer(pointer)?.clone())))
            .collect();
        let is_complete = found.iter().all(Option::is_some);
        (found.into_iter().flatten().collect(), is_complete)
    }
}

/// The values at `pointer`, in which `*` is every item of a list.
fn select<'a>(model: &'a Value, pointer: &str) -> Vec<&'a Value> {
    pointer.split('/').skip(1).fold(vec![model], |parents, name| {
        let children = parents.into_iter().flat_map(|parent| match parent {
            Value::Array(items) if name == "*" => items.iter().collect(),
            _ => Vec::from_iter(parent.get(name)),
        });
        children.collect()
    })
}

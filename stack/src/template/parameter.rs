//! A parameter's type and constraints.

use fancy_regex::Regex;
use serde_json::{Number, Value};
use stackhand_protocol::{Dialect, Limits};

use super::node::{Entry, Fields, Node};
use crate::problem::{Position, Problem};
use crate::value;

/// The keys after `ConstraintDescription` only shape a console's form.
const KEYS: &[&str] = &[
    "Type",
    "Default",
    "NoEcho",
    "AllowedValues",
    "AllowedPattern",
    "MinLength",
    "MaxLength",
    "MinValue",
    "MaxValue",
    "ConstraintDescription",
    "Description",
    "Label",
    "AssociationProperty",
    "AssociationPropertyMetadata",
    "Confirm",
    "Placeholder",
    "Required",
    "TextArea",
];

#[derive(Debug)]
pub(crate) struct Parameter {
    pub(crate) at: Position,
    pub(crate) no_echo: bool,
    pub(crate) default: Option<Node>,
    item: Item,
    is_list: bool,
    allowed: Option<Vec<Value>>,
    pattern: Option<(String, Regex)>,
    length: [Option<f64>; 2],
    range: [Option<f64>; 2],
    explanation: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Item {
    String,
    Number,
    Boolean,
    Json,
}

impl Parameter {
    pub(super) fn parse(name: &str, entry: &Entry) -> Result<Self, Problem> {
        let fields = entry.value.fields(format!("parameter {name}"), KEYS)?;
        let (item, is_list) = parse_type(fields.require("Type")?)?;
        let no_echo = fields.get("NoEcho").map(|node| {
            boolean(&node.text("NoEcho")?).ok_or_else(|| node.at.problem("NoEcho must be true or false"))
        });
        let allowed = fields.get("AllowedValues").map(|node| node.list("AllowedValues")).transpose()?;
        Ok(Self {
            at: entry.at.clone(),
            no_echo: no_echo.transpose()?.unwrap_or(false),
            default: fields.get("Default").cloned(),
            item,
            is_list,
            allowed: allowed.map(|items| items.iter().map(Node::to_value).collect()),
            pattern: fields.get("AllowedPattern").map(pattern).transpose()?,
            length: [bound(&fields, "MinLength")?, bound(&fields, "MaxLength")?],
            range: [bound(&fields, "MinValue")?, bound(&fields, "MaxValue")?],
            explanation: fields.get("ConstraintDescription").and_then(|node| node.text("").ok()),
        })
    }

    /// Gives `given` the parameter's type. The error completes "parameter X …".
    pub(super) fn accept(&self, given: &Value, dialect: Dialect, limits: &Limits) -> Result<Value, String> {
        let accept = |item: &Value| {
            let item = self.convert(item, dialect, limits)?;
            self.check(&item).map_err(|why| match &self.explanation {
                Some(explanation) => format!("{why}: {explanation}"),
                None => why,
            })?;
            Ok(item)
        };
        match given {
            _ if !self.is_list => accept(given),
            Value::Array(items) => items.iter().map(accept).collect(),
            other => match &*value::text(other).ok_or("must be a list, or text with commas")? {
                // CloudFormation makes one empty item of an empty string, and templates test for it.
                "" if dialect == Dialect::Ros || self.item != Item::String => Ok(Value::Array(Vec::new())),
                text => text.split(',').map(|item| accept(&item.trim().into())).collect(),
            },
        }
    }

    fn convert(&self, given: &Value, dialect: Dialect, limits: &Limits) -> Result<Value, String> {
        let text = value::text(given);
        match (self.item, text) {
            (Item::Json, None) => Ok(given.clone()),
            (Item::Json, Some(text)) if !limits.allows_nesting(text.as_bytes()) => {
                Err(format!("nests deeper than the limit of {} (limits.nesting)", limits.nesting))
            }
            (Item::Json, Some(text)) => {
                serde_json::from_str(&text).map_err(|error| format!("must be JSON: {error}"))
            }
            (_, None) => Err("must be a single value, not a list or a mapping".to_owned()),
            (Item::String, Some(text)) => Ok(text.into()),
            (Item::Boolean, Some(text)) => Ok(boolean(&text).ok_or("must be true or false")?.into()),
            (Item::Number, Some(text)) => {
                let text = text.trim();
                let number = number(text).ok_or("must be a number")?;
                // CloudFormation passes the text on, leading zeros and all.
                let keeps_text = dialect == Dialect::CloudFormation && number.as_str() != text;
                Ok(if keeps_text { text.into() } else { number.into() })
            }
        }
    }

    fn check(&self, item: &Value) -> Result<(), String> {
        let text = value::display(item);
        let amount = text.parse::<f64>().ok().filter(|_| self.item == Item::Number);
        if let Some(allowed) = &self.allowed {
            let allowed: Vec<_> = allowed.iter().map(value::display).collect();
            // Large ids differ in digits that a float does not hold, so only fractions compare as floats.
            let same = |other: &String| {
                *other == text
                    || ((other.contains('.') || text.contains('.'))
                        && amount.is_some()
                        && other.parse().ok() == amount)
            };
            if !allowed.iter().any(same) {
                return Err(format!("must be one of {}", allowed.join(", ")));
            }
        }
        if let Some((source, pattern)) = &self.pattern
            && !pattern.is_match(&text).map_err(|_| format!("takes too long to match against {source}"))?
        {
            return Err(format!("must match {source}"));
        }
        match amount {
            Some(amount) => within(amount, self.range, ""),
            None if self.item == Item::String => {
                within(text.chars().count() as f64, self.length, " characters long")
            }
            None => Ok(()),
        }
    }
}

fn within(amount: f64, bounds: [Option<f64>; 2], unit: &str) -> Result<(), String> {
    match bounds {
        [Some(least), _] if amount < least => Err(format!("must be at least {least}{unit}")),
        [_, Some(most)] if amount > most => Err(format!("must be at most {most}{unit}")),
        _ => Ok(()),
    }
}

fn parse_type(node: &Node) -> Result<(Item, bool), Problem> {
    let name = node.text("Type")?;
    let inner = name.strip_prefix("List<").and_then(|rest| rest.strip_suffix('>'));
    let item = match inner.unwrap_or(&name) {
        "CommaDelimitedList" if inner.is_none() => return Ok((Item::String, true)),
        "String" => Item::String,
        "Number" => Item::Number,
        "Boolean" => Item::Boolean,
        "Json" => Item::Json,
        // The id of something in the cloud, or a value kept there. Here the caller gives the value itself.
        cloud if cloud.starts_with("AWS::") || cloud.starts_with("ALIYUN::") => {
            return Ok((Item::String, name.contains("List")));
        }
        _ => {
            let types = "String, Number, Boolean, Json, CommaDelimitedList or List<Number>";
            return Err(node.at.problem(format!("{name:?} is not a parameter type; use {types}")));
        }
    };
    Ok((item, inner.is_some()))
}

fn pattern(node: &Node) -> Result<(String, Regex), Problem> {
    let source = node.text("AllowedPattern")?;
    let whole = Regex::new(&format!(r"\A(?:{source})\z"))
        .map_err(|error| node.at.problem(format!("AllowedPattern is not a regular expression: {error}")))?;
    Ok((source, whole))
}

fn bound(fields: &Fields, key: &str) -> Result<Option<f64>, Problem> {
    let read = |node: &Node| {
        let amount = number(&node.text(key)?).and_then(|number| number.as_f64());
        amount.ok_or_else(|| node.at.problem(format!("{key} must be a number")))
    };
    fields.get(key).map(read).transpose()
}

fn boolean(text: &str) -> Option<bool> {
    text.trim().to_ascii_lowercase().parse().ok()
}

/// Also reads `+5`, `007` and `.5`, which JSON does not.
fn number(text: &str) -> Option<Number> {
    let whole = || text.parse().ok().and_then(Number::from_i128);
    let fraction = || text.parse().ok().and_then(Number::from_f64);
    text.parse::<Number>().ok().or_else(whole).or_else(fraction).filter(|number| number.as_f64().is_some())
}

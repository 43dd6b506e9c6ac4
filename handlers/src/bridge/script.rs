//! The bridge's contract with a script: the event in variables, and the reply's fields on stdout.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use stackhand_protocol::{Limits, Object, RequestType};

use crate::process::Program;
use crate::style::outcome_of_reply;
use crate::transcript::Transcript;
use crate::{Call, Handler, HandlerResult};
use crate::{exec, result};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Filter {
    pub(super) resource_type: Option<String>,
    pub(super) service_token: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Script {
    pub(super) create: String,
    pub(super) update: String,
    pub(super) delete: String,
    pub(super) flatten: bool,
}

/// The sections of a bridge's configuration.
#[derive(Debug, Clone)]
pub struct Scripts(pub(super) BTreeMap<Filter, Script>);

impl Scripts {
    pub(crate) fn handler(&self, dir: PathBuf, limits: Limits) -> Arc<dyn Handler> {
        Arc::new(Runner { scripts: self.clone(), dir, limits })
    }

    fn find(&self, call: &Call) -> Option<&Script> {
        let (kind, token) =
            (Some(call.resource_type()), call.properties().get("ServiceToken").and_then(Value::as_str));
        [(kind, token), (kind, None), (None, token), (None, None)].into_iter().find_map(|(kind, token)| {
            self.0.get(&Filter { resource_type: kind.map(Into::into), service_token: token.map(Into::into) })
        })
    }
}

struct Runner {
    scripts: Scripts,
    dir: PathBuf,
    limits: Limits,
}

#[async_trait]
impl Handler for Runner {
    async fn handle(&self, call: &Call) -> HandlerResult {
        let script = self
            .scripts
            .find(call)
            .ok_or("No section of the bridge's configuration has this ServiceToken")?;
        let action = match call.request_type() {
            RequestType::Create => &script.create,
            RequestType::Update => &script.update,
            RequestType::Delete => &script.delete,
        };
        let mut program = Program::new(vec!["/bin/sh".into(), "-c".into(), action.clone()], self.dir.clone());
        let event = Value::Object(call.to_json().into());
        if script.flatten {
            flatten("Event", &event, &mut program);
        } else {
            program.set("EventProperties", event.to_string());
        }
        let transcript = Transcript::of(call);
        let exit = exec::run(&program, &[], &self.limits, &transcript).await?;
        let printed = result::parse(&exit.stdout, &self.limits);
        printed.iter().for_each(|printed| result::hide_secrets(printed, &transcript));
        let mut reply = Object::new();
        reply.insert("Status".into(), if exit.succeeded() { "SUCCESS" } else { "FAILED" }.into());
        let has_failed = !exit.succeeded();
        let reason = if has_failed { exit.explain(&transcript) } else { result::see_the_log(call) };
        reply.insert("Reason".into(), reason.into());
        // The fields that the script printed override those that follow from its exit status, even Status.
        match printed {
            Ok(Value::Object(printed)) => reply.extend(printed),
            Ok(Value::Null) => {}
            _ if has_failed => {}
            Ok(_) => return Err("The script's output must be empty, or one JSON object".into()),
            Err(why) => return Err(why.into()),
        }
        Ok(outcome_of_reply(reply.into(), &transcript)?)
    }
}

fn flatten(name: &str, value: &Value, program: &mut Program) {
    match value {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, value)| flatten(&format!("{name}_{key}"), value, program))
        }
        // Such a key would set a different variable.
        _ if name.contains('=') => {}
        Value::String(text) => program.set(name, text),
        other => program.set(name, python_2(other)),
    }
}

/// Scripts parse lists as the bridge wrote them, such as `[u'a', u'b']`.
fn python_2(value: &Value) -> String {
    let joined = |items: Vec<String>| items.join(", ");
    match value {
        Value::Null => "None".into(),
        Value::Bool(flag) => if *flag { "True" } else { "False" }.into(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => unicode_literal(text),
        Value::Array(items) => format!("[{}]", joined(items.iter().map(python_2).collect())),
        Value::Object(fields) => {
            let pairs =
                fields.iter().map(|(key, value)| format!("{}: {}", unicode_literal(key), python_2(value)));
            format!("{{{}}}", joined(pairs.collect()))
        }
    }
}

fn unicode_literal(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let escape = |c: char| match c {
        _ if c == quote => format!("\\{c}"),
        '\\' | '\n' | '\r' | '\t' => c.escape_default().to_string(),
        ' '..='~' => c.to_string(),
        '\0'..='\u{ff}' => format!("\\x{:02x}", u32::from(c)),
        '\u{100}'..='\u{ffff}' => format!("\\u{:04x}", u32::from(c)),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("u{quote}{}{quote}", text.chars().map(escape).collect::<String>())
}

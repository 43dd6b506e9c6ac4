//! Runs the providers of registered types.

use std::sync::Arc;

use serde_json::Value;
use stackhand_protocol::{MAX_REPLY_BYTES, Object, Outcome};
use stackhand_store::stacks::{RegisteredType, TypeVersion};
use tokio::sync::Semaphore;

use super::loaded::{Code, Held};
use super::{Failure, Hosted};
use crate::Call;
use crate::handlers::{Kind, Provider, Settings, Style};

/// Apart from the package's own files, one of which may have any usual name.
const SCHEMA_FILE: &str = ".stackhand-schema.json";

impl Hosted {
    /// The version in force of the call's type.
    pub(super) async fn provider(&self, call: &Call) -> Result<Held, Failure> {
        self.check_enabled()?;
        let name = call.resource_type();
        let registered = self.store()?.hosted::<RegisteredType>(name).await?;
        let version = registered.and_then(|(mut registered, _)| registered.versions.pop());
        let version = version.ok_or_else(|| format!("{name} is no longer registered"))?;
        self.loaded.get(name, &version.package, self.load_provider(name, &version)).await
    }

    async fn load_provider(&self, name: &str, version: &TypeVersion) -> Result<Code, Failure> {
        let folder = self.unpack(&version.package, true).await?;
        let schema = folder.path().join(SCHEMA_FILE);
        let mut file = tokio::fs::File::create_new(&schema).await?.into_std().await;
        std::io::Write::write_all(&mut file, version.schema.to_string().as_bytes())?;
        let kind = match &version.runtime {
            runtime if runtime.starts_with("python") => Kind::Python,
            runtime if runtime.starts_with("nodejs") => Kind::Node,
            _ => Kind::Bootstrap,
        };
        let settings = Settings {
            resource_type: name.to_owned(),
            kind,
            style: Some(Style::Provider),
            command: (kind == Kind::Bootstrap).then(|| vec!["./bootstrap".to_owned()]),
            entry: Some(version.entrypoint.clone()),
            schema: Some(schema),
            ..Settings::default()
        };
        let provider = Arc::new(Provider::new(&settings, folder.path(), &self.limits)?);
        Ok(Code {
            handler: provider.clone(),
            provider: Some(provider),
            places: Semaphore::new(0),
            is_warm: false.into(),
            _folder: folder,
        })
    }

    /// A whole model may not fit in a reply, so only what differs from the call's properties goes back.
    pub(super) async fn read(
        &self,
        call: &Call,
        physical_id: &str,
        ignore: &[String],
    ) -> Result<Outcome, Failure> {
        let code = self.provider(call).await?;
        let model =
            code.provider.as_ref().ok_or("Only a registered type can be read")?.read(physical_id).await?;
        let mut data = Object::new();
        if let Some(model) = model {
            let mut changed = Vec::new();
            compare(&call.properties().clone().into(), &model, String::new(), ignore, &mut changed);
            let (total, mut room) = (changed.len(), MAX_REPLY_BYTES * 3 / 4);
            changed.retain(|(pointer, read)| {
                room.checked_sub(pointer.len() + read.to_string().len() + 4).map(|left| room = left).is_some()
            });
            data.extend((total > changed.len()).then(|| ("More".to_owned(), (total - changed.len()).into())));
            data.insert("Changed".to_owned(), changed.into_iter().collect());
        }
        Ok(Outcome::Done { physical_id: None, data, no_echo: true })
    }
}

/// Only what was applied counts: a provider may add defaults, and may give a number back as text.
fn compare(
    applied: &Value,
    read: &Value,
    pointer: String,
    ignore: &[String],
    changed: &mut Vec<(String, Value)>,
) {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    match (applied, read) {
        _ if ignore.contains(&pointer) => {}
        (Value::Object(applied), Value::Object(_) | Value::Null) => {
            for (key, inner) in applied {
                compare(
                    inner,
                    &read[key],
                    format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1")),
                    ignore,
                    changed,
                );
            }
        }
        (Value::Array(applied), Value::Array(read)) if applied.len() == read.len() => {
            for (index, (applied, read)) in applied.iter().zip(read).enumerate() {
                compare(applied, read, format!("{pointer}/{index}"), ignore, changed);
            }
        }
        _ if text(applied) == text(read)
            || (applied.is_f64() || read.is_f64()) && applied.as_f64() == read.as_f64() => {}
        _ => changed.push((pointer, read.clone())),
    }
}

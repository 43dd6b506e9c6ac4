//! Turns a step into an operation of the dispatcher, and its reply into an answer.

use std::time::Duration;

use serde_json::{Value, json};
use stackhand_dispatcher::{Code, Problem, Submission};
use stackhand_protocol::{Backoff, Object, Reply, RequestType, ServiceToken, Status, Timestamp};
use stackhand_store::hosted::Target;

use super::{Engine, Result};
use crate::catalog::{stub_id, zipped_code};
use crate::machine::Answer;
use crate::state::{Kind, Spec, Step};
use crate::template::Identity;
use crate::value;

impl Engine {
    /// Safe to repeat: the step's RequestId names one operation.
    pub(super) async fn perform(&self, identity: &Identity, name: &str, step: &Step) -> Answer {
        if step.spec.kind == Kind::Stub {
            let data = step.spec.properties.as_object().cloned().unwrap_or_default();
            return Answer::Done {
                physical_id: stub_id(name, &step.spec.properties),
                data,
                no_echo: Vec::new(),
            };
        }
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
        loop {
            let sent = async { self.exchange(self.body(identity, name, step).await?).await };
            match sent.await {
                Ok(reply) => return self.answer(step.spec.kind, &reply),
                Err(problem)
                    if problem.code == Code::STORE_UNAVAILABLE || problem.code == Code::TOO_MANY_PENDING =>
                {
                    tokio::time::sleep(backoff.next_delay()).await;
                }
                Err(problem) => return Answer::Failed { reason: problem.detail, physical_id: None },
            }
        }
    }

    /// Submits `body`, unless an earlier writer has, and waits for the reply.
    pub(super) async fn exchange(&self, body: Value) -> Result<Reply> {
        let stack_id = value::display(&body["StackId"]);
        let submission = Submission::new(if let Value::Object(body) = body { body } else { Object::new() })?;
        let request_id = submission.request_id().to_owned();
        match self.dispatcher.submit(submission).await {
            Err(problem) if problem.code != Code::REQUEST_ID_REUSED => return Err(problem),
            _ => {}
        }
        let record = self.dispatcher.wait(&request_id, Some(&stack_id), Duration::from_secs(3600)).await?;
        record.reply().cloned().ok_or_else(|| Code::STORE_UNAVAILABLE.because("the request has no reply yet"))
    }

    /// What every request of this resource has. It goes to the workers' queue unless that is changed.
    pub(super) fn envelope(&self, identity: &Identity, name: &str, spec: &Spec) -> Value {
        let mut body = json!({
            "ServiceToken": self.queue,
            "Dialect": identity.dialect,
            "StackId": identity.id,
            "StackName": identity.name,
            "LogicalResourceId": name,
            "ResourceType": spec.resource_type,
            "Timeout": spec.timeout_seconds.min(identity.dialect.max_timeout().as_secs()),
        });
        if identity.dialect == stackhand_protocol::Dialect::Ros {
            body["RegionId"] = identity.region.as_str().into();
            body["ResourceOwnerId"] = identity.account.as_str().into();
            body["CallerId"] = identity.account.as_str().into();
        }
        body
    }

    async fn body(&self, identity: &Identity, name: &str, step: &Step) -> Result<Value> {
        let Step { request_id, request_type, spec, current } = step;
        let is_ros = identity.dialect == stackhand_protocol::Dialect::Ros;
        let sent = |spec: &Spec| match spec.kind {
            Kind::Custom if is_ros => spec.properties["Parameters"].clone(),
            _ => spec.properties.clone(),
        };
        let mut body = self.envelope(identity, name, spec);
        body["RequestId"] = request_id.as_str().into();
        body["RequestType"] = request_type.as_str().into();
        body["ResourceProperties"] = sent(spec);
        if let Some(current) = current {
            body["PhysicalResourceId"] = current.physical_id.as_str().into();
            if *request_type == RequestType::Update && spec.kind != Kind::Function {
                body["OldResourceProperties"] = sent(&current.spec);
            }
        }
        let target = match spec.kind {
            Kind::Custom => {
                body["HttpConfig"] = if is_ros { spec.properties["HttpConfig"].clone() } else { Value::Null };
                let token = &spec.properties["ServiceToken"];
                let hosted = self.hosted_function(token, identity).await?;
                if hosted.is_none() {
                    body["ServiceToken"] = token.clone();
                }
                hosted
            }
            Kind::Service | Kind::Function => {
                self.detach_code(&mut body["ResourceProperties"], step).await?;
                Some(Target::Deployment {
                    region: identity.region.clone(),
                    account: identity.account.clone(),
                })
            }
            Kind::Registered => Some(Target::Provider),
            Kind::Kyku | Kind::Stub => None,
        };
        if let Some(target) = target {
            body[Target::FIELD] = json!(target);
        }
        Ok(body)
    }

    /// Any other ARN is a function in the cloud.
    async fn hosted_function(&self, token: &Value, identity: &Identity) -> Result<Option<Target>> {
        let Some(Ok(arn @ ServiceToken::Function { .. })) = token.as_str().map(str::parse) else {
            return Ok(None);
        };
        match &self.store().hosted().deployments(&arn.to_string(), &identity.id).await?[..] {
            [] => Ok(None),
            [one] => Ok(Some(Target::Function {
                arn: one.arn.clone(),
                stack_id: one.stack_id.clone(),
                queued_at: Timestamp::now(),
            })),
            _ => Err(Code::INVALID_REQUEST.because(format!("several other stacks have the function {arn}"))),
        }
    }

    /// A zip may be larger than a request, so it goes through the store, under the request's id.
    async fn detach_code(&self, properties: &mut Value, step: &Step) -> Result<()> {
        let Some(encoded) = properties["Code"]["ZipFile"].as_str() else { return Ok(()) };
        if step.request_type != RequestType::Delete {
            let zip =
                zipped_code(encoded).map_err(|why| -> Problem { Code::INVALID_REQUEST.because(why) })?;
            self.store().hosted().put_package(&step.request_id, &zip).await?;
        }
        properties["Code"] = json!({"Stored": true});
        Ok(())
    }

    fn answer(&self, kind: Kind, reply: &Reply) -> Answer {
        let physical_id = reply.physical_id().to_owned();
        if reply.status() == Status::Failed {
            return Answer::Failed {
                reason: reply.reason().unwrap_or_default().to_owned(),
                physical_id: Some(physical_id),
            };
        }
        let mut data = reply.data().clone();
        let mut no_echo = Vec::new();
        if kind == Kind::Kyku && reply.no_echo() {
            no_echo.extend(
                data.iter_mut().filter_map(|(key, value)| self.open_secrets(value).then(|| key.clone())),
            );
        }
        if reply.no_echo() && no_echo.is_empty() {
            no_echo.extend(data.keys().cloned());
        }
        Answer::Done { physical_id, data, no_echo }
    }

    /// Decrypts what a Kyku-style handler marked, for other resources to use. Says whether there was any.
    fn open_secrets(&self, value: &mut Value) -> bool {
        match value {
            Value::Array(items) => items.iter_mut().fold(false, |any, item| self.open_secrets(item) | any),
            Value::Object(entries) => {
                entries.values_mut().fold(false, |any, item| self.open_secrets(item) | any)
            }
            _ => {
                let opened = value.as_str().and_then(|sealed| self.store().keyring().open_text(sealed).ok());
                opened
                    .map(|json| *value = serde_json::from_str(&json).unwrap_or(Value::String(json)))
                    .is_some()
            }
        }
    }
}

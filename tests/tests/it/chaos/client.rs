//! Sends requests as a caller of the API or as a cloud would, and writes down what it is told.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use futures::future::join_all;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use stackhand_protocol::RequestType;
use tokio::time::sleep;

use super::audit::{Answer, Exchange};
use super::queue::{Message, Queue};
use super::workload::{INVENTED_ID, Life, Order, TIMEOUT};
use crate::support::{Engine, Respond, merged};

const PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Client {
    engine: Engine,
    queue: Queue,
    api_urls: Vec<String>,
    journal: String,
    http: reqwest::Client,
    turn: AtomicUsize,
}

/// A request that was accepted, with each copy that went straight to the queue.
pub(super) struct Sent {
    exchange: Exchange,
    messages: Vec<Value>,
}

impl Client {
    pub(super) fn new(engine: Engine, queue: Queue, api_urls: Vec<String>, journal: &Path) -> Self {
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        Self { engine, queue, api_urls, journal: journal.display().to_string(), http, turn: 0.into() }
    }

    pub(super) async fn live(&self, life: &Life) -> Vec<Sent> {
        let create = self.send(life, &life.create, None).await;
        let Some(delete) = &life.delete else { return vec![self.wait(create).await] };
        if life.updates.is_empty() {
            // Times of sending are compared in milliseconds.
            sleep(Duration::from_millis(5)).await;
            let delete = self.send(life, delete, Some(INVENTED_ID)).await;
            return join_all([create, delete].map(|sent| self.wait(sent))).await;
        }
        let create = self.wait(create).await;
        let answer = create.exchange.first_answer().filter(|answer| answer.body["Status"] == "SUCCESS");
        let id = answer.and_then(|answer| answer.body["PhysicalResourceId"].as_str()).unwrap_or(INVENTED_ID);
        let ask = async |order| self.wait(self.send(life, order, Some(id)).await).await;
        let mut all = join_all(life.updates.iter().map(ask)).await;
        all.push(ask(delete).await);
        all.push(create);
        all
    }

    /// Looks once more, for an outcome that has changed or a reply that came late.
    pub(super) async fn conclude(&self, mut sent: Sent) -> Exchange {
        if sent.messages.is_empty() {
            let path = format!("/{}", sent.exchange.order.id);
            let answer = self.call(Method::GET, &path, None).await;
            sent.exchange.answers[0].extend(answer);
        } else {
            sent.exchange.answers = self.replies(&sent.messages);
        }
        sent.exchange
    }

    async fn send(&self, life: &Life, order: &Order, physical_id: Option<&str>) -> Sent {
        let stack_id = match life.is_cloudformation {
            true => "arn:aws:cloudformation:eu-west-1:123456789012:stack/chaos/1",
            false => "chaos",
        };
        let mut request = json!({
            "RequestType": order.kind,
            "RequestId": order.id,
            "StackId": stack_id,
            "ResourceType": life.handler.resource_type(),
            "LogicalResourceId": order.resource,
            "ResourceProperties": order.properties(&self.journal),
        });
        if let Some(id) = physical_id {
            request["PhysicalResourceId"] = id.into();
        }
        if order.kind == RequestType::Update {
            request["OldResourceProperties"] = json!({});
        }
        sleep(order.offset).await;
        let (sent_at, mut messages, mut answers) = (SystemTime::now(), Vec::new(), Vec::new());
        let (queue, deadline) = (life.handler.queue(), sent_at + order.timeout);
        let mut deliver = async |has_own_url: bool| {
            if !life.is_direct {
                let own =
                    json!({"ServiceToken": self.queue.token(queue), "Timeout": order.timeout.as_secs()});
                return answers
                    .extend(self.call(Method::POST, "", Some(&merged(request.clone(), own))).await);
            }
            if has_own_url {
                let url = self.engine.new_url(if life.is_cloudformation { "cfn" } else { "ros" });
                let message = merged(request.clone(), json!({"ResponseURL": url}));
                self.engine.script(&message, vec![Respond::Status(503); order.refused_replies]);
                messages.push(message);
            }
            let (request, deadline) =
                (messages.last().unwrap(), (order.timeout != TIMEOUT).then_some(deadline));
            self.queue.publish(&Message { queue, request, sent_at, deadline }).await;
        };
        if life.is_direct {
            sleep(order.transit).await;
        }
        deliver(true).await;
        let first_accepted_at = SystemTime::now();
        if let Some(duplicate) = order.duplicate {
            sleep(duplicate.after).await;
            deliver(duplicate.has_own_url).await;
        }
        let accepted_at = SystemTime::now();
        let sent_by = match life.is_direct {
            false => first_accepted_at,
            true if self.queue.keeps_time_of_sending() => sent_at,
            true => accepted_at,
        };
        let exchange = Exchange {
            order: order.clone(),
            is_direct: life.is_direct,
            physical_id: physical_id.map(str::to_owned),
            sent: sent_at..=sent_by,
            accepted_at,
            deadline,
            answers: vec![answers],
        };
        Sent { exchange, messages }
    }

    async fn wait(&self, mut sent: Sent) -> Sent {
        let exchange = &mut sent.exchange;
        while exchange.answers.iter().any(Vec::is_empty) && SystemTime::now() < exchange.deadline {
            if exchange.is_direct {
                sleep(PAUSE).await;
                exchange.answers = self.replies(&sent.messages);
            } else {
                let path = format!("/{}?wait=5s", exchange.order.id);
                exchange.answers[0].extend(self.call(Method::GET, &path, None).await);
            }
        }
        sent
    }

    fn replies(&self, messages: &[Value]) -> Vec<Vec<Answer>> {
        let to_one_url = |message| {
            let accepted = self.engine.posts(message).into_iter().filter(|post| post.was_accepted);
            accepted.map(|post| Answer::new(post.at, post.json())).collect()
        };
        messages.iter().map(to_one_url).collect()
    }

    /// Tries the dispatchers in turn until one answers. Gives the operation, if it has its outcome.
    async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Option<Answer> {
        let give_up = SystemTime::now() + TIMEOUT;
        loop {
            let url = &self.api_urls[self.turn.fetch_add(1, Ordering::Relaxed) % self.api_urls.len()];
            let request = self.http.request(method.clone(), format!("{url}/v1/operations{path}"));
            let request = body.into_iter().fold(request, reqwest::RequestBuilder::json);
            let response = async {
                let response = request.timeout(Duration::from_secs(15)).send().await?;
                reqwest::Result::Ok((response.status(), response.json::<Value>().await?))
            };
            match response.await {
                Ok((status, body)) if status.is_success() => {
                    return (body["Status"] != "PENDING").then(|| Answer::new(SystemTime::now(), body));
                }
                // The audit reports an operation that was accepted and then forgotten.
                Ok((StatusCode::NOT_FOUND, body)) => return Some(Answer { at: SystemTime::now(), body }),
                Ok((status, body)) => assert_eq!(status, StatusCode::SERVICE_UNAVAILABLE, "{body}"),
                Err(_) => {}
            }
            assert!(SystemTime::now() < give_up, "no dispatcher answers");
            sleep(PAUSE).await;
        }
    }
}

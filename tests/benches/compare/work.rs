//! The work that everyone gets: add two numbers. A request follows from its number, so none is kept.

use serde::Deserialize;
use serde_json::{Value, json};

const RESOURCES_A_STACK: usize = 20;

/// Each request is the Create of a resource of its own, with ids as random as a cloud's.
#[derive(Clone, Copy)]
pub(crate) struct Work {
    seed: u64,
    pub(crate) count: usize,
    sleep_ms: u64,
}

struct Task {
    request_id: String,
    stack_id: String,
    logical_id: String,
    terms: [i64; 2],
}

/// A reply, or an operation as the API shows it.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Answer<'a> {
    status: &'a str,
    request_id: &'a str,
    stack_id: &'a str,
    logical_resource_id: &'a str,
    physical_resource_id: &'a str,
    data: Data,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Data {
    sum: i64,
}

impl Work {
    pub(crate) fn new(count: usize) -> Self {
        Self { seed: fastrand::u64(..), count, sleep_ms: 0 }
    }

    pub(crate) fn sleeping(self, sleep_ms: u64) -> Self {
        Self { sleep_ms, ..self }
    }

    fn task(&self, number: usize) -> Task {
        let mut own = fastrand::Rng::with_seed(self.seed ^ number as u64);
        let mut stack = fastrand::Rng::with_seed(!self.seed ^ (number / RESOURCES_A_STACK) as u64);
        Task {
            request_id: uuid::Uuid::from_u128(own.u128(..)).to_string(),
            stack_id: uuid::Uuid::from_u128(stack.u128(..)).to_string(),
            logical_id: format!("Sum{}", number % RESOURCES_A_STACK),
            terms: [(); 2].map(|()| own.i64(0..1_000_000)),
        }
    }

    fn fields(&self, number: usize) -> Value {
        let Task { request_id, stack_id, logical_id, terms: [a, b] } = self.task(number);
        json!({
            "RequestType": "Create",
            "RequestId": request_id,
            "StackName": format!("stack-{}", &stack_id[..8]),
            "StackId": stack_id,
            "ResourceType": "Test::Add",
            "LogicalResourceId": logical_id,
            "ResourceProperties": {"A": a, "B": b, "SleepMs": self.sleep_ms},
        })
    }

    /// The message as ROS sends it.
    pub(crate) fn message(&self, number: usize, engine_url: &str) -> String {
        let mut fields = self.fields(number);
        let signature = "c2lnbmVkIGZvciB0aGUgYmVuY2htYXJr";
        fields["ResponseURL"] =
            format!("{engine_url}/{number}?Expires=4102444800&Signature={signature}").into();
        fields["ResourceOwnerId"] = "1234567890123456".into();
        fields["CallerId"] = "1234567890123456".into();
        fields["RegionId"] = "cn-hangzhou".into();
        fields.to_string()
    }

    /// The body for `POST /v1/operations`.
    pub(crate) fn submission(&self, number: usize, token: &str) -> String {
        let mut fields = self.fields(number);
        fields["ServiceToken"] = token.into();
        fields["Timeout"] = 3600.into();
        fields.to_string()
    }

    pub(crate) fn is_answered_by(&self, number: usize, body: &[u8]) -> bool {
        let task = self.task(number);
        serde_json::from_slice::<Answer>(body).is_ok_and(|answer| {
            answer.status == "SUCCESS"
                && answer.request_id == task.request_id
                && answer.stack_id == task.stack_id
                && answer.logical_resource_id == task.logical_id
                && !answer.physical_resource_id.is_empty()
                && answer.data.sum == task.terms.iter().sum::<i64>()
        })
    }
}

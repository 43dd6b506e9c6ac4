//! The loop that promises nothing: no ledger, no deadline, no check and no log.

use futures::StreamExt;
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions};
use lapin::{Connection, ConnectionProperties};
use serde::Deserialize;
use serde_json::json;

use crate::rig::IN_FLIGHT;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Request {
    request_id: String,
    stack_id: String,
    logical_resource_id: String,
    #[serde(rename = "ResponseURL")]
    response_url: String,
    resource_properties: Terms,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Terms {
    a: i64,
    b: i64,
}

#[tokio::main]
pub(crate) async fn run(url: &str, queue: &str) {
    let connection = Connection::connect(url, ConnectionProperties::default()).await.unwrap();
    let channel = connection.create_channel().await.unwrap();
    channel.basic_qos(IN_FLIGHT as u16, BasicQosOptions::default()).await.unwrap();
    let consuming =
        channel.basic_consume(queue.into(), "".into(), BasicConsumeOptions::default(), <_>::default());
    let mut messages = consuming.await.unwrap();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    while let Some(message) = messages.next().await {
        let (message, client) = (message.unwrap(), client.clone());
        tokio::spawn(async move {
            let request: Request = serde_json::from_slice(&message.data).unwrap();
            let reply = json!({
                "Status": "SUCCESS",
                "RequestId": request.request_id,
                "StackId": request.stack_id,
                "LogicalResourceId": request.logical_resource_id,
                "PhysicalResourceId": request.request_id,
                "Data": {"Sum": request.resource_properties.a + request.resource_properties.b},
            });
            client.post(request.response_url).json(&reply).send().await.unwrap().error_for_status().unwrap();
            message.ack(BasicAckOptions::default()).await.unwrap();
        });
    }
}

//! The whole fleet, on RabbitMQ and PostgreSQL.

use std::collections::HashSet;

use futures::future::join_all;
use serde_json::json;

use crate::support::{Api, Output, Pool, assert_has, eventually, operation, peer_path, unique};

#[tokio::test]
async fn two_dispatchers_and_two_workers_answer_a_thousand_operations_at_once() {
    crate::support::allow_many_connections();
    let pool = Pool::with_store().await;
    let (database, topic) = (pool.database.as_ref().unwrap(), format!("topic:{}", unique("topic")));
    // Every reply goes to the first dispatcher, so the second must be woken through the store.
    let first = pool.dispatcher().await;
    let config = database.dispatcher_config(&pool.broker.url) + &format!("public_url = '{}'", first.url);
    let second = pool.sandbox.start("dispatcher", &config).await;
    let config = format!(
        "{}[amqp]\nurl = '{}'\n[worker]\nallow_response_urls = ['{}']\n\
         queues = ['{}', {{ queue = 'queue:{}', topic = '{topic}', types = ['Test::Puppet'] }}]",
        database.config(),
        pool.broker.url,
        first.url,
        pool.broker.token(),
        unique("bound"),
    );
    let workers = join_all([(); 2].map(|()| pool.sandbox.start("worker", &config))).await;

    let (apis, tokens) = ([first.api(), second.api()], [pool.broker.token(), topic.clone()]);
    let run = |n: usize| {
        let properties = pool.sandbox.journalled(json!({"A": n, "B": 1000 * n}));
        apis[n % 2]
            .run(json!({"ServiceToken": tokens[n / 2 % 2], "Timeout": 600, "ResourceProperties": properties}))
    };
    let operations = join_all((0..1000).map(run)).await;
    for (n, operation) in operations.iter().enumerate() {
        assert_eq!(
            (&operation["Status"], &operation["Data"]["Sum"]),
            (&json!("SUCCESS"), &json!(1001 * n)),
            "{operation}"
        );
    }
    let served_by: HashSet<_> =
        operations.iter().map(|operation| operation["Data"]["Pid"].as_u64().unwrap()).collect();
    assert_eq!(served_by, workers.iter().map(|worker| worker.pid.into()).collect());
    assert_eq!(pool.sandbox.journal("start").len(), 1000);

    let unbound =
        first.api().run(json!({"ServiceToken": topic, "ResourceType": "Custom::Echo", "Timeout": 600})).await;
    assert_has(&unbound["Reason"], "Custom::Echo");
}

#[tokio::test]
async fn a_request_in_the_vendors_form_from_an_outside_client_is_answered_at_its_url() {
    let pool = Pool::without_store().await;
    let worker = pool.worker("").await;
    let request = json!({
        "RequestType": "Create",
        "RequestId": "an id with spaces, as in the sample",
        "ResponseURL": pool.engine.new_url("ros"),
        "InnerResponseURL": "a placeholder that is no URL",
        "ResourceType": "Custom::Echo",
        "LogicalResourceId": "a name in a template",
        "StackId": "a stack",
        "StackName": "its name",
        "ResourceOwnerId": "an owner",
        "CallerId": "a caller",
        "RegionId": "a region",
        "ResourceProperties": {"text": "a", "list": ["b"], "map": {"c": "d"}},
    });
    let publish = "import pika, sys\n\
        url, queue, body = sys.argv[1:]\n\
        with pika.BlockingConnection(pika.URLParameters(url)) as connection:\n\
        \x20   channel = connection.channel()\n\
        \x20   channel.confirm_delivery()\n\
        \x20   channel.basic_publish('', queue, body, mandatory=True)";
    let mut pika = tokio::process::Command::new(peer_path("venv/bin/python"));
    Output::of(pika.args(["-c", publish, &pool.broker.url, &pool.broker.queue, &format!("{request:#}")]))
        .await
        .exited(0);

    let reply = pool.engine.reply(&request).await;
    assert_eq!((&reply["Status"], &reply["Data"]), (&json!("SUCCESS"), &request["ResourceProperties"]));
    assert_eq!(worker.log().matches("the ledger is in memory").count(), 1);
}

#[tokio::test]
async fn a_trace_runs_from_the_api_through_the_queue_to_the_handler() {
    const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
    let pool = Pool::with_store().await;
    let collector = json!({"ResponseURL": format!("{}/v1/traces", pool.engine.url)});
    let telemetry = format!("\n[telemetry]\notlp_endpoint = '{}'\n", pool.engine.url);
    let config = pool.database.as_ref().unwrap().dispatcher_config(&pool.broker.url) + &telemetry;
    let dispatcher = pool.sandbox.start("dispatcher", &config).await;
    let spy =
        "[[handler]]\ntype = 'Custom::Spy'\nkind = 'exec'\ncommand = ['sh', '-c', 'cat > seen; exit 1']";
    let _worker = pool.worker_for(&dispatcher.url, &format!("{spy}{telemetry}")).await;

    let body = operation(json!({"ServiceToken": pool.broker.token(), "ResourceType": "Custom::Spy"}));
    let submit = dispatcher.api().request(reqwest::Method::POST, "/v1/operations?wait=90s").json(&body);
    Api::send(submit.header("traceparent", format!("00-{TRACE}-b7ad6b7169203331-01"))).await;
    let exports = eventually("two exports", async || {
        Some(pool.engine.posts(&collector)).filter(|posts| posts.len() == 2)
    })
    .await;
    let span = |name: &str| {
        let mut spans =
            exports.iter().map(|post| post.json()["resourceSpans"][0]["scopeSpans"][0]["spans"][0].clone());
        spans.find(|span| span["name"] == name).unwrap()
    };
    let (outer, inner) = (span("operation"), span("handler"));
    assert_eq!([&outer["traceId"], &outer["parentSpanId"]], [TRACE, "b7ad6b7169203331"]);
    assert_eq!([&inner["traceId"], &inner["parentSpanId"]], [&outer["traceId"], &outer["spanId"]]);
    assert_eq!(inner["status"]["code"], 2);
    assert_has(pool.sandbox.read("seen"), &format!("00-{TRACE}-{}-01", inner["spanId"].as_str().unwrap()));

    // OpenTelemetry's own schema refuses any field that it does not know.
    let parse = "import sys\n\
        from google.protobuf.json_format import Parse\n\
        from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest as Export\n\
        span = Parse(sys.argv[1], Export()).resource_spans[0].scope_spans[0].spans[0]\n\
        assert 1e18 < span.start_time_unix_nano <= span.end_time_unix_nano < 1e19 and span.attributes";
    for export in exports {
        let mut python = tokio::process::Command::new(peer_path("venv/bin/python"));
        Output::of(python.args(["-c", parse, &export.json().to_string()])).await.exited(0);
    }
}

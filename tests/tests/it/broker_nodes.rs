//! Several URLs in `amqp.url`.

use std::net::TcpListener;

use serde_json::json;

use crate::support::{
    Broker, Engine, Pool, PrivateServer, Sandbox, amqp_url, assert_has, eventually, free_port, until,
};

fn url_at(port: u16) -> String {
    format!("amqp://user:canary@127.0.0.1:{port}/%2f")
}

#[tokio::test]
async fn a_fleet_passes_over_nodes_that_are_down_or_silent() {
    let pool = Pool::with_store().await;
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let urls = [url_at(free_port()), url_at(silent.local_addr().unwrap().port()), amqp_url()];

    let as_one_string = pool.database.as_ref().unwrap().dispatcher_config(&urls.join(", "));
    let dispatcher = pool.sandbox.start("dispatcher", &as_one_string).await;
    let as_a_list = pool
        .worker_config("")
        .replace(&format!("'{}'", amqp_url()), &format!("{urls:?}"))
        .replace(&pool.engine.url, &dispatcher.url);
    let worker = pool.sandbox.start("worker", &as_a_list).await;

    assert_eq!(dispatcher.api().run(json!({"ServiceToken": pool.broker.token()})).await["Status"], "SUCCESS");
    assert!(!(worker.log() + &dispatcher.log()).contains("canary"));
}

#[tokio::test]
async fn a_worker_moves_on_when_its_node_dies() {
    let (pool, mut first) = tokio::join!(Pool::without_store(), PrivateServer::rabbitmq(""));
    let config = pool.worker_config("").replace(&amqp_url(), &format!("{},{}", first.url(), amqp_url()));
    let _worker = pool.sandbox.start("worker", &config).await;
    let request = pool.engine.ros(json!({}));
    Broker::connect(&first.url(), &pool.broker.queue).await.publish(&request).await;
    assert_eq!(pool.engine.reply(&request).await["Status"], "SUCCESS");

    first.crash().await;
    // The two brokers are no cluster, so the worker has to declare its queue on the second.
    let request = pool.engine.ros(json!({}));
    let body = request.to_string();
    until("the queue", async || pool.broker.publish_bytes(body.as_bytes(), &[]).await.is_ok()).await;
    assert_eq!(pool.engine.reply(&request).await["Status"], "SUCCESS");
}

#[tokio::test]
async fn a_worker_that_cannot_connect_says_why_and_shows_no_password() {
    let (sandbox, engine, broker) = (Sandbox::new(), Engine::start().await, Broker::shared().await);
    let (real, closed) = (url::Url::parse(&amqp_url()).unwrap().port().unwrap(), free_port());
    let down = format!("RabbitMQ at 127.0.0.1:{closed}");
    for (urls, causes) in [
        (format!("{},{}", url_at(closed), url_at(real)), [&down, "ACCESS_REFUSED"]),
        // The second URL lacks its scheme, so the broker is asked for a virtual host with a password in it.
        (format!("{},user:canary@127.0.0.1", amqp_url()), ["RabbitMQ at amqp.url:", "Percent-encode"]),
        // A password with a bare @ and /, whose middle reads as a host.
        (
            format!("{},amqp://guest:guest@127.0.0.1:{real}/canary@127.0.0.1", url_at(closed)),
            [&down, "RabbitMQ at amqp.url[1]:"],
        ),
    ] {
        let config = broker.worker_config(&engine).replace(&amqp_url(), &urls) + "[log]\nlevel = 'debug'\n";
        let worker = sandbox.spawn("worker", &config).await;
        let says_why =
            async || Some(worker.readiness().await.to_string()).filter(|why| why.contains(causes[0]));
        let readiness = eventually("the worker to say why it is not ready", says_why).await;
        assert_has(&readiness, causes[1]);
        until("the log to say why", async || worker.log().contains(causes[0])).await;
        let shown = readiness + &worker.log();
        assert!(!shown.contains("canary"), "{shown}");
    }
}

#[tokio::test]
async fn config_check_refuses_a_malformed_value_without_quoting_it() {
    let sandbox = Sandbox::new();
    for (file, config, cause) in [
        ("s.toml", "amqp.url = []", "amqp.url is an empty list"),
        ("s.toml", "amqp.url = ['amqp://127.0.0.1', 'u:canary@127.0.0.1']", "amqp.url[1] is not"),
        ("s.toml", "amqp.url = [['amqp://u:canary@127.0.0.1']]", "must be a URL or a list of URLs"),
        ("s.toml", "amqp.url = {first = 'amqp://u:canary@127.0.0.1'}", "must be a URL or a list of URLs"),
        ("s.toml", "amqp.url = 'amqp://127.0.0.1/%2f amqp://u:canary@127.0.0.1'", "with commas between"),
        ("s.toml", "amqp.url = '[\"amqp://u:canary@127.0.0.1\"]'", "amqp.url is not"),
        // Here the comma ends the value, and the second URL becomes a key.
        ("s.yaml", "amqp: {url: amqp://127.0.0.1,amqp://u:canary@127.0.0.1}", "amqp"),
    ] {
        sandbox.write(file, config);
        let said = sandbox.run(&["config", "check", "-c", file]).await.exited(2).stderr;
        assert!(said.contains(cause) && !said.contains("canary"), "{config}\n{said}");
    }
}

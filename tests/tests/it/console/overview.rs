//! `/v1/overview`

use serde_json::json;

use crate::support::{Broker, Engine, Sandbox, assert_has, eventually, new_database, until};

#[tokio::test]
async fn the_overview_covers_other_processes_and_puts_the_nearest_deadline_first() {
    let (sandbox, broker, engine) = (Sandbox::new(), Broker::shared().await, Engine::start().await);
    let database = new_database().await;
    let config = database.dispatcher_config(&broker.url);
    let (sender, watcher) =
        tokio::join!(sandbox.start("dispatcher", &config), sandbox.start("dispatcher", &config));
    let worker = broker.worker_config(&engine).replace(&engine.url, &sender.url);
    let _worker = sandbox.start("worker", &format!("{}{worker}concurrency = 2\n", database.config())).await;

    let (api, token) = (sender.api(), broker.token());
    api.run(json!({"ServiceToken": token})).await;
    api.run(json!({"ServiceToken": token, "ResourceProperties": {"Panic": "no"}})).await;
    let hang = json!({"Gate": sandbox.path("never")});
    for (id, timeout) in [("later", 3000), ("sooner", 2000)] {
        api.submit(
            json!({"ServiceToken": token, "RequestId": id, "Timeout": timeout, "ResourceProperties": hang}),
        )
        .await;
        until("its attempt", async || api.show(id).await["Attempts"] == 1).await;
    }

    let overview = eventually("a heartbeat with both slots busy", async || {
        Some(watcher.api().get("/v1/overview?window=15m").await)
            .filter(|seen| seen["Workers"][0]["BusySlots"] == 2)
    })
    .await;
    let (total, queue, nearest) = (&overview["Total"], &overview["Queues"][0], &overview["NearestDeadlines"]);
    assert_eq!(
        json!([total["Succeeded"], total["Failed"], total["Pending"], overview["Pending"]]),
        json!([1, 1, 2, 2])
    );
    assert_eq!(
        json!([queue["ServiceToken"], queue["Workers"], queue["Waiting"], queue["InHand"]]),
        json!([token, 1, 0, 2])
    );
    assert_eq!(queue["OldestAt"], nearest[1]["CreatedAt"]);
    assert_eq!([&nearest[0]["RequestId"], &nearest[1]["RequestId"]], ["sooner", "later"]);
    assert_has(&nearest[0]["WaitingFor"], "the handler");
    assert_has(&overview["Workers"][0]["Handlers"], "Test::Puppet");
}

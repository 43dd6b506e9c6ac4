//! What a stack receives, from a real worker on RabbitMQ.

use serde_json::{Value, json};

use crate::support::{Engine, Pool, Respond, assert_has, merged, returning, until};

/// A Create whose successful reply has `bytes` bytes, most of them `filler`.
async fn create_with_reply_of(pool: &Pool, bytes: usize, filler: &str) -> Value {
    let result =
        |big: &str| returning(json!({"PhysicalResourceId": "real-1", "Data": {"Small": "s", "Big": big}}));
    let empty = pool.engine.cloudformation(result(""));
    pool.broker.publish(&empty).await;
    let room = bytes - pool.engine.accepted(&empty).await.body.len();
    pool.engine
        .cloudformation(result(&(filler.repeat(room / filler.len()) + &"x".repeat(room % filler.len()))))
}

async fn assert_limit_is_4096_bytes(filler: &str) {
    let pool = Pool::without_store().await;
    let _worker = pool.worker("").await;
    let fits = create_with_reply_of(&pool, 4096, filler).await;
    assert_eq!(pool.ask(&fits).await["Data"], fits["ResourceProperties"]["Results"][0]["Data"]);
    let posted = pool.engine.accepted(&fits).await;
    assert_eq!((posted.body.len(), posted.headers["content-length"].to_str().unwrap()), (4096, "4096"));

    let reply = pool.ask(&create_with_reply_of(&pool, 4097, filler).await).await;
    assert_eq!(
        (&reply["Status"], &reply["PhysicalResourceId"], reply.get("Data")),
        (&json!("FAILED"), &json!("real-1"), None)
    );
    assert_has(&reply["Reason"], "4097 bytes, over the limit of 4096. Largest keys in Data: Big (");
}

#[tokio::test]
async fn case_01_a_reply_one_byte_too_large_fails_and_keeps_the_real_id() {
    assert_limit_is_4096_bytes("x").await;
}

#[tokio::test]
async fn case_02_a_long_reason_is_shortened_in_the_reply_and_whole_in_the_log() {
    let pool = Pool::without_store().await;
    let worker = pool.worker("").await;
    let reason = "界".repeat(3000);
    let request = pool.engine.ros(returning(json!({"Status": "FAILED", "Reason": reason})));
    let reply = pool.ask(&request).await;
    assert!(reason.starts_with(reply["Reason"].as_str().unwrap().strip_suffix('…').unwrap()));
    assert!((4094..=4096).contains(&pool.engine.accepted(&request).await.body.len()));
    assert_has(worker.log(), &reason);
}

#[tokio::test]
async fn case_03_length_is_counted_in_bytes() {
    assert_limit_is_4096_bytes("é界").await;
}

#[tokio::test]
async fn case_04_colour_codes_and_control_characters_leave_the_reason() {
    let pool = Pool::without_store().await;
    let _worker = pool.worker("").await;
    let reason = "\u{1b}[1;31merror\u{1b}[0m:\r\n\t\u{1b}]8;;https://docs.test\u{1b}\\no\0 disk\u{7}\n";
    let reply =
        pool.ask(&pool.engine.cloudformation(returning(json!({"Status": "FAILED", "Reason": reason})))).await;
    assert_eq!(reply["Reason"], "error: no disk");
}

#[tokio::test]
async fn case_05_an_update_without_an_id_keeps_the_incoming_one_on_any_worker() {
    let pool = Pool::without_store().await;
    let mut first = pool.worker("").await;
    let create = pool.engine.cloudformation(json!({}));
    let created = pool.ask(&create).await;
    first.kill().await;

    let _second = pool.worker("").await;
    let id = &created["PhysicalResourceId"];
    let updated = pool
        .ask(&pool.engine.after(&create, json!({"RequestType": "Update", "PhysicalResourceId": id})))
        .await;
    assert_ne!(updated["Data"]["Pid"], created["Data"]["Pid"]);
    assert_eq!((&updated["Status"], &updated["PhysicalResourceId"]), (&json!("SUCCESS"), id));
}

#[tokio::test]
async fn case_06_a_failed_update_and_every_delete_carry_the_incoming_id() {
    let pool = Pool::without_store().await;
    let _worker = pool.worker("").await;
    for (request_type, result) in [
        ("Update", json!({"Status": "FAILED", "Reason": "no"})),
        ("Update", json!({"Status": "FAILED", "Reason": "no", "PhysicalResourceId": "db-2"})),
        ("Delete", json!({"Status": "FAILED", "Reason": "no", "PhysicalResourceId": "db-2"})),
        ("Delete", json!({"Status": "SUCCESS", "PhysicalResourceId": "db-2"})),
    ] {
        let changes = merged(
            returning(result.clone()),
            json!({"RequestType": request_type, "PhysicalResourceId": "db-1"}),
        );
        for request in [pool.engine.cloudformation(changes.clone()), pool.engine.ros(changes)] {
            let reply = pool.ask(&request).await;
            assert_eq!((&reply["Status"], &reply["PhysicalResourceId"]), (&result["Status"], &json!("db-1")));
        }
    }
}

#[tokio::test]
async fn case_07_a_failed_create_has_an_id_and_its_true_reason() {
    let pool = Pool::without_store().await;
    let _worker = pool.worker("").await;
    for id in [json!(null), json!("")] {
        let result =
            json!({"Status": "FAILED", "Reason": "quota reached", "PhysicalResourceId": id, "Data": null});
        let reply = pool.ask(&pool.engine.cloudformation(returning(result))).await;
        assert_eq!(reply["Reason"], "quota reached");
        assert_has(&reply["PhysicalResourceId"], "stackhand-create-failed-");
    }
}

#[tokio::test]
async fn case_08_each_dialect_gets_its_own_method_and_headers_at_the_exact_url() {
    let pool = Pool::without_store().await;
    let _worker = pool.worker("").await;
    let target = "/cfn/arn%3Aaws%3acloudformation%3Astack/a%2Fb%7CDb%7Cid//x?b=2&a=%2B%2f+%3D&X-Amz-Date=20260101T000000Z&e=";
    let cloudformation =
        pool.engine.cloudformation(json!({"ResponseURL": format!("{}{target}", pool.engine.url)}));
    pool.ask(&cloudformation).await;
    let posted = pool.engine.accepted(&cloudformation).await;
    assert_eq!((posted.method.as_str(), posted.target.as_str()), ("PUT", target));
    assert_eq!(posted.headers["content-type"], "");

    let ros = pool.engine.ros(json!({}));
    pool.ask(&ros).await;
    let posted = pool.engine.accepted(&ros).await;
    assert_eq!(
        (posted.method.as_str(), posted.headers["content-type"].to_str().unwrap()),
        ("POST", "application/json")
    );
    httpdate::parse_http_date(posted.headers["date"].to_str().unwrap()).unwrap();
}

#[tokio::test]
async fn case_09_a_reply_is_retried_without_redoing_the_work() {
    for pool in [Pool::without_store().await, Pool::with_store().await] {
        let _worker = pool.worker("").await;
        // Six refusals outlast the quick tries, so the ledger has to schedule the rest.
        let scripts = [vec![Respond::Status(503); 2], vec![Respond::Status(429); 6], vec![Respond::Silence]];
        for (done, script) in scripts.into_iter().enumerate() {
            let properties = pool.sandbox.journalled(json!({"ServiceTimeout": 20}));
            let request = pool.engine.cloudformation(json!({"ResourceProperties": properties}));
            pool.engine.script(&request, script.clone());
            assert_eq!(pool.ask(&request).await["Status"], "SUCCESS");
            let posts = pool.engine.posts(&request);
            assert_eq!(posts.len(), script.len() + 1);
            assert!(posts.iter().all(|post| post.body == posts[0].body));
            assert_eq!(pool.sandbox.journal("start").len(), done + 1);
        }
    }
}

#[tokio::test]
async fn case_09_a_refused_reply_is_counted_logged_and_kept_for_resend() {
    let pool = Pool::with_store().await;
    let (worker, dispatcher) = (pool.worker("").await, pool.dispatcher().await);
    let request =
        pool.engine.cloudformation(json!({"ResourceProperties": pool.sandbox.journalled(json!({}))}));
    let id = request["RequestId"].as_str().unwrap();
    pool.engine.script(&request, [Respond::Status(403)]);
    pool.broker.publish(&request).await;
    let listed = async || dispatcher.api().get("/v1/operations").await["Operations"][0].clone();
    until("the refusal to be recorded", async || listed().await["ReplyError"].is_string()).await;
    assert_has(&listed().await["ReplyError"], "answered 403 Forbidden (AccessDenied)");
    assert_eq!(worker.metric("stackhand_replies_total{result=\"refused\"}").await, 1.0);
    assert_has(worker.log(), "the reply was refused");
    assert_eq!(pool.engine.posts(&request).len(), 1);

    pool.sandbox.run(&["ops", "resend", id, "--url", &dispatcher.url]).await.exited(0);
    assert_eq!(pool.engine.reply(&request).await["Status"], "SUCCESS");
    assert_eq!(pool.sandbox.journal("start").len(), 1);
}

#[tokio::test]
async fn a_redirect_is_not_followed_and_without_a_store_the_message_is_kept() {
    let pool = Pool::without_store().await;
    let _worker = pool.worker("").await;
    let (request, elsewhere) = (pool.engine.ros(json!({})), pool.engine.ros(json!({})));
    pool.engine.script(&request, [Respond::Redirect(elsewhere["ResponseURL"].as_str().unwrap().into())]);
    pool.broker.publish(&request).await;
    let (body, headers) = pool.broker.take_from(&format!("{}.dead", pool.broker.queue)).await;
    assert_eq!(body, request.to_string().as_bytes());
    assert_has(headers, "307 Temporary Redirect");
    assert!(pool.engine.posts(&elsewhere).is_empty());
}

#[tokio::test]
async fn a_request_whose_url_is_not_allowed_is_neither_run_nor_answered() {
    let (pool, stranger) = (Pool::without_store().await, Engine::start().await);
    let _worker = pool.worker("").await;
    let request = stranger.ros(json!({"ResourceProperties": pool.sandbox.journalled(json!({}))}));
    pool.broker.publish(&request).await;
    let (_, headers) = pool.broker.take_from(&format!("{}.dead", pool.broker.queue)).await;
    assert_has(headers, "not covered by worker.allow_response_urls");
    assert!(stranger.posts(&request).is_empty() && pool.sandbox.journal("start").is_empty());
}

#[tokio::test]
async fn an_unreadable_message_is_dead_lettered_whole_and_answered_if_it_can_be() {
    let pool = Pool::without_store().await;
    let worker = pool.worker("").await;
    let dead = format!("{}.dead", pool.broker.queue);
    pool.broker.publish_bytes(b"\xff not JSON", &[]).await.unwrap();
    let (body, headers) = pool.broker.take_from(&dead).await;
    assert_eq!(body, b"\xff not JSON");
    assert_has(headers, "is not valid JSON");

    for (changes, cause) in [
        (json!({"RequestType": "Destroy"}), "RequestType must be Create, Update or Delete"),
        (json!({"ResourceProperties": {"Pad": "x".repeat(1 << 20)}}), "limits.request_size"),
    ] {
        let request = pool.engine.cloudformation(changes);
        let reply = pool.ask(&request).await;
        assert_eq!(reply["Status"], "FAILED");
        assert_has(&reply["Reason"], cause);
        let (body, headers) = pool.broker.take_from(&dead).await;
        assert!(body == request.to_string().as_bytes());
        assert_has(headers, cause);
    }
    until("all three to be counted", async || worker.metric("stackhand_dead_letters_total").await == 3.0)
        .await;
}

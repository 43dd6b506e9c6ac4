use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{eventually, merged, unique};

/// Plays ROS and CloudFormation: it makes requests, and takes their replies as strictly as they do.
#[derive(Clone)]
pub(crate) struct Engine {
    pub(crate) url: String,
    state: Arc<Mutex<Inner>>,
}

#[derive(Default)]
struct Inner {
    /// By path.
    posts: HashMap<String, Vec<Posted>>,
    scripts: HashMap<String, VecDeque<Respond>>,
}

#[derive(Debug, Clone)]
pub(crate) struct Posted {
    pub(crate) method: Method,
    /// Path and query, as they were on the wire.
    pub(crate) target: String,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    pub(crate) at: SystemTime,
    pub(crate) was_accepted: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum Respond {
    Status(u16),
    Redirect(String),
    Silence,
}

impl Engine {
    /// In every URL, and so in no log.
    pub(crate) const SIGNATURE: &str = "s1gnatur3%2Bc4nary%3D";

    pub(crate) async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let engine =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), state: Arc::default() };
        let routes = axum::Router::new().fallback(take).with_state(engine.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        engine
    }

    pub(crate) fn new_url(&self, dialect: &str) -> String {
        format!(
            "{}/{dialect}/arn%3Astack%7C{}?Expires=1&Signature={}",
            self.url,
            unique("r"),
            Self::SIGNATURE
        )
    }

    /// A Create of `Test::Puppet` as ROS sends it, with `changes` put over it.
    pub(crate) fn ros(&self, changes: Value) -> Value {
        let own =
            json!({"ResponseURL": self.new_url("ros"), "StackId": unique("stack"), "StackName": "shop"});
        merged(merged(common_fields(), own), changes)
    }

    /// The same as CloudFormation sends it.
    pub(crate) fn cloudformation(&self, changes: Value) -> Value {
        let stack_id =
            format!("arn:aws:cloudformation:eu-west-1:123456789012:stack/shop/{}", unique("stack"));
        merged(
            merged(common_fields(), json!({"ResponseURL": self.new_url("cfn"), "StackId": stack_id})),
            changes,
        )
    }

    /// The next request for the same resource.
    pub(crate) fn after(&self, earlier: &Value, changes: Value) -> Value {
        let dialect = if earlier["ResponseURL"].as_str().unwrap().contains("/cfn/") { "cfn" } else { "ros" };
        let fresh = json!({"RequestId": unique("request"), "ResponseURL": self.new_url(dialect)});
        merged(merged(earlier.clone(), fresh), changes)
    }

    /// Answers the next posts for `request` in these ways, and later ones as usual.
    pub(crate) fn script(&self, request: &Value, script: impl IntoIterator<Item = Respond>) {
        self.state.lock().unwrap().scripts.insert(path_of(request), script.into_iter().collect());
    }

    /// Everything that has come to the request's URL.
    pub(crate) fn posts(&self, request: &Value) -> Vec<Posted> {
        self.state.lock().unwrap().posts.get(&path_of(request)).cloned().unwrap_or_default()
    }

    pub(crate) async fn accepted(&self, request: &Value) -> Posted {
        let what = format!("the reply to {}", request["RequestId"]);
        eventually(&what, async || self.posts(request).into_iter().find(|post| post.was_accepted)).await
    }

    /// The first reply that was accepted, once there is one. It must be valid.
    pub(crate) async fn reply(&self, request: &Value) -> Value {
        let reply = self.accepted(request).await.json();
        for echoed in ["RequestId", "StackId", "LogicalResourceId"] {
            assert_eq!(reply[echoed], request[echoed], "{reply}");
        }
        assert!(reply.as_object().unwrap().values().all(|value| !value.is_null()), "{reply}");
        assert!(!reply["PhysicalResourceId"].as_str().unwrap().is_empty(), "{reply}");
        reply
    }
}

impl Posted {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

fn common_fields() -> Value {
    json!({
        "RequestType": "Create",
        "RequestId": unique("request"),
        "ResourceType": "Test::Puppet",
        "LogicalResourceId": "Thing",
        "ResourceProperties": {},
    })
}

fn path_of(request: &Value) -> String {
    request["ResponseURL"].as_str().unwrap().parse::<Uri>().unwrap().path().to_owned()
}

async fn take(
    State(engine): State<Engine>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let content_type = headers.get("content-type").map_or("", |value| value.to_str().unwrap());
    let is_proper = body.len() <= 4096
        && if uri.path().starts_with("/cfn/") {
            method == Method::PUT && content_type.is_empty() && headers.contains_key("content-length")
        } else {
            method == Method::POST && content_type == "application/json" && headers.contains_key("date")
        };
    let respond = {
        let mut state = engine.state.lock().unwrap();
        let scripted = state.scripts.get_mut(uri.path()).and_then(VecDeque::pop_front);
        let respond = scripted.unwrap_or(Respond::Status(if is_proper { 200 } else { 403 }));
        let was_accepted = matches!(respond, Respond::Status(200));
        let post =
            Posted { method, target: uri.to_string(), headers, body, at: SystemTime::now(), was_accepted };
        state.posts.entry(uri.path().to_owned()).or_default().push(post);
        respond
    };
    match respond {
        Respond::Status(200) => "{}".into_response(),
        // S3 quotes the signature when it refuses one.
        Respond::Status(status) => {
            let body = format!(
                "<Error><Code>AccessDenied</Code><SignatureProvided>{uri}</SignatureProvided></Error>"
            );
            (StatusCode::from_u16(status).unwrap(), body).into_response()
        }
        Respond::Redirect(to) => axum::response::Redirect::temporary(&to).into_response(),
        Respond::Silence => std::future::pending().await,
    }
}

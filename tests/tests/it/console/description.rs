//! `/openapi.json` and the reference pages, held against the running program and its source.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::json;
use tokio::process::Command;

use super::{TOKEN, succeeds, with_tokens};
use crate::support::{Sandbox, assert_has, peer_path, repository};

/// Whatever service token is made up, nothing leaves loopback: no URL is allowed, and no cloud is real.
const HARMLESS: &str = "
[aws]
endpoint = 'http://127.0.0.1:1'
[alibaba]
access_key_id = 'test'
access_key_secret = 'test'
mns_endpoint = 'http://127.0.0.1:1'
fc_endpoint = 'http://127.0.0.1:1'
sts_endpoint = 'http://127.0.0.1:1'
[worker]
run_hosted_code = false
";

/// Left out is the check that every valid shape is accepted: a schema cannot say what a token or a template is.
const CHECKS: &str = "not_a_server_error,status_code_conformance,content_type_conformance,\
                      response_schema_conformance,ignored_auth";

/// No call waits, and some routes get an id that exists.
const SETTINGS: &str = "
hooks = 'hooks.py'
parameters = { wait = '0s' }
[[operations]]
include-operation-id = ['getOperation', 'resendReply', 'stacks_show', 'stacks_events', 'stacks_outputs']
parameters = { id = 'known', name = 'known', wait = '0s' }
[[operations]]
include-operation-id = 'failOperation'
parameters = { id = 'hung' }
";

const HOOKS: &str =
    "import schemathesis\nschemathesis.serializer.alias('application/zip', 'application/octet-stream')";

fn one_resource() -> serde_json::Value {
    let echo = json!({"Type": "Custom::Echo", "Properties": {"ServiceToken": "queue:resources"}});
    let template = json!({"AWSTemplateFormatVersion": "2010-09-09", "Resources": {"Echo": echo}});
    json!({"Template": {"Name": "one.json", "Text": template.to_string()}})
}

#[tokio::test]
async fn schemathesis_finds_no_answer_that_breaks_the_description() {
    let sandbox = Sandbox::new();
    let fleet = sandbox.start("dev", &format!("{}{HARMLESS}", with_tokens())).await;
    // With these, the routes that read have something to be wrong about.
    let api = fleet.api().with_token(TOKEN);
    api.run(json!({"RequestId": "known"})).await;
    api.submit(
        json!({"RequestId": "hung", "Timeout": 3600, "ResourceProperties": {"Gate": sandbox.path("never")}}),
    )
    .await;
    assert_eq!(api.post("/v1/stacks/known/apply", &one_resource()).await.0, 202);
    sandbox.write("schemathesis.toml", SETTINGS);
    sandbox.write("hooks.py", HOOKS);

    let mut schemathesis = Command::new(peer_path("venv-console/bin/schemathesis"));
    schemathesis.current_dir(sandbox.path("")).env("NO_PROXY", "127.0.0.1");
    schemathesis.args(["run", &format!("{}/openapi.json", fleet.url), "--checks", CHECKS, "--no-color"]);
    schemathesis.args([
        "--header",
        &format!("Authorization: Bearer {TOKEN}"),
        "--phases",
        "examples,fuzzing",
    ]);
    schemathesis.args([
        "--max-examples",
        "10",
        "--seed",
        "1",
        "--request-timeout",
        "60",
        "--max-redirects",
        "0",
    ]);
    let printed = succeeds(schemathesis.args(["--suppress-health-check", "all"])).await;

    let paths = api.get("/openapi.json").await["paths"].take();
    let operations: usize =
        paths.as_object().unwrap().values().map(|item| item.as_object().unwrap().len()).sum();
    assert_has(printed, &format!("Tested: {operations}"));
}

#[tokio::test]
async fn the_routes_in_the_source_the_description_and_the_manual_are_the_same() {
    let unnamed = |path: &str| path.replace("{name}", "{id}").replace("{token}", "{id}");
    let sandbox = Sandbox::new();
    let document = sandbox.start("dev", "").await.api().get("/openapi.json").await;
    let paths = document["paths"].as_object().unwrap();

    let source = source();
    let routed = source.split(".route(\"").skip(1).filter_map(|rest| rest.split('"').next());
    let routed: BTreeSet<_> = routed.filter(|path| path.starts_with("/v1/")).map(unnamed).collect();
    assert_eq!(routed, paths.keys().map(|path| unnamed(path)).collect());

    let described = paths.iter().flat_map(|(path, item)| {
        item.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    let documented = rows("docs/reference/api.md")
        .into_iter()
        .map(|(route, _)| route)
        .filter(|route| route.contains(" /v1/"));
    assert_eq!(documented.collect::<BTreeSet<_>>(), described.collect());
}

#[test]
fn the_manual_has_every_error_code_with_its_status_and_no_other() {
    let source = source();
    let declarations = source.split("::new(\"").filter_map(|rest| {
        let (name, status) = rest.split_once(')')?.0.split_once("\", StatusCode::")?;
        let is_named = |code: &reqwest::StatusCode| {
            code.canonical_reason().is_some_and(|reason| reason.to_uppercase().replace(' ', "_") == status)
        };
        let code = (400..600).map(|code| reqwest::StatusCode::from_u16(code).unwrap()).find(is_named);
        Some((name.to_owned(), code.expect(status).as_str().to_owned()))
    });
    assert_eq!(rows("docs/reference/errors.md"), declarations.collect());
}

/// The first two cells of each table row that starts with code.
fn rows(page: &str) -> BTreeSet<(String, String)> {
    let text = std::fs::read_to_string(repository(page)).unwrap();
    let row = |line: &str| {
        let (first, rest) = line.strip_prefix("| `")?.split_once("` | ")?;
        Some((first.to_owned(), rest.split(" |").next()?.to_owned()))
    };
    text.lines().filter_map(row).collect()
}

/// Of the crates that serve the dispatcher's API.
fn source() -> String {
    fn read(path: &Path) -> String {
        match std::fs::read_dir(path) {
            Ok(entries) => entries.map(|entry| read(&entry.unwrap().path())).collect(),
            Err(_) => std::fs::read_to_string(path).unwrap(),
        }
    }
    read(&repository("dispatcher/src")) + &read(&repository("stack/src"))
}

//! A template's check and a `[[handler]]` block read one schema in one way.

use serde_json::{Map, Value, json};

use super::{outputs, register, run};
use crate::support::{Output, Sandbox, assert_has};

/// A provider whose id is the JSON of the properties that it got.
const ECHO: &str = r#"
import json
def handler(request, context):
    return {"status": "SUCCESS", "resourceModel": {"Id": json.dumps(request["requestData"]["resourceProperties"])}}
"#;

const BLOCK: &str = "[[handler]]\ntype = 'Acme::Test::Thing'\nkind = 'python'\nstyle = 'provider'\n\
                     code = 'provider'\nentry = 'provider.handler'\nschema = 'provider/schema.json'";

/// Row N is the property `PN`.
fn properties(values: impl IntoIterator<Item = Value>) -> Value {
    values
        .into_iter()
        .enumerate()
        .map(|(row, value)| (format!("P{row}"), value))
        .collect::<Map<_, _>>()
        .into()
}

/// Creates a resource from a template, and another through a block. Each row has a schema and a value.
async fn create_both_ways(sandbox: &Sandbox, rows: Vec<(Value, Value)>) -> [Output; 2] {
    let (schemas, values): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    register(sandbox, properties(schemas), ECHO).await;
    let values = properties(values);
    let template = json!({
        "Resources": {"R": {"Type": "Acme::Test::Thing", "Properties": values}},
        "Outputs": {"Id": {"Value": {"Ref": "R"}}},
    });
    sandbox.write("t.json", template.to_string());
    sandbox.write("values.json", values.to_string());
    sandbox.write("block.toml", BLOCK);
    let send =
        "send create -c block.toml --token queue:q --type Acme::Test::Thing --dialect cloudformation --json";
    let send: Vec<_> = send.split(' ').chain(["--properties", "@values.json"]).collect();
    [run(sandbox, "stack apply t.json --name s").await, sandbox.run(&send).await]
}

#[tokio::test]
async fn both_give_a_provider_the_same_values() {
    let of = |name| json!({"type": name});
    let by_kind = json!({"if": {"properties": {"On": {"const": true}}}, "then": {"properties": {"N": of("integer")}}, "properties": {"On": of("boolean")}});
    let table = [
        (of("boolean"), json!("true"), json!(true)),
        (of("boolean"), json!("True"), json!(true)),
        (of("boolean"), json!("FALSE"), json!(false)),
        (of("integer"), json!("-3"), json!(-3)),
        (of("integer"), json!("007"), json!(7)),
        (of("integer"), json!("60.0"), json!(60)),
        (of("integer"), json!(60.0), json!(60)),
        (of("number"), json!("60.0"), json!(60.0)),
        (of("number"), json!(0.5), json!(0.5)),
        (of("string"), json!("01234"), json!("01234")),
        (of("string"), json!(12), json!("12")),
        (of("string"), json!(true), json!("true")),
        (json!({"type": ["string", "integer"]}), json!("3"), json!("3")),
        (json!({}), json!("3"), json!("3")),
        (json!({"enum": [1, 2]}), json!("2"), json!(2)),
        (json!({"const": false}), json!("false"), json!(false)),
        (json!({"anyOf": [{"type": "string", "pattern": "^x"}, of("integer")]}), json!("3"), json!(3)),
        (json!({"oneOf": [of("integer"), of("array")]}), json!(3.0), json!(3)),
        (json!({"items": [of("integer"), of("boolean")]}), json!(["1", "true"]), json!([1, true])),
        (
            json!({"patternProperties": {"^N": of("integer"), "^S": of("string")}}),
            json!({"N1": "1", "S1": 1, "Other": "1"}),
            json!({"N1": 1, "S1": "1", "Other": "1"}),
        ),
        (by_kind, json!({"On": "true", "N": "1"}), json!({"On": true, "N": 1})),
    ];
    let expected = properties(table.iter().map(|row| row.2.clone()));
    let sandbox = Sandbox::new();
    let [applied, sent] = create_both_ways(&sandbox, table.map(|row| (row.0, row.1)).into()).await;
    applied.exited(0);
    for id in [&outputs(&sandbox, "s").await["Id"], &sent.exited(0).json()["PhysicalResourceId"]] {
        assert_eq!(serde_json::from_str::<Value>(id.as_str().unwrap()).unwrap(), expected);
    }
}

#[tokio::test]
async fn both_refuse_the_same_values() {
    let table = vec![
        (json!({"type": "boolean"}), json!("yes")),
        (json!({"type": "integer"}), json!("1.5")),
        (json!({"type": "integer", "maximum": 9}), json!("10")),
        (json!({"type": "number"}), json!(true)),
        (json!({"type": "string"}), json!(["a"])),
    ];
    let rows = table.len();
    let [applied, sent] = create_both_ways(&Sandbox::new(), table).await;
    let (problems, reason) = (applied.exited(2).stderr, sent.exited(1).json()["Reason"].to_string());
    for row in 0..rows {
        assert_has(&problems, &format!("R: P{row} "));
        assert_has(&reason, &format!("/P{row}: "));
    }
}

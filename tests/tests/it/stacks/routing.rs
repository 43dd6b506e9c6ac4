//! Hosted code has routes of its own, so no `[[handler]]` block has a say in it.

use serde_json::{Value, json};

use super::functions::{function, source};
use super::{register, run};
use crate::support::Sandbox;

/// Python that returns once two calls have run side by side for longer than the blocks' timeout.
const MEET: &str = r#"
import os, time
def meet(folder, name):
    open(os.path.join(folder, name), "w").close()
    while len(os.listdir(folder)) < 2:
        time.sleep(0.05)
    time.sleep(1)
"#;

/// Applies `resources` beside blocks whose patterns match every type, and whose limits no call could keep.
async fn apply_beside_strict_blocks(sandbox: &Sandbox, resources: Value) {
    let block = |pattern| {
        format!(
            "[[handler]]\ntype = '{pattern}'\nkind = 'exec'\ncommand = ['false']\ntimeout = '100ms'\nconcurrency = 1\n"
        )
    };
    sandbox.write("strict.toml", block("Custom::*") + &block("*"));
    std::fs::create_dir(sandbox.path("met")).unwrap();
    let template = json!({"ROSTemplateFormatVersion": "2015-09-01", "Resources": resources});
    sandbox.write("t.json", template.to_string());
    run(sandbox, "stack apply t.json --name both -c strict.toml").await.exited(0);
    assert_eq!(std::fs::read_dir(sandbox.path("met")).unwrap().count(), 2);
}

#[tokio::test]
async fn a_hosted_function_ignores_the_limits_of_an_unrelated_block() {
    let sandbox = Sandbox::new();
    let code = source(&format!(
        "{MEET}def handler(event, context):\n    meet({:?}, json.loads(event)['LogicalResourceId'])\n    reply(event, 'met')",
        sandbox.path("met")
    ));
    let resource = json!({"Type": "Custom::R", "Properties": {"ServiceToken": {"Fn::GetAtt": ["F", "ARN"]}, "Timeout": 120}});
    let resources = json!({
        "S": {"Type": "ALIYUN::FC::Service", "Properties": {"ServiceName": "s"}},
        "F": function(&sandbox, "f", json!({"Code": code})),
        "A": resource,
        "B": resource,
    });
    apply_beside_strict_blocks(&sandbox, resources).await;
}

#[tokio::test]
async fn a_registered_type_ignores_the_limits_of_an_unrelated_block() {
    let sandbox = Sandbox::new();
    let code = format!(
        "{MEET}def handler(request, context):\n    name = request['requestData']['logicalResourceId']\n    \
         meet({:?}, name)\n    return {{'status': 'SUCCESS', 'resourceModel': {{'Id': name}}}}",
        sandbox.path("met")
    );
    register(&sandbox, json!({}), &code).await;
    let resource = json!({"Type": "Acme::Test::Thing"});
    apply_beside_strict_blocks(&sandbox, json!({"A": resource, "B": resource})).await;
}

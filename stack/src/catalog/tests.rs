use serde_json::{Value, json};

use super::Schema;
use crate::api::Plan;
use crate::plan::plan;
use crate::state::Records;
use crate::testing::{ROS, blueprint, catalog};

fn planned(text: &str) -> Result<Plan, String> {
    plan(&blueprint(text, &json!({})).unwrap(), &catalog(), &Records::new())
        .map_err(|problems| problems.to_string())
}

/// The warnings or the errors for a function with `extra` among its properties.
fn function(extra: Value) -> Result<Vec<String>, String> {
    let mut properties = json!({
        "ServiceName": "s", "FunctionName": "f", "Runtime": "python3.10", "Handler": "index.handler",
        "Code": {"SourceCode": "pass"},
    });
    properties.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    let plan = planned(&format!(
        "{ROS}Resources:\n  F: {{Type: 'ALIYUN::FC::Function', Properties: {properties}}}"
    ))?;
    Ok(plan.warnings.into_iter().map(|warning| warning.message).collect())
}

#[test]
fn each_range_of_a_function_holds_at_both_ends() {
    for (path, least, most) in [
        ("Timeout", 1, 600),
        ("InitializationTimeout", 1, 300),
        ("InstanceConcurrency", 1, 100),
        ("CAPort", 1, 65535),
        ("MemorySize", 128, 32768),
        ("CustomHealthCheckConfig.SuccessThreshold", 1, 120),
        ("CustomHealthCheckConfig.FailureThreshold", 1, 120),
        ("CustomHealthCheckConfig.InitialDelaySeconds", 0, 120),
        ("CustomHealthCheckConfig.PeriodSeconds", 1, 120),
        ("CustomHealthCheckConfig.TimeoutSeconds", 1, 3),
    ] {
        let with =
            |number: i64| function(path.rsplit('.').fold(json!(number), |inner, key| json!({key: inner})));
        assert!(with(least).is_ok() && with(most).is_ok(), "{path}");
        assert!(with(least - 1).unwrap_err().contains(path) && with(most + 1).unwrap_err().contains(path));
    }
}

#[test]
fn a_function_is_refused_with_the_property_and_the_cause() {
    for (extra, why) in [
        (json!({"MemorySize": 130}), "MemorySize must be a multiple of 64"),
        (
            json!({"MemorySize": 512, "InstanceType": "c1"}),
            "MemorySize must be 4096, 8192, 16384 or 32768 for c1",
        ),
        (
            json!({"InstanceSoftConcurrency": 3, "InstanceConcurrency": "2"}),
            "must not be above InstanceConcurrency",
        ),
        (json!({"GpuMemorySize": 1000}), "GpuMemorySize is not a multiple of 1024"),
        (json!({"DiskSize": 1024}), "DiskSize is not one of 512 or 10240"),
        (json!({"FunctionName": "1st"}), "FunctionName does not match"),
        (
            json!({"Code": {"SourceCode": "界".repeat(4097)}}),
            "Code.SourceCode is longer than 4096 characters",
        ),
        (json!({"Code": {"OssBucketName": "bucket"}}), "Code needs ZipFile, SourceCode, or both"),
        (json!({"Code": {"ZipFile": "bm8="}}), "Code.ZipFile is refused: it is not a zip"),
        (json!({"Runtime": "cobol"}), "Runtime must be"),
        (json!({"Handler": "handler"}), "Handler must be FILE.FUNCTION"),
        (json!({"Timout": 3}), "Timout is not a property of ALIYUN::FC::Function"),
    ] {
        let refusal = function(extra).unwrap_err();
        assert!(refusal.contains(why), "{refusal}");
    }
}

#[test]
fn what_cannot_take_effect_draws_a_warning() {
    let effective = json!({"Timeout": "9", "InitializationTimeout": 5.0, "EnvironmentVariables": {"N": 1}, "Code": {"SourceCode": "界".repeat(4096)}});
    assert_eq!(function(effective), Ok(Vec::new()));
    for extra in [
        json!({"Cpu": 0.5}),
        json!({"DiskSize": 512}),
        json!({"GpuMemorySize": 2048}),
        json!({"InstanceType": "e1"}),
        json!({"CustomDNS": {"Searches": ["a"]}}),
        json!({"CAPort": 9001}),
        json!({"Runtime": "java8"}),
        json!({"AsyncConfiguration": {"StatefulInvocation": true}}),
        json!({"Code": {"SourceCode": "pass", "OssBucketName": "bucket"}}),
    ] {
        let warnings = function(extra.clone()).unwrap();
        let property = extra.as_object().unwrap().keys().next().unwrap();
        assert!(
            matches!(&warnings[..], [only] if only.starts_with(&format!("F: {property}"))),
            "{warnings:?}"
        );
    }
}

#[test]
fn uploaded_code_is_refused_where_it_is_off() {
    let blueprint =
        blueprint("Resources: {F: {Type: 'ALIYUN::FC::Function'}, D: {Type: 'Acme::Db::Lock'}}", &json!({}));
    let off = super::Catalog { run_code: false, ..catalog() };
    let refusal = plan(&blueprint.unwrap(), &off, &Records::new()).unwrap_err().to_string();
    assert_eq!(refusal.matches("worker.run_hosted_code").count(), 2, "{refusal}");
}

#[test]
fn a_registered_schema_checks_nested_properties_without_showing_them() {
    let cluster = |properties: &str| {
        planned(&format!(
            "Resources:\n  A: {{Type: Custom::A, Properties: {{ServiceToken: 'queue:q'}}}}\n  \
                          D:\n    Type: Acme::Db::Cluster\n    Properties:\n      {properties}"
        ))
    };
    assert_eq!(
        cluster("Name: a\n      Size:\n        Nodes: '10'\n      Users: [{Password: canary}]\n      Id: x")
            .unwrap_err(),
        "t.yml:10:7: D: Id is read-only\n\
         t.yml:8:9: D: Size.Nodes is greater than the maximum of 9\n\
         t.yml:9:16: D: Users.0.Password is shorter than 8 characters"
    );
    let plan =
        cluster("{Name: !Ref A, Size: {Nodes: !GetAtt A.N}, Users: [{Password: canary-canary}]}").unwrap();
    let shown = serde_json::to_string(&plan).unwrap();
    assert!(shown.contains(r#"[{"Password":"*****"}]"#) && shown.contains("known after apply"), "{shown}");
    assert!(cluster("{Size: {Nodes: !GetAtt A.N}}").unwrap_err().contains("Name is required"));
}

#[test]
fn a_schema_must_keep_the_rules_of_the_registry() {
    let with = |key: &str, value: Value| {
        let mut schema = json!({
            "typeName": "Acme::Db::Thing", "description": "", "properties": {"Id": {}}, "additionalProperties": false,
            "primaryIdentifier": ["/properties/Id"], "handlers": {"create": {}, "delete": {}},
        });
        schema[key] = value;
        Schema::registered(schema).err().unwrap_or_default()
    };
    assert_eq!(with("description", json!("fine")), "");
    assert!(with("typeName", json!("AWS::S3::Bucket")).starts_with("typeName must be"));
    assert!(with("writeOnlyProperties", json!(["/properties/Pasword"])).contains("names no property"));
    assert!(with("handlers", json!({"create": {}})).contains("handlers.delete is required"));
    assert!(
        with("properties", json!({"Id": {"$ref": "#/definitions/Nope"}})).contains("not valid JSON Schema")
    );
}

//! The template in `deploy/aws`.

use serde_json::Value;
use stackhand_protocol::envelope;
use stackhand_transport::Publisher;

use super::emulator::{Emulator, REGION, transports};
use crate::peers::python;
use crate::support::{message, subscription, take_one, token, unique};

const TEMPLATE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/aws/stackhand.yaml");

const DEPLOY: &str = r#"
import json, sys, boto3
endpoint, region, name, template = sys.argv[1:]
client = boto3.client("cloudformation", endpoint_url=endpoint, region_name=region)
client.create_stack(StackName=name, TemplateBody=open(template).read(), Capabilities=["CAPABILITY_IAM"])
client.get_waiter("stack_create_complete").wait(StackName=name, WaiterConfig={"Delay": 1, "MaxAttempts": 60})
outputs = client.describe_stacks(StackName=name)["Stacks"][0]["Outputs"]
print(json.dumps({output["OutputKey"]: output["OutputValue"] for output in outputs}))
"#;

#[tokio::test]
async fn the_template_leads_from_the_topic_to_the_queue_and_on_to_dead_letters() {
    let endpoint = Emulator::ministack().await.endpoint;
    let outputs = python(DEPLOY, &[&endpoint, REGION, &unique("test"), TEMPLATE]).await;
    let outputs: Value = serde_json::from_str(&outputs).unwrap();
    let output = |name: &str| token(outputs[name].as_str().unwrap());
    let transports = transports(&endpoint);
    let next_on = async |name| take_one(&mut *transports.consumer(subscription(output(name))).unwrap()).await;

    transports.publish(&output("ServiceToken"), &message("{}")).await.unwrap();
    next_on("QueueArn").await.dead_letter("unreadable").await.unwrap();
    let letter = next_on("DeadLetterQueueArn").await;
    assert_eq!(envelope::open(&letter.body).topic, Some(output("ServiceToken").to_string()));
}

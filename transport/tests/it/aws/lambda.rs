use serde_json::{Value, json};
use stackhand_transport::{Error, Published, Publisher};

use super::emulator::{Emulator, REGION, transports};
use super::front::Front;
use crate::peers::python;
use crate::support::{message, take_one, token, unique};

const CREATE_FUNCTION: &str = r#"
import io, sys, zipfile, boto3
endpoint, region, name, queue = sys.argv[1:]
package = io.BytesIO()
with zipfile.ZipFile(package, "w") as archive:
    archive.writestr("index.py", f"""
import json, boto3
def handler(event, context):
    sqs = boto3.client("sqs", endpoint_url={endpoint!r}, region_name={region!r})
    sqs.send_message(QueueUrl={queue!r}, MessageBody=json.dumps(event))
""")
created = boto3.client("lambda", endpoint_url=endpoint, region_name=region).create_function(
    FunctionName=name, Runtime="python3.11", Handler="index.handler", Timeout=60,
    Role="arn:aws:iam::000000000000:role/test", Code={"ZipFile": package.getvalue()})
print(created["FunctionArn"])
"#;

const SIGN: &str = r#"
import json, sys
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
url, region, headers, body = sys.argv[1:]
request = AWSRequest("POST", url, json.loads(headers), body.encode())
request.context["timestamp"] = request.headers["x-amz-date"]
auth = SigV4Auth(Credentials("test", "test"), "lambda", region)
print(auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request))
"#;

#[tokio::test]
async fn a_function_gets_the_request_as_its_event() {
    let emulator = Emulator::ministack().await;
    let site = emulator.queue_site("", &[]).await;
    let (name, queue) = (unique("test"), emulator.url_of(&site.target).await);
    let function = python(CREATE_FUNCTION, &[&emulator.endpoint, REGION, &name, &queue]).await;

    let event = json!({"RequestType": "Create", "Text": "é界"});
    let published = site.transports.publish(&token(&function), &message(event.to_string())).await;
    assert_eq!(published, Ok(Published::Accepted));
    let passed_on = take_one(&mut *site.consumer(1).await).await;
    assert_eq!(serde_json::from_slice::<Value>(&passed_on.body).unwrap(), event);

    let absent = token(&function.replace(":test-", ":absent-"));
    for (to, size, cause) in [(absent, 2, "does not exist"), (token(&function), (1 << 20) + 1, "bytes")] {
        let refusal = site.transports.publish(&to, &message("1".repeat(size))).await;
        assert!(matches!(&refusal, Err(Error::Refused(why)) if why.contains(cause)), "{refusal:?}");
    }
}

#[tokio::test]
async fn an_invocation_is_asynchronous_and_signed_as_botocore_signs() {
    let front = Front::answering(202, json!({})).await;
    let function = token(&format!("arn:aws:lambda:{REGION}:123456789012:function:provider:$LATEST"));
    transports(&front.endpoint).publish(&function, &message(r#"{"a":"é"}"#)).await.unwrap();

    let call = front.take_calls().remove(0);
    let header = |name: &str| call.headers[name].to_str().unwrap();
    assert_eq!(header("x-amz-invocation-type"), "Event");
    let signed = ["content-type", "host", "x-amz-date", "x-amz-invocation-type"];
    let headers = Value::from_iter(signed.map(|name| (name, header(name)))).to_string();
    let url = format!("{}{}", front.endpoint, call.path);
    let signature = python(SIGN, &[&url, REGION, &headers, str::from_utf8(&call.body).unwrap()]).await;
    let ending = format!("SignedHeaders={}, Signature={}", signed.join(";"), signature.trim());
    assert!(header("authorization").ends_with(&ending), "{}", header("authorization"));
}

//! ministack and moto, each started once, and an SDK client to set them up with.

use std::process::Command;

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_sqs::types::QueueAttributeName;
use stackhand_protocol::ServiceToken;
use stackhand_transport::{Settings, Transports, aws};
use tokio::sync::{OnceCell, oneshot};

use crate::conformance::Site;
use crate::peers::{Server, free_port, python_program, tethered, variable};
use crate::support::{subscription, token, unique};

/// Not the default region, so that it must come from the ARN.
pub(super) const REGION: &str = "eu-west-1";

pub(super) fn transports(endpoint: &str) -> Transports {
    // Without these, the SDK would look for real credentials.
    assert_eq!([variable("AWS_ACCESS_KEY_ID"), variable("AWS_EC2_METADATA_DISABLED")], ["test", "true"]);
    let aws = aws::Settings { endpoint: Some(endpoint.parse().unwrap()) };
    Transports::new(Settings { aws, ..Settings::default() }).unwrap()
}

pub(super) struct Emulator {
    pub(super) endpoint: String,
    pub(super) sqs: aws_sdk_sqs::Client,
    pub(super) sns: aws_sdk_sns::Client,
}

/// Starts a server from a thread that lasts as long as the tests do.
async fn launch(mut command: Command, port: u16) -> String {
    let (started, has_started) = oneshot::channel();
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("emulator-{port}"));
        std::fs::create_dir_all(&folder).unwrap();
        let _server = runtime.block_on(Server::start(command.env("TMPDIR", &folder), &folder, port));
        started.send(()).unwrap();
        loop {
            std::thread::park();
        }
    });
    has_started.await.unwrap();
    format!("http://127.0.0.1:{port}")
}

impl Emulator {
    pub(super) async fn ministack() -> Self {
        static ENDPOINT: OnceCell<String> = OnceCell::const_new();
        let start = || {
            let (mut command, port) = (tethered(&python_program("ministack")), free_port());
            command.env("GATEWAY_PORT", port.to_string());
            command.env("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{port}"));
            command.envs([("BIND_HOST", "127.0.0.1"), ("MINISTACK_HOST", "127.0.0.1")]);
            // Else it opens more ports, and removes Docker containers that it takes for its own.
            command.envs([
                ("IOT_MTLS_ENABLED", "0"),
                ("SFTP_ENABLED", "0"),
                ("DOCKER_HOST", "unix:///absent"),
            ]);
            launch(command, port)
        };
        Self::at(ENDPOINT.get_or_init(start).await).await
    }

    pub(super) async fn moto() -> Self {
        static ENDPOINT: OnceCell<String> = OnceCell::const_new();
        let start = || {
            let (mut command, port) = (tethered(&python_program("moto_server")), free_port());
            command.args(["--host", "127.0.0.1", "--port", &port.to_string()]);
            launch(command, port)
        };
        Self::at(ENDPOINT.get_or_init(start).await).await
    }

    async fn at(endpoint: &str) -> Self {
        let loader = aws_config::defaults(BehaviorVersion::latest()).region(Region::new(REGION));
        let credentials = aws_sdk_sqs::config::Credentials::new("test", "test", None, None, "tests");
        let config: SdkConfig = loader.credentials_provider(credentials).endpoint_url(endpoint).load().await;
        let (sqs, sns) = (aws_sdk_sqs::Client::new(&config), aws_sdk_sns::Client::new(&config));
        Self { endpoint: endpoint.to_owned(), sqs, sns }
    }

    /// A new queue with a visibility timeout of two seconds. A `suffix` of ".fifo" makes it one.
    pub(super) async fn queue(&self, suffix: &str, attributes: &[(&str, &str)]) -> ServiceToken {
        let mut call = self.sqs.create_queue().queue_name(unique("test") + suffix);
        let fifo = (suffix == ".fifo").then_some(&("FifoQueue", "true"));
        for (name, value) in [("VisibilityTimeout", "2")].iter().chain(fifo).chain(attributes) {
            call = call.attributes((*name).into(), *value);
        }
        let url = call.send().await.unwrap().queue_url.unwrap();
        let call =
            self.sqs.get_queue_attributes().queue_url(url).attribute_names(QueueAttributeName::QueueArn);
        token(&call.send().await.unwrap().attributes.unwrap()[&QueueAttributeName::QueueArn])
    }

    pub(super) async fn url_of(&self, queue: &ServiceToken) -> String {
        let ServiceToken::Sqs(arn) = queue else { panic!("{queue}") };
        self.sqs.get_queue_url().queue_name(&arn.name).send().await.unwrap().queue_url.unwrap()
    }

    /// A queue whose redrive policy names its dead-letter queue.
    pub(super) async fn queue_site(&self, suffix: &str, attributes: &[(&str, &str)]) -> Site {
        let dead_letters = self.queue(suffix, &[]).await;
        let policy = format!(r#"{{"deadLetterTargetArn":"{dead_letters}","maxReceiveCount":1000}}"#);
        let queue = self.queue(suffix, &[&[("RedrivePolicy", &*policy)], attributes].concat()).await;
        Site {
            transports: transports(&self.endpoint),
            subscription: subscription(queue.clone()),
            nowhere: absent(&queue),
            target: queue,
            dead_letters,
        }
    }

    pub(super) async fn topic_site(&self, suffix: &str, raw: bool) -> Site {
        let mut site = self.queue_site(suffix, &[]).await;
        let mut call = self.sns.create_topic().name(unique("test") + suffix);
        if suffix == ".fifo" {
            call = call.attributes("FifoTopic", "true");
        }
        let topic = call.send().await.unwrap().topic_arn.unwrap();
        let call = self.sns.subscribe().topic_arn(&topic).protocol("sqs").endpoint(site.target.to_string());
        call.attributes("RawMessageDelivery", raw.to_string()).send().await.unwrap();
        let statement = serde_json::json!({
            "Effect": "Allow",
            "Principal": {"Service": "sns.amazonaws.com"},
            "Action": "sqs:SendMessage",
            "Resource": site.target.to_string(),
        });
        let policy = serde_json::json!({"Version": "2012-10-17", "Statement": [statement]}).to_string();
        let call = self.sqs.set_queue_attributes().queue_url(self.url_of(&site.target).await);
        call.attributes(QueueAttributeName::Policy, policy).send().await.unwrap();

        site.target = token(&topic);
        site.nowhere = absent(&site.target);
        site.subscription.topic = Some(site.target.clone());
        site
    }
}

fn absent(present: &ServiceToken) -> ServiceToken {
    token(&present.to_string().replace(":test-", ":absent-"))
}

use serde_json::Value;

use super::{Broker, Database, Engine, Process, Sandbox, new_database};

/// Workers on a queue of their own on RabbitMQ, and an engine that sends them requests.
pub(crate) struct Pool {
    pub(crate) sandbox: Sandbox,
    pub(crate) engine: Engine,
    pub(crate) broker: Broker,
    pub(crate) database: Option<Database>,
}

impl Pool {
    /// With the ledger in each worker's memory.
    pub(crate) async fn without_store() -> Self {
        Self {
            sandbox: Sandbox::new(),
            engine: Engine::start().await,
            broker: Broker::shared().await,
            database: None,
        }
    }

    /// With the ledger in PostgreSQL.
    pub(crate) async fn with_store() -> Self {
        Self { database: Some(new_database().await), ..Self::without_store().await }
    }

    /// `more` goes on from within the `[worker]` section.
    pub(crate) fn worker_config(&self, more: &str) -> String {
        let store = self.database.as_ref().map(Database::config).unwrap_or_default();
        format!("{store}{}{more}", self.broker.worker_config(&self.engine))
    }

    pub(crate) async fn worker(&self, more: &str) -> Process {
        self.sandbox.start("worker", &self.worker_config(more)).await
    }

    /// A worker that may reply to `url` as well.
    pub(crate) async fn worker_for(&self, url: &str, more: &str) -> Process {
        let config =
            self.worker_config(more).replace("response_urls = [", &format!("response_urls = ['{url}', "));
        self.sandbox.start("worker", &config).await
    }

    /// A dispatcher on the same store, as an operator would start one.
    pub(crate) async fn dispatcher(&self) -> Process {
        self.sandbox
            .start("dispatcher", &self.database.as_ref().unwrap().dispatcher_config(&self.broker.url))
            .await
    }

    /// Publishes the request, and returns its reply.
    pub(crate) async fn ask(&self, request: &Value) -> Value {
        self.broker.publish(request).await;
        self.engine.reply(request).await
    }
}

//! Finds the dispatcher for a client command: the one at `--url`, or one started for the purpose.

use std::net::Ipv4Addr;

use anyhow::{Context as _, Result, bail};
use stackhand_protocol::settings::Secret;

use super::Context;
use crate::client::Client;
use crate::config::Config;
use crate::failure::bad_input;
use crate::fleet::{Fleet, default_queue};
use crate::signals::Signals;
use crate::telemetry::{self, Level};

impl Context {
    /// For a command that needs a running dispatcher. Without `--url`, it is the configured one.
    pub(super) fn client(&self) -> Result<Client> {
        let token = self.options.api_token.clone().map(Secret::new);
        if let Some(url) = &self.options.url {
            return Client::new(url.clone(), token);
        }
        let settings = self.config()?.dispatcher.unwrap_or_default();
        Client::new(
            settings.public_base().map_err(bad_input)?,
            token.or(settings.api_tokens.first().cloned()),
        )
    }

    /// Runs `work` against `--url`, or else against an embedded fleet whose configuration `adjust` may change.
    pub(super) async fn with_fleet<T>(
        &self,
        adjust: impl FnOnce(&mut Config),
        work: impl AsyncFnOnce(Client) -> Result<T>,
    ) -> Result<T> {
        if self.options.url.is_some() {
            return work(self.client()?).await;
        }
        let mut config = self.config()?;
        telemetry::start(&config, Level::Error)?;
        adjust(&mut config);
        // On a real broker, a queue that nobody named belongs to other workers.
        if config.worker.queues.is_empty() && config.amqp.is_none() {
            config.worker.queues.push(default_queue());
        }
        let token = make_private(&mut config);
        let mut signals = Signals::new()?;
        let fleet = Fleet::embedded(config, self.routes.clone()).await?;
        let client = Client::new(fleet.api.clone().context("the embedded fleet has no API")?, Some(token))?;
        let finished = tokio::select! {
            result = work(client) => Some(result),
            () = signals.next() => None,
        };
        let Some(result) = finished else {
            fleet.stop(async {}).await;
            bail!("interrupted");
        };
        fleet.stop(signals.next()).await;
        result
    }
}

/// Keeps the fleet off the configured ports, and other users of the machine out of it.
fn make_private(config: &mut Config) -> Secret {
    let random = || Secret::new(uuid::Uuid::new_v4().to_string());
    let mut signing_keys = config.dispatcher.take().unwrap_or_default().signing_keys;
    if signing_keys.is_empty() && config.store_or_default().is_shared() {
        signing_keys.push(random());
    }
    let token = random();
    config.worker.listen = None;
    config.worker.endpoints.clear();
    config.dispatcher = Some(stackhand_dispatcher::Settings {
        listen: (Ipv4Addr::LOCALHOST, 0).into(),
        api_tokens: vec![token.clone()],
        signing_keys,
        ..Default::default()
    });
    token
}

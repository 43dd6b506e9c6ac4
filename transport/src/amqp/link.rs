//! One connection to the broker, made on first use and again whenever it is found lost.

use std::sync::Arc;
use std::time::Duration;

use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError};
use lapin::tcp::OwnedTLSConfig;
use lapin::uri::{AMQPScheme, AMQPUri};
use lapin::{Channel, Connection, ConnectionProperties, ErrorKind};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::Settings;
use crate::{Error, driven};

/// The longest wait for the broker's answer to anything.
pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter, so that callers learn the cause rather than run out of time.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a failure to connect stands as the answer, so that many callers make one attempt.
const FAILURE_STANDS: Duration = Duration::from_millis(100);
const HEARTBEAT_SECONDS: u16 = 10;

/// Where the broker is. It holds the password, so it has no `Debug`.
#[derive(Clone)]
pub(super) struct Address {
    uri: AMQPUri,
    trusted: Option<String>,
}

impl Address {
    pub(super) fn new(settings: &Settings) -> Result<Self, Error> {
        let wrong = |why| Error::Refused(format!("amqp.url is not an amqp:// or amqps:// URL: {why}"));
        let mut uri: AMQPUri = settings.url.expose().parse().map_err(wrong)?;
        uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
        // `amqp://host/` names the virtual host "", which no broker has.
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        let Some(path) = &settings.ca_file else { return Ok(Self { uri, trusted: None }) };

        let wrong = |why: &str| Error::Refused(format!("amqp.ca_file {}: {why}", path.display()));
        if uri.scheme != AMQPScheme::AMQPS {
            return Err(wrong("it has no effect unless amqp.url starts with amqps://"));
        }
        let pem = std::fs::read_to_string(path).map_err(|error| wrong(&error.to_string()))?;
        let pem = pem.trim_start_matches('\u{feff}');
        CertificateDer::from_pem_slice(pem.as_bytes()).map_err(|_| wrong("it holds no PEM certificate"))?;
        Ok(Self { uri, trusted: Some(pem.to_owned()) })
    }
}

pub(super) struct Link {
    address: Address,
    /// Shown in the broker's list of connections.
    name: &'static str,
    state: Mutex<State>,
}

enum State {
    Unused,
    Open(Arc<Connection>),
    Failed(Instant, Error),
    Closed,
}

impl Link {
    pub(super) fn new(address: Address, name: &'static str) -> Arc<Self> {
        Arc::new(Self { address, name, state: Mutex::new(State::Unused) })
    }

    pub(super) async fn connection(&self) -> Result<Arc<Connection>, Error> {
        let mut state = self.state.lock().await;
        match &*state {
            State::Open(connection) if connection.status().connected() => return Ok(connection.clone()),
            State::Failed(when, error) if when.elapsed() < FAILURE_STANDS => return Err(error.clone()),
            State::Closed => return Err(driven::closed()),
            _ => {}
        }
        let connected = timeout(CONNECT_TIMEOUT, self.connect()).await;
        let connected =
            connected.map_err(|_| self.silent()).and_then(|done| done.map_err(|e| self.explain(&e)));
        *state = match &connected {
            Ok(connection) => State::Open(connection.clone()),
            Err(error) => State::Failed(Instant::now(), error.clone()),
        };
        connected
    }

    /// lapin's own recovery stays off, since it gives up in the end. Its sockets have `TCP_NODELAY`.
    async fn connect(&self) -> lapin::Result<Arc<Connection>> {
        let Address { uri, trusted } = self.address.clone();
        let properties = ConnectionProperties::default().with_connection_name(self.name.into());
        let tls = OwnedTLSConfig { cert_chain: trusted, ..OwnedTLSConfig::default() };
        let runtime = lapin::runtime::default_runtime()?;
        Connection::connect_uri_with_config(uri, properties, tls, runtime).await.map(Arc::new)
    }

    /// A new channel, which closes when its last clone is dropped.
    pub(super) async fn channel(&self) -> Result<Channel, Error> {
        self.call(self.connection().await?.create_channel()).await
    }

    /// Waits for the broker's answer, though not for ever.
    pub(super) async fn call<T>(&self, call: impl Future<Output = lapin::Result<T>>) -> Result<T, Error> {
        timeout(TIMEOUT, call).await.map_err(|_| self.silent())?.map_err(|error| self.explain(&error))
    }

    pub(super) async fn close(&self) {
        let closing = async {
            let state = std::mem::replace(&mut *self.state.lock().await, State::Closed);
            if let State::Open(connection) = state {
                let _ = connection.close(REPLY_SUCCESS, "shutting down".into()).await;
            }
        };
        let _ = timeout(CLOSE_TIMEOUT, closing).await;
    }

    pub(super) fn silent(&self) -> Error {
        self.unavailable("it does not answer")
    }

    pub(super) fn unavailable(&self, why: &str) -> Error {
        Error::Unavailable(self.describe(why))
    }

    pub(super) fn explain(&self, error: &lapin::Error) -> Error {
        let ErrorKind::ProtocolError(said) = error.kind() else {
            return self.unavailable(&error.to_string());
        };
        let text = self.describe(said.get_message().as_str());
        match said.kind() {
            // Too many connections or channels, for now.
            AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED) if text.contains("reached") => {
                Error::Unavailable(text)
            }
            AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED)
            | AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED) => Error::Refused(text),
            _ => Error::Unavailable(text),
        }
    }

    fn describe(&self, what: &str) -> String {
        let broker = &self.address.uri.authority;
        format!("RabbitMQ at {}:{}: {what}", broker.host, broker.port)
    }
}

/// Why the broker closed a channel, if that is what happened, and in what words.
pub(super) fn channel_exception(error: &lapin::Error) -> Option<(&AMQPSoftError, &str)> {
    let ErrorKind::ProtocolError(said) = error.kind() else { return None };
    let AMQPErrorKind::Soft(code) = said.kind() else { return None };
    Some((code, said.get_message().as_str()))
}

/// The broker also says "not found" of a queue that exists on a node that is down.
pub(super) fn is_missing(error: &lapin::Error) -> bool {
    matches!(channel_exception(error), Some((AMQPSoftError::NOTFOUND, text))
        if text.contains("no queue") || text.contains("no exchange"))
}

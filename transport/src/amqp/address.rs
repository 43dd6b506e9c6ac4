//! The nodes of the broker, read from `[amqp]`. No message from here quotes a URL.

use std::sync::Arc;

use lapin::tcp::OwnedTLSConfig;
use lapin::uri::{AMQPScheme, AMQPUri};
use lapin::{Connection, ConnectionProperties};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Deserializer};
use stackhand_protocol::settings::Secret;

use super::Settings;
use crate::Error;

const HEARTBEAT_SECONDS: u16 = 10;
const SEVERAL: &str = "for several nodes, give a whole URL for each, with commas between";

/// Where one node is. It holds the password, so it has no `Debug`.
#[derive(Clone)]
pub(super) struct Address {
    uri: AMQPUri,
    trusted: Option<String>,
    /// What messages call it.
    pub(super) name: String,
    /// The URL has an `@` after its host. That is a virtual host such as `team@prod`, or else a password with
    /// a bare `/` or `?`, whose parts were taken for the host, the port and the virtual host.
    pub(super) may_be_misread: bool,
}

impl Address {
    /// At least one.
    pub(super) fn all(settings: &Settings) -> Result<Arc<[Self]>, Error> {
        let urls: Vec<_> = settings.url.iter().flat_map(|text| split(text.expose())).collect();
        if urls.is_empty() {
            return Err(Error::Refused("amqp.url is an empty list".into()));
        }
        let key = |index| if urls.len() == 1 { "amqp.url".into() } else { format!("amqp.url[{index}]") };
        let parsed = urls.iter().enumerate().map(|(index, url)| Self::parse(url, key(index)));
        let mut all = parsed.collect::<Result<Vec<_>, _>>()?;
        let Some(path) = &settings.ca_file else { return Ok(all.into()) };

        let wrong = |why: &str| Error::Refused(format!("amqp.ca_file {}: {why}", path.display()));
        if let Some(index) = all.iter().position(|address| address.uri.scheme != AMQPScheme::AMQPS) {
            return Err(wrong(&format!("it has no effect unless {} starts with amqps://", key(index))));
        }
        let pem = std::fs::read_to_string(path).map_err(|error| wrong(&error.to_string()))?;
        let pem = pem.trim_start_matches('\u{feff}');
        CertificateDer::from_pem_slice(pem.as_bytes()).map_err(|_| wrong("it holds no PEM certificate"))?;
        all.iter_mut().for_each(|address| address.trusted = Some(pem.to_owned()));
        Ok(all.into())
    }

    fn parse(url: &str, key: String) -> Result<Self, Error> {
        let wrong = |why: &str| Error::Refused(format!("{key} is not an amqp:// or amqps:// URL: {why}"));
        let rest = after_scheme(url).ok_or_else(|| wrong("it starts with neither"))?;
        let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let host = authority.rsplit('@').next().unwrap_or_default();
        if rest.contains("://") || host.contains(',') {
            return Err(wrong(SEVERAL));
        }
        let mut uri: AMQPUri = url.parse().map_err(|why: String| wrong(&why))?;
        uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
        // `amqp://host/` names the virtual host "", which no broker has.
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        let may_be_misread = path.contains('@');
        let name =
            if may_be_misread { key } else { format!("{}:{}", uri.authority.host, uri.authority.port) };
        Ok(Self { uri, trusted: None, name, may_be_misread })
    }

    /// lapin's own recovery stays off, since it gives up in the end. Its sockets have `TCP_NODELAY`.
    pub(super) async fn connect(&self, connection_name: &str) -> lapin::Result<Connection> {
        let properties = ConnectionProperties::default().with_connection_name(connection_name.into());
        let tls = OwnedTLSConfig { cert_chain: self.trusted.clone(), ..OwnedTLSConfig::default() };
        let runtime = lapin::runtime::default_runtime()?;
        Connection::connect_uri_with_config(self.uri.clone(), properties, tls, runtime).await
    }
}

/// Reads one string or a list of them.
pub(super) fn one_or_more<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Secret>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "must be a URL or a list of URLs")]
    enum Urls {
        One(Secret),
        More(Vec<Secret>),
    }
    Ok(match Urls::deserialize(from)? {
        Urls::One(url) => vec![url],
        Urls::More(urls) => urls,
    })
}

/// Splits only at a comma that a scheme follows, since a password or a virtual host may hold commas.
fn split(text: &str) -> Vec<&str> {
    let (mut urls, mut start) = (Vec::new(), 0);
    for (comma, _) in text.match_indices(',') {
        if after_scheme(&text[comma + 1..]).is_some() {
            urls.push(&text[start..comma]);
            start = comma + 1;
        }
    }
    urls.push(&text[start..]);
    urls
}

fn after_scheme(url: &str) -> Option<&str> {
    let (scheme, rest) = url.trim_start().split_once("://")?;
    ["amqp", "amqps"].iter().any(|known| scheme.eq_ignore_ascii_case(known)).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each node's name, password and virtual host.
    fn read(urls: &[&str]) -> Vec<String> {
        let settings = Settings { url: urls.iter().copied().map(Secret::new).collect(), ca_file: None };
        let show = |Address { name, uri, .. }: &Address| {
            format!("{name} {} {}", uri.authority.userinfo.password, uri.vhost)
        };
        Address::all(&settings).unwrap().iter().map(show).collect()
    }

    #[test]
    fn one_url_may_hold_commas() {
        assert_eq!(read(&["amqp://u:a,b@one/x,y"]), ["one:5672 a,b x,y"]);
        assert_eq!(read(&["amqp://u:a,amqp@one"]), ["one:5672 a,amqp /"]);
    }

    #[test]
    fn a_list_and_a_string_with_commas_say_the_same() {
        let expected = ["one:1 a,b /", "two:5671 c v"];
        assert_eq!(read(&["amqp://u:a,b@one:1", "amqps://u:c@two/v"]), expected);
        assert_eq!(read(&["amqp://u:a,b@one:1,amqps://u:c@two/v"]), expected);
        assert_eq!(read(&["amqp://u:a,b@one:1/%2f ,\n AMQPS://u:c@two/v\n"]), expected);
    }

    #[test]
    fn a_virtual_host_may_hold_an_at_sign_but_its_node_is_then_named_by_its_key() {
        assert_eq!(read(&["amqp://u:a@one/team@prod"]), ["amqp.url a team@prod"]);
        assert_eq!(read(&["amqp://u:a@one/team%40prod"]), ["one:5672 a team@prod"]);
    }
}

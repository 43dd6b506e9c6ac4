//! Reads a PostgreSQL URL, which may name several hosts as libpq's does.
//!
//! No message here quotes the URL: a password that was badly escaped can end up in any part of it.

use std::str::FromStr;

use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;

/// What sqlx reads. It would log any other parameter with its value.
const PARAMETERS: &str = "sslmode ssl-mode sslrootcert ssl-root-cert ssl-ca sslcert ssl-cert sslkey ssl-key \
    statement-cache-capacity host hostaddr port dbname user password application_name options";
const SEVERAL_HOSTS: &str = "write several hosts as in postgres://user:password@one:5432,two:5432/database";

/// How to connect to each host, in the order given. An error goes on from the words "store.url".
pub(crate) fn parse(url: &str) -> Result<Vec<PgConnectOptions>, String> {
    let (scheme, rest) = url.split_once("://").ok_or("must start with postgres://")?;
    if rest.contains("postgres://") || rest.contains("postgresql://") {
        return Err(format!("holds more than one URL; {SEVERAL_HOSTS}"));
    }
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let (user, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    let parameters: Vec<_> = query.split('&').filter(|parameter| !parameter.is_empty()).collect();
    if path.contains('@') || user.contains('#') || parameters.iter().any(|each| name(each).contains('@')) {
        return Err("has a stray @; in a password, write / as %2F, ? as %3F and # as %23".into());
    }
    let has_several = hosts.contains(',');
    if has_several && hosts.split(',').any(str::is_empty) {
        return Err(format!("has an empty host; {SEVERAL_HOSTS}"));
    }
    let sets_host = |each: &&str| matches!(name(each), "host" | "hostaddr" | "port");
    if parameters.iter().copied().filter(sets_host).any(|each| has_several || each.contains(',')) {
        return Err(format!("names hosts or ports in its parameters; {SEVERAL_HOSTS}"));
    }
    let query = parameters.into_iter().filter(|each| is_for_sqlx(each)).collect::<Vec<_>>().join("&");
    let options = |host| match PgConnectOptions::from_str(&format!("{scheme}://{user}{host}/{path}?{query}"))
    {
        Ok(options) => Ok(with_defaults(options)),
        Err(error) => Err(format!("is not a PostgreSQL URL: {error}")),
    };
    hosts.split(',').map(options).collect()
}

fn name(parameter: &str) -> &str {
    parameter.split_once('=').map_or(parameter, |(name, _)| name)
}

fn is_for_sqlx(parameter: &str) -> bool {
    let name = name(parameter);
    let is_known = PARAMETERS.split(' ').any(|known| known == name) || name.starts_with("options");
    // The host that takes writes is always the one chosen, which satisfies these.
    let is_satisfied =
        matches!(parameter.strip_prefix("target_session_attrs="), Some("any" | "read-write" | "primary"));
    if !is_known && !is_satisfied {
        tracing::warn!(name, "ignoring a parameter of store.url");
    }
    is_known
}

fn with_defaults(options: PgConnectOptions) -> PgConnectOptions {
    let name = options.get_application_name().unwrap_or("stackhand").to_owned();
    // PgBouncer refuses a client that sets extra_float_digits, and the store has no floats.
    options.application_name(&name).extra_float_digits(None).disable_statement_logging()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_gets_the_user_the_database_and_the_parameters() {
        let url = "postgres://me:p,w@d@one:1,[::1]:2,%2Frun:3/db?target_session_attrs=read-write&application_name=a";
        let hosts = parse(url).unwrap();
        assert_eq!(hosts.iter().map(PgConnectOptions::get_port).collect::<Vec<_>>(), [1, 2, 3]);
        assert_eq!((hosts[0].get_host(), hosts[2].get_socket()), ("one", Some(&"/run".into())));
        for host in &hosts {
            assert_eq!((host.get_username(), host.get_database()), ("me", Some("db")));
            assert_eq!(host.get_application_name(), Some("a"));
            assert_eq!(host.to_url_lossy().password(), Some("p%2Cw%40d"));
        }
    }

    #[test]
    fn a_url_may_leave_its_host_to_a_parameter() {
        let hosts = parse("postgresql:///db?host=/run&user=me@example.com").unwrap();
        assert_eq!((hosts.len(), hosts[0].get_socket()), (1, Some(&"/run".into())));
    }

    #[test]
    fn a_wrong_url_is_refused_and_not_quoted() {
        for (url, why) in [
            ("postgres://u:canary@one/db,postgres://u:canary@two/db", "more than one URL"),
            ("postgres://u:p@one/db?sslmode=require, postgresql://u:canary@two/db", "more than one URL"),
            ("postgres://u:12/canary@one/db", "stray @"),
            ("postgres://u:12?canary@one/db", "stray @"),
            ("postgres://u:12#canary@one/db", "stray @"),
            ("postgres://u:canary@one,/db", "empty host"),
            ("postgres://u:canary@one:1,two:x/db", "invalid port"),
            ("postgres://u:canary@one,two/db?port=1", "in its parameters"),
            ("postgres:///db?host=one,two&password=canary", "in its parameters"),
        ] {
            let error = parse(url).unwrap_err();
            assert!(error.contains(why) && !error.contains("canary"), "{url}: {error}");
        }
    }
}

//! ROS's `HttpConfig`.

use std::collections::BTreeMap;
use std::fmt;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;
use stackhand_protocol::Object;
use stackhand_protocol::fields::{self, FieldError};
use stackhand_protocol::settings::Secret;

const MAX_HEADERS: usize = 64;
const MAX_VALUE_BYTES: usize = 8192;
/// These would change where the request goes or where it ends.
const RESERVED: [&str; 10] = [
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// How a web token is called: the content type, further headers, and the key that signs the request.
#[derive(Clone)]
pub struct HttpConfig {
    pub(super) content_type: String,
    /// As they were typed and in sorted order, which is how they are signed.
    pub(super) headers: BTreeMap<String, String>,
    pub(super) sign_key: Option<Secret>,
    /// The content type and the headers, ready to send.
    pub(super) header_map: HeaderMap,
}

impl HttpConfig {
    /// Checks a template's or an API caller's `HttpConfig`. An error names a field but quotes no value.
    pub fn parse(config: &Object) -> Result<Self, FieldError> {
        Self::read(config)
            .map_err(|error| FieldError { field: format!("HttpConfig.{}", error.field), ..error })
    }

    /// Whether a call has each of `Headers`. The time that this takes tells nothing of their contents.
    pub fn has_headers(&self, received: &HeaderMap) -> bool {
        self.headers.iter().fold(true, |so_far, (name, expected)| {
            let is_equal =
                |value: &HeaderValue| verify_slices_are_equal(value.as_bytes(), expected.as_bytes()).is_ok();
            so_far & received.get(name).is_some_and(is_equal)
        })
    }

    fn read(config: &Object) -> Result<Self, FieldError> {
        fields::only(config, &["ContentType", "Headers", "SignKey"])?;
        let filled = |name| match fields::text(config, name)? {
            Some(text) if text.trim().is_empty() => Err(FieldError::new(name, "is empty")),
            text => Ok(text),
        };
        let content_type = filled("ContentType")?.unwrap_or("application/json").trim();
        let mut parsed = Self {
            content_type: content_type.to_owned(),
            headers: BTreeMap::new(),
            sign_key: filled("SignKey")?.map(Secret::new),
            header_map: HeaderMap::from_iter([(CONTENT_TYPE, header_value("ContentType", content_type)?)]),
        };
        for (name, value) in fields::object(config, "Headers")?.into_iter().flatten() {
            parsed.add_header(name, value)?;
        }
        Ok(parsed)
    }

    fn add_header(&mut self, name: &str, value: &Value) -> Result<(), FieldError> {
        if self.headers.len() == MAX_HEADERS {
            return Err(FieldError::new("Headers", format!("has more than {MAX_HEADERS} entries")));
        }
        // A bad name is not quoted: it is often a whole line, such as "Authorization: Bearer …".
        let header = HeaderName::try_from(name).ok().filter(|_| name.len() <= 256).ok_or_else(|| {
            FieldError::new("Headers", format!("entry {} has no valid header name", self.headers.len() + 1))
        })?;
        let field = &format!("Headers.{name}");
        let refuse = |problem| Err(FieldError::new(field, problem));
        let text = match value {
            _ if header == CONTENT_TYPE => return refuse("cannot be set here; use HttpConfig.ContentType"),
            _ if RESERVED.contains(&header.as_str()) => return refuse("cannot be set"),
            _ if self.header_map.contains_key(&header) => return refuse("is given twice"),
            Value::String(text) => text.trim().to_owned(),
            Value::Number(_) | Value::Bool(_) => value.to_string(),
            _ => return refuse("must be a string, a number or a boolean"),
        };
        self.header_map.insert(header, header_value(field, &text)?);
        self.headers.insert(name.to_owned(), text);
        Ok(())
    }
}

fn header_value(field: &str, text: &str) -> Result<HeaderValue, FieldError> {
    if text.len() > MAX_VALUE_BYTES {
        return Err(FieldError::new(field, format!("is longer than {MAX_VALUE_BYTES} bytes")));
    }
    let mut value = HeaderValue::from_str(text)
        .ok()
        .filter(|_| text.is_ascii())
        .ok_or_else(|| FieldError::new(field, "must be one line of printable ASCII"))?;
    value.set_sensitive(true);
    Ok(value)
}

/// Header values are often credentials.
impl fmt::Debug for HttpConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpConfig").field("headers", &self.headers.keys()).finish_non_exhaustive()
    }
}

//! Makes outside text fit to show.

/// Stands in for a secret value.
pub const MASK: &str = "*****";

/// One line of text: colour codes and other control characters go, and line breaks become spaces.
pub fn printable(text: &str) -> String {
    if !text.contains(char::is_control) {
        return text.trim().to_owned();
    }
    let mut line = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\u{1b}' if chars.next_if_eq(&'[').is_some() => {
                while chars.next_if(|c| matches!(c, ' '..='?')).is_some() {}
                chars.next_if(|c| matches!(c, '@'..='~'));
            }
            '\u{1b}' if chars.next_if_eq(&']').is_some() => {
                while chars.next_if(|c| !c.is_control()).is_some() {}
            }
            '\u{1b}' => drop(chars.next_if_eq(&'\\')),
            '\n' | '\r' | '\t' if !line.ends_with(' ') => line.push(' '),
            _ if c.is_control() => {}
            _ => line.push(c),
        }
    }
    line.trim().to_owned()
}

/// Hides what could be a signature or a credential in text of unknown shape: all of a URL but its
/// host, anything like a query string, and long runs of base64, which may wrap a whole request.
pub fn signatures(text: &str) -> String {
    let ends_word = |c: char| c.is_whitespace() || matches!(c, '"' | '\'' | '<' | '>');
    let mut shown = String::with_capacity(text.len());
    for piece in text.split_inclusive(ends_word) {
        let word = piece.trim_end_matches(ends_word);
        match hide_in_word(word) {
            Some(hidden) => shown.push_str(&hidden),
            None => shown.push_str(word),
        }
        shown.push_str(&piece[word.len()..]);
    }
    shown
}

fn hide_in_word(word: &str) -> Option<String> {
    // JSON may write a slash as `\/`, and JSON inside JSON as `\\/`.
    let plain = word.replace('\\', "");
    if let Some((scheme, rest)) = plain.split_once("://") {
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let host = authority.rsplit('@').next().unwrap_or_default();
        let tail = if tail.len() > 1 { "/…" } else { tail };
        return Some(format!("{scheme}://{host}{tail}"));
    }
    if let Some((before, query)) = plain.split_once('?')
        && query.contains('=')
    {
        return Some(format!("{before}?…"));
    }
    let is_base64 = |c: char| c.is_ascii_alphanumeric() || matches!(c, '+' | '/' | '=');
    (plain.len() >= 64 && plain.chars().all(is_base64)).then(|| MASK.to_owned())
}

/// An error and its causes on one line. Take the URL out of a `reqwest::Error` first.
pub fn error_chain(error: &(dyn std::error::Error + 'static)) -> String {
    let texts: Vec<_> =
        std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect();
    texts.join(": ")
}

//! Writes a statement's parameters into its text, for PostgreSQL behind a pooler.
//!
//! sqlx prepares a statement and runs it in two exchanges, and a pooler may send those to different
//! connections. A transaction around them would let a paused process hold locks.

use super::Param;

/// Replaces each `$1` in `sql`. That is one of our own statements, which have no `$1` or `--` in quotes.
pub(super) fn fill_in(sql: &str, params: &[Param]) -> String {
    // A value that was written into a comment could end it.
    let lines: Vec<_> =
        sql.lines().map(|line| line.split_once("--").map_or(line, |(code, _)| code)).collect();
    let sql = lines.join("\n");
    let mut pieces = sql.split('$');
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest = piece.trim_start_matches(|character: char| character.is_ascii_digit());
        let number = piece[..piece.len() - rest.len()].parse::<usize>().ok();
        match number.and_then(|number| params.get(number.checked_sub(1)?)) {
            Some(param) => filled.extend(["CAST(", &literal(param), " AS ", &type_of(param), ")", rest]),
            None => filled.extend(["$", piece]),
        }
    }
    filled
}

fn type_of(param: &Param) -> String {
    match param {
        Param::Int(_) => "BIGINT".into(),
        Param::Text(_) => "TEXT".into(),
        Param::Blob(_) => "BYTEA".into(),
        Param::Texts(_) => "TEXT[]".into(),
        Param::Column(values) => values.first().map_or_else(|| "TEXT".into(), type_of) + "[]",
    }
}

fn literal(param: &Param) -> String {
    let array = |items: Vec<String>| format!("ARRAY[{}]", items.join(","));
    match param {
        Param::Int(None) | Param::Text(None) | Param::Blob(None) => "NULL".into(),
        Param::Int(Some(number)) => number.to_string(),
        Param::Text(Some(text)) => quote(text),
        Param::Blob(Some(bytes)) => format!(r"E'\\x{}'", hex::encode(bytes)),
        Param::Texts(texts) => array(texts.iter().map(|text| quote(text)).collect()),
        Param::Column(values) => array(values.iter().map(literal).collect()),
    }
}

/// An escape string means the same whatever `standard_conforming_strings` is, and the client's
/// encoding is always UTF-8, in which no other character holds a quote's or a backslash's byte.
fn quote(text: &str) -> String {
    format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''").replace('\0', r"\x00"))
}

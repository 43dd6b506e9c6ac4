//! INI files as Python's `ConfigParser` reads them.

use std::collections::BTreeMap;

pub(super) type Section = BTreeMap<String, String>;

const DEFAULT: &str = "DEFAULT";
const MAX_DEPTH: usize = 10;
const MAX_VALUE_BYTES: usize = 128 << 10;

#[derive(Default)]
pub(super) struct Ini(BTreeMap<String, Section>);

impl Ini {
    /// Adds a file. Its keys replace those of an earlier section of the same name.
    pub(super) fn read(&mut self, text: &str) -> Result<(), String> {
        let (mut section, mut key) = (None, None::<String>);
        for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
            let content = line.trim();
            if content.is_empty() || content.starts_with(['#', ';']) {
                continue;
            }
            let continued = key.as_ref().filter(|_| line.starts_with(char::is_whitespace));
            if let (None, Some((name, _))) =
                (continued, content.strip_prefix('[').and_then(|rest| rest.split_once(']')))
            {
                (section, key) = (Some(self.0.entry(name.to_owned()).or_default()), None);
                continue;
            }
            let section = section.as_mut().ok_or(format!("line {number} comes before any [section]"))?;
            if let Some(value) = continued.and_then(|key| section.get_mut(key)) {
                value.extend(["\n", content]);
                continue;
            }
            let (name, value) =
                content.split_once(['=', ':']).ok_or(format!("line {number} is not `key = value`"))?;
            // Only a first `;`, and only after a space, starts a comment.
            let comment = value.split_once(';').filter(|(before, _)| before.ends_with(char::is_whitespace));
            let name = key.insert(name.trim().to_lowercase());
            section.insert(name.clone(), comment.map_or(value, |(before, _)| before).trim().to_owned());
        }
        Ok(())
    }

    /// Each section, with what it inherits.
    pub(super) fn sections(mut self) -> impl Iterator<Item = (String, Section)> {
        let defaults = self.0.remove(DEFAULT).unwrap_or_default();
        self.0.into_iter().map(move |(name, own)| (name, defaults.clone().into_iter().chain(own).collect()))
    }
}

/// The value of `key`, with each `%(name)s` filled in.
pub(super) fn get(section: &Section, key: &str) -> Result<Option<String>, String> {
    let value = section.get(key).filter(|value| !value.is_empty());
    value.map(|value| fill(section, value, 0).map_err(|why| format!("{key} {why}"))).transpose()
}

fn fill(section: &Section, value: &str, depth: usize) -> Result<String, String> {
    if !value.contains("%(") {
        return Ok(value.to_owned());
    }
    let (mut filled, mut rest) = (String::new(), value);
    while let Some((before, after)) = rest.split_once('%') {
        if depth > MAX_DEPTH || filled.len() > MAX_VALUE_BYTES {
            return Err("refers to itself, or grows too long".into());
        }
        filled.push_str(before);
        if let Some((name, after)) = after.strip_prefix('(').and_then(|after| after.split_once(")s")) {
            let inner =
                section.get(&name.to_lowercase()).ok_or(format!("refers to %({name})s, which is not set"))?;
            filled.push_str(&fill(section, inner, depth + 1)?);
            rest = after;
        } else {
            filled.push('%');
            rest = after.strip_prefix('%').unwrap_or(after);
        }
    }
    Ok(filled + rest)
}

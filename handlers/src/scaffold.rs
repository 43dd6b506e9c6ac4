//! `handler new`: a working handler and its configuration, from `handlers/templates/`.

use std::path::{Path, PathBuf};

macro_rules! template {
    ($language:literal: $($name:literal),+) => {
        &[$(($name, include_str!(concat!("../templates/", $language, "/", $name)))),+]
    };
}

/// Writes a handler for `resource_type` into `dir`, and returns the files. It overwrites nothing.
pub fn scaffold(language: &str, resource_type: &str, dir: &Path) -> Result<Vec<PathBuf>, String> {
    let files: &[(&str, &str)] = match language {
        "python" => template!("python": "stackhand.toml", "index.py"),
        "node" => template!("node": "stackhand.toml", "index.mjs"),
        "shell" => template!("shell": "stackhand.toml", "handler.sh"),
        "rust" => template!("rust": "Cargo.toml.in", "src/main.rs"),
        other => return Err(format!("there is no template for {other}")),
    };
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_@-".contains(c));
    if !resource_type.contains("::") || !resource_type.split("::").all(is_name) {
        return Err(format!("{resource_type:?} is not a resource type, such as Custom::Greeting"));
    }
    // Under its own name, Cargo would take the template for a package.
    let paths: Vec<_> = files.iter().map(|(name, _)| dir.join(name.trim_end_matches(".in"))).collect();
    if let Some(taken) = paths.iter().find(|path| path.symlink_metadata().is_ok()) {
        return Err(format!("{} exists already", taken.display()));
    }
    for (path, (_, text)) in paths.iter().zip(files) {
        let folder = path.parent().map_or(Ok(()), std::fs::create_dir_all);
        let written =
            folder.and_then(|()| std::fs::write(path, text.replace("Custom::Greeting", resource_type)));
        written.map_err(|error| format!("{}: {error}", path.display()))?;
    }
    Ok(paths)
}

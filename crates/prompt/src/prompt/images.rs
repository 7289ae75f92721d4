//! Images in prompts. Only the prompt's author can name a local file; a row gives an address.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::PromptError;
use super::document::{Document, extension, read_bytes};

/// A Markdown `![text](target)`.
pub(super) struct Link {
    pub whole: Range<usize>,
    pub target: Range<usize>,
}

pub(super) fn links(text: &str) -> impl Iterator<Item = Link> {
    text.match_indices("![").filter_map(|(start, _)| {
        let label_end = start + 2 + text[start + 2..].find(['[', ']', '\n'])?;
        let target = text[label_end..].strip_prefix("](")?;
        let length = target.find(['(', ')', '\n']).filter(|end| target[*end..].starts_with(')'))?;
        let target = label_end + 2..label_end + 2 + length;
        Some(Link { whole: start..target.end + 1, target })
    })
}

pub(super) fn is_address(target: &str) -> bool {
    ["https://", "http://"].iter().any(|scheme| target.starts_with(scheme))
        || (target.starts_with("data:image/") && target.contains(";base64,"))
}

/// The image files that the body names, as `data:` URLs by their targets.
pub(super) fn load(
    document: &Document,
    files: &mut Vec<PathBuf>,
) -> Result<HashMap<String, String>, PromptError> {
    let mut images = HashMap::new();
    for link in links(document.body()) {
        let target = document.body()[link.target].trim();
        let path = document.folder.join(target);
        let format = match extension(&path).as_str() {
            _ if is_address(target) || target.contains('{') => continue,
            "png" => "png",
            "jpg" | "jpeg" => "jpeg",
            "gif" => "gif",
            "webp" => "webp",
            _ => continue,
        };
        let bytes = read_bytes(&path).map_err(|cause| {
            document.error_near(target, format!("cannot use `{target}`: {cause}"))
        })?;
        let url = format!("data:image/{format};base64,{}", BASE64_STANDARD.encode(bytes));
        images.insert(target.to_owned(), url);
        files.push(path);
    }
    Ok(images)
}

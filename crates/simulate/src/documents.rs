//! The user's documents, cut into passages.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use evalpipe_core::Result;
use evalpipe_ingest::{Source, read_text};
use serde_json::Value as Json;
use text_splitter::MarkdownSplitter;

use crate::SkippedDocument;
use crate::entries::{Reader, find_key, has_ending};
use crate::reply::text_in;

const LINES: [&str; 2] = ["jsonl", "ndjson"];
const MARKDOWN: [&str; 3] = ["md", "markdown", "mdx"];
const PLAIN: [&str; 4] = ["txt", "text", "rst", "adoc"];
const TEXT_NAMES: [&str; 7] =
    ["text", "content", "page_content", "body", "context", "passage", "document"];
const TITLE_NAMES: [&str; 4] = ["title", "source", "name", "id"];
const LARGEST_FILE: u64 = 1 << 30;

pub(crate) struct Document {
    pub name: String,
    pub text: String,
}

/// Every document that has text. The others are named and skipped.
pub(crate) fn read(
    patterns: &[String],
    column: Option<&str>,
    reader: &mut Reader,
) -> Result<Vec<Document>> {
    let (folder, mut seen, mut documents) = (&reader.pipeline.folder, HashSet::new(), Vec::new());
    let names = column.as_ref().map_or(&TEXT_NAMES[..], std::slice::from_ref);
    let mut skip = |document: String, reason: String| {
        tracing::warn!("skipped {document}: {reason}");
        reader.skipped.push(SkippedDocument { document, reason });
    };
    for pattern in patterns {
        let (files, is_folder) = match find(pattern, folder) {
            Ok(found) => found,
            Err(cause) => {
                skip(pattern.clone(), cause);
                continue;
            }
        };
        for file in files.into_iter().filter(|file| seen.insert(file.clone())) {
            reader.progress.check()?;
            let name = file.strip_prefix(folder).unwrap_or(&file).to_string_lossy();
            let name = name.replace(std::path::MAIN_SEPARATOR, "/");
            match text_of(&file, is_folder) {
                Err(cause) => skip(name, cause),
                Ok(text) if has_ending(&file, &LINES) => {
                    let lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
                    for (line, number) in lines {
                        match of_line(line, names) {
                            Ok((title, text)) => documents.push(Document {
                                name: format!(
                                    "{name}: {}",
                                    title.unwrap_or(format!("line {number}"))
                                ),
                                text,
                            }),
                            Err(cause) => skip(format!("{name}, line {number}"), cause),
                        }
                    }
                }
                Ok(text) => documents.push(Document { name, text }),
            }
            reader.files.push(file);
        }
    }
    match documents.is_empty() {
        true => Err(reader.mistake("documents", "there is no document with text to ask about")),
        false => Ok(documents),
    }
}

/// The files, and whether they are all that a folder holds.
fn find(pattern: &str, folder: &Path) -> Result<(Vec<PathBuf>, bool), String> {
    let joined = folder.join(pattern);
    let is_folder = joined.is_dir();
    let found =
        if is_folder { Source::find("**/*", &joined) } else { Source::find(pattern, folder) };
    let found = found.map_err(|error| error.to_string())?;
    Ok((found.into_iter().filter_map(|source| source.path).collect(), is_folder))
}

/// A file that was named may have any ending. One that only lies in a folder needs a known one.
fn text_of(file: &Path, is_in_folder: bool) -> Result<String, String> {
    let not_text = || "it is not Markdown, text or JSON Lines. Convert it first".to_owned();
    if is_in_folder && !has_ending(file, &[&LINES[..], &MARKDOWN, &PLAIN].concat()) {
        return Err(not_text());
    }
    if file.metadata().is_ok_and(|about| about.len() > LARGEST_FILE) {
        return Err(format!("it is over the limit of {} GiB", LARGEST_FILE >> 30));
    }
    let text = read_text(file).map_err(|cause| format!("it cannot be read: {cause}"))?;
    if text.contains('\0') || text.starts_with("%PDF-") {
        return Err(not_text());
    }
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let body = if has_ending(file, &MARKDOWN) { without_front_matter(&text) } else { &text };
    if has_words(body) { Ok(body.to_owned()) } else { Err("it is empty".to_owned()) }
}

fn without_front_matter(text: &str) -> &str {
    let parts = text.strip_prefix("---\n").and_then(|rest| rest.split_once("\n---"));
    // A page may also open with a rule, and then its first line is no `key: value`.
    let opens_with_key = |front: &str| {
        front.split_once(':').is_some_and(|(key, _)| !key.contains(char::is_whitespace))
    };
    parts.filter(|(front, _)| opens_with_key(front)).map_or(text, |(_, body)| body)
}

/// The title and text of a line of JSON.
fn of_line(line: &str, names: &[&str]) -> Result<(Option<String>, String), String> {
    let value: Json =
        serde_json::from_str(line).map_err(|cause| format!("it is not JSON: {cause}"))?;
    let field = |names: &[&str]| text_in(&value[find_key(value.as_object()?, names)?]);
    let text = field(names).or_else(|| text_in(&value)).filter(|text| has_words(text));
    let unnamed = || format!("it has no text under `{}`. `column` names another key", names[0]);
    Ok((field(&TITLE_NAMES), text.ok_or_else(unnamed)?))
}

fn has_words(text: &str) -> bool {
    text.contains(char::is_alphanumeric)
}

/// Pieces of up to about `size` characters, each ending at the most natural break.
pub(crate) fn passages(text: &str, size: usize) -> Vec<&str> {
    let mut spans = Vec::from_iter(
        MarkdownSplitter::new(size)
            .chunk_indices(text)
            .map(|(start, chunk)| start..start + chunk.len()),
    );
    // A short remainder stays with the passage before it, since alone it says too little.
    if let [.., before, last] = &mut spans[..]
        && text[last.clone()].chars().count() < size / 4
    {
        before.end = last.end;
        spans.pop();
    }
    spans.into_iter().map(|span| &text[span]).filter(|passage| has_words(passage)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passages_end_at_headings_before_paragraphs() {
        let section =
            |title| format!("# {title}\n\n{}\n\n{}", "a ".repeat(20), "b ".repeat(9) + "c");
        let text = [section("One"), section("Two")].join("\n\n");
        assert_eq!(passages(&text, 100), [section("One"), section("Two")]);
    }

    #[test]
    fn passages_keep_every_letter_and_respect_the_size() {
        let pieces = ["word", "字", "é", " ", "\n", "\n\n", "\n# ", ". ", "。", "।"];
        let letters = |text: &str| text.replace(|c: char| !c.is_alphanumeric(), "");
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let kinds = random.usize(1..=pieces.len());
            let text: String =
                (0..random.usize(..600)).map(|_| pieces[random.usize(..kinds)]).collect();
            let found = passages(&text, 100);
            assert_eq!(letters(&found.concat()), letters(&text));
            assert!(found.iter().all(|passage| passage.chars().count() <= 125));
        }
    }

    #[test]
    fn front_matter_is_dropped_and_a_rule_is_not() {
        assert_eq!(without_front_matter("---\ntitle: A\n---\nBody"), "\nBody");
        let ruled = "---\nOpening hours: 9 to 5\n---\nBody";
        assert_eq!(without_front_matter(ruled), ruled);
    }
}

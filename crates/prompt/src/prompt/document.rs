//! A prompt file's text: its front matter, its body, and the files and variables that it refers to.

use std::io::Read;
use std::path::{Path, PathBuf};

use evalpipe_core::Env;
use serde_json::{Map, Value as Json};

use super::PromptError;
use crate::template::SyntaxError;

const MAX_FILE_BYTES: u64 = 32 << 20;

pub(super) struct Document {
    pub name: String,
    pub folder: PathBuf,
    /// Without a byte order mark, and with `\n` between lines.
    pub text: String,
    /// Always an object.
    pub front: Json,
    body_start: usize,
}

impl Document {
    pub fn plain(text: &str, name: &str, folder: &Path) -> Document {
        Document {
            name: name.to_owned(),
            folder: folder.to_owned(),
            text: text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"),
            front: Map::new().into(),
            body_start: 0,
        }
    }

    /// Front matter lies between the first two lines that are a whole rule.
    pub fn with_front_matter(mut self) -> Result<Document, PromptError> {
        let mut end = 0;
        let mut lines = self.text.split_inclusive('\n').map(|line| {
            end += line.len();
            (line.trim_end(), end - line.len(), end)
        });
        let Some((rule @ ("---" | "+++"), _, start)) = lines.find(|(line, ..)| !line.is_empty())
        else {
            return Ok(self);
        };
        let above = self.text[..start].lines().count();
        let Some((_, end, body_start)) = lines.find(|(line, ..)| *line == rule) else {
            let message = format!("the front matter needs a closing `{rule}` on a line of its own");
            return Err(self.error(Some(above), message));
        };
        match parse_yaml(&self.text[start..end]) {
            Ok(Json::Null) => {}
            Ok(front @ Json::Object(_)) => self.front = front,
            Ok(_) => return Err(self.error(Some(above + 1), "front matter is `key: value` lines")),
            Err(error) => return Err(self.error(error.line.map(|n| n + above), error.message)),
        }
        Ok(Document { body_start, ..self })
    }

    pub fn body(&self) -> &str {
        &self.text[self.body_start..]
    }

    pub fn lines_above_body(&self) -> usize {
        self.text[..self.body_start].lines().count()
    }

    pub fn error(&self, line: Option<usize>, message: impl Into<String>) -> PromptError {
        PromptError::new(&self.name, line, message)
    }

    /// An error on the first line that holds `needle`.
    pub fn error_near(&self, needle: &str, message: impl Into<String>) -> PromptError {
        let index = self.text.lines().position(|line| line.contains(needle));
        self.error(index.map(|index| index + 1), message)
    }

    pub fn error_in_body(&self, error: SyntaxError) -> PromptError {
        self.error(error.line.map(|line| line + self.lines_above_body()), error.message)
    }

    /// Replaces each `${file:path}` in the front matter, and notes the paths in `files`.
    pub fn load_references(&mut self, files: &mut Vec<PathBuf>) -> Result<(), PromptError> {
        let mut front = self.front.take();
        replace_texts(&mut front, &mut |text| {
            let Some(name) = reference(text, "file") else { return Ok(None) };
            let path = self.folder.join(name);
            let value = read_data(&path)
                .map_err(|cause| self.error_near(text, format!("cannot use `{name}`: {cause}")))?;
            files.push(path);
            Ok(Some(value))
        })?;
        self.front = front;
        Ok(())
    }

    /// The value with each `${env:NAME}` replaced. Numbers and booleans get their own type.
    pub fn resolved(&self, value: &Json, env: &Env) -> Result<Json, PromptError> {
        let mut value = value.clone();
        replace_texts(&mut value, &mut |text| {
            let Some((name, _)) = variable(text) else { return Ok(None) };
            let found = expand(text, env).ok_or_else(|| {
                self.error_near(text, format!("set the environment variable `{name}`"))
            })?;
            let typed = serde_json::from_str::<Json>(found).ok();
            Ok(typed.filter(|json| json.is_number() || json.is_boolean()).or(Some(found.into())))
        })?;
        Ok(value)
    }
}

fn replace_texts(
    value: &mut Json,
    replacement: &mut impl FnMut(&str) -> Result<Option<Json>, PromptError>,
) -> Result<(), PromptError> {
    match value {
        Json::String(text) => replacement(text)?.into_iter().for_each(|new| *value = new),
        Json::Array(items) => items.iter_mut().try_for_each(|v| replace_texts(v, replacement))?,
        Json::Object(map) => map.values_mut().try_for_each(|v| replace_texts(v, replacement))?,
        _ => {}
    }
    Ok(())
}

/// What follows the colon, if the whole text is `${kind:...}`.
fn reference<'a>(text: &'a str, kind: &str) -> Option<&'a str> {
    let (scheme, target) = text.trim().strip_prefix("${")?.strip_suffix('}')?.split_once(':')?;
    scheme.trim().eq_ignore_ascii_case(kind).then(|| target.trim())
}

/// The name and the default in `${env:NAME:default}`.
pub(super) fn variable(text: &str) -> Option<(&str, Option<&str>)> {
    let target = reference(text, "env")?;
    Some(target.split_once(':').map_or((target, None), |(name, default)| (name, Some(default))))
}

/// The text itself, or the variable that it refers to. `None` if that is unset.
pub(super) fn expand<'a>(text: &'a str, env: &'a Env) -> Option<&'a str> {
    variable(text).map_or(Some(text), |(name, default)| env.get(name).or(default))
}

fn parse_yaml(text: &str) -> Result<Json, SyntaxError> {
    // Labels such as `yes` and `no` stay text, and a repeated key loads as it does in Python.
    let options = serde_saphyr::options! {
        strict_booleans: true,
        with_snippet: false,
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
        SyntaxError {
            line: error.location().map(|place| place.line() as usize),
            message: format!("not valid YAML: {cause}"),
        }
    })
}

pub(super) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

fn read_data(path: &Path) -> Result<Json, String> {
    let text = read_text(path)?;
    match extension(path).as_str() {
        "json" => serde_json::from_str(&text).map_err(|error| format!("not valid JSON: {error}")),
        "yaml" | "yml" => parse_yaml(&text)
            .map_err(|error| format!("line {}: {}", error.line.unwrap_or(1), error.message)),
        _ => Ok(text.replace("\r\n", "\n").into()),
    }
}

pub(super) fn read_bytes(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read the file: {error}"))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(format!("the file is over the limit of {} MB", MAX_FILE_BYTES >> 20));
    }
    Ok(bytes)
}

pub(super) fn read_text(path: &Path) -> Result<String, String> {
    match encoding_rs::UTF_8.decode(&read_bytes(path)?) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err("the file is not UTF-8 text; save it as UTF-8".into()),
    }
}

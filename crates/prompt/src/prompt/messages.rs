//! Cutting rendered text into messages. Only what the template's author wrote has any structure.

use std::collections::HashMap;
use std::ops::Range;

use evalpipe_core::{Role, RowFile, Transcript, excerpt, parse_lenient};
use evalpipe_llm::{Content, Message, Part};
use serde_json::Value as Json;

use super::images::{is_address, links};
use super::model::Dialect;
use super::row_files::Attachments;
use crate::template::{Inputs, Printed, Rendered};

const ROLES: [&str; 6] = ["system", "user", "assistant", "developer", "tool", "function"];

/// An expression with one of these in it, such as `turn.role`, may supply a marker's role.
const SPEAKER_NAMES: [&str; 4] = ["role", "speaker", "sender", "author"];

#[derive(Debug)]
pub(super) struct Layout {
    pub dialect: Dialect,
    /// The inputs of `kind: thread`.
    pub threads: Vec<String>,
    /// The inputs of `kind: image`.
    pub pictures: Vec<String>,
    /// The `data:` URLs of local images, by the target of their link.
    pub images: HashMap<String, String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// The model is to answer the row, so a chat that stands alone in a message is sent as messages.
    Answer,
    /// The model is to read the row, so only a declared thread is.
    Read,
}

/// A stretch of the rendered text, and the parts that are sent in its place.
type Placed = (Range<usize>, Vec<Part>);

struct Splitter<'a> {
    layout: &'a Layout,
    text: &'a str,
    values: &'a [Printed<'a>],
    inputs: &'a Inputs,
    purpose: Purpose,
    attachments: Attachments<'a>,
    messages: Vec<Message>,
}

impl Layout {
    pub fn messages(
        &self,
        rendered: &Rendered,
        inputs: &Inputs,
        files: &[&RowFile],
        purpose: Purpose,
    ) -> Result<Vec<Message>, String> {
        let Rendered { text, values } = rendered;
        let mut splitter = Splitter {
            layout: self,
            text,
            values,
            inputs,
            purpose,
            attachments: Attachments::new(files),
            messages: Vec::new(),
        };
        let (mut open, mut start) = (None, 0);
        for range in splitter.split(0..text.len(), '\n') {
            let next_line = range.end + 1;
            if let Some(next) = splitter.marker(range.clone()) {
                let marked = open.is_some();
                let header = open.replace(next).unwrap_or_else(|| Message::system(""));
                splitter.section(header, start..range.start, marked)?;
                start = next_line.min(text.len());
            }
        }
        let unmarked = if self.dialect == Dialect::Plain { "user" } else { "system" };
        let header = open.unwrap_or_else(|| Message::new(unmarked, ""));
        splitter.section(header, start..text.len(), true)?;
        let preface = (purpose == Purpose::Read).then_some("These files came with the query:");
        splitter.attachments.append(&mut splitter.messages, preface)?;
        Ok(splitter.messages)
    }
}

impl<'a> Splitter<'a> {
    /// The values that overlap the range or touch its ends.
    fn values_at(&self, range: Range<usize>) -> &'a [Printed<'a>] {
        let first = self.values.partition_point(|value| value.range.end < range.start);
        let end = self.values.partition_point(|value| value.range.start <= range.end);
        &self.values[first..end]
    }

    /// The parts of the range between the separators that the author wrote.
    fn split(&self, range: Range<usize>, separator: char) -> Vec<Range<usize>> {
        let is_written =
            |at: &usize| !self.values_at(*at..*at).iter().any(|v| v.range.contains(at));
        let places = self.text[range.clone()].match_indices(separator);
        let ends = places.map(|(at, _)| range.start + at).filter(is_written).chain([range.end]);
        ends.scan(range.start, |start, end| Some(std::mem::replace(start, end + 1)..end)).collect()
    }

    /// The empty message that a line such as `# User:` or `user[name="Al"]:` opens.
    fn marker(&self, line: Range<usize>) -> Option<Message> {
        let text = &self.text[line.clone()];
        let through_colon = text.trim_end();
        let head = through_colon.strip_suffix(':')?.trim_start();
        let head = head.strip_prefix('#').unwrap_or(head).trim_start();
        let colon = line.start + through_colon.len() - 1;
        let (word, attributes) = match head.trim_end().split_once('[') {
            Some((word, rest)) => (word, rest.strip_suffix(']')?),
            None => (head.trim_end(), ""),
        };
        let role = ROLES.into_iter().find(|role| word.trim_end().eq_ignore_ascii_case(role))?;
        let word = colon - head.len()..colon - head.len() + role.len();

        let allowed = |value: &Printed| {
            let names = |name: &str| value.expression.to_lowercase().contains(name);
            let is_speaker = value.range == word
                && (SPEAKER_NAMES.into_iter().any(names)
                    || names(&format!("'{role}'"))
                    || names(&format!("\"{role}\"")));
            let is_attribute = value.range.start > word.end && value.range.end < colon;
            is_speaker || (is_attribute && !attributes.is_empty())
        };
        if !self.values_at(line.clone()).iter().all(allowed) {
            return None;
        }
        let mut message = Message::new(role, "");
        let first = line.start + text.find('[').map_or(0, |bracket| bracket + 1);
        let pairs = self.split(first..first + attributes.len(), ',');
        for (key, value) in pairs.into_iter().filter_map(|pair| self.text[pair].split_once('=')) {
            set_field(&mut message, key.trim(), value.trim().trim_matches(['"', '\'']));
        }
        Some(message)
    }

    /// Adds the message between two markers, parted wherever it prints a thread.
    fn section(
        &mut self,
        mut header: Message,
        mut range: Range<usize>,
        mut keep_empty: bool,
    ) -> Result<(), String> {
        if self.layout.dialect == Dialect::Promptflow {
            range.start = self.read_fields(&mut header, range.clone());
        }
        for value in self.values_at(range.clone()) {
            let name = value.expression.trim();
            if within(value, &range) && self.is_thread(value, &range) {
                self.add(&header, range.start..value.range.start, false)?;
                self.messages.extend(thread(name, self.inputs.get(name))?);
                (range.start, keep_empty) = (value.range.end, false);
            }
        }
        self.add(&header, range, keep_empty)
    }

    fn is_thread(&self, value: &Printed, section: &Range<usize>) -> bool {
        let name = value.expression.trim();
        let is_chat = || {
            self.purpose == Purpose::Answer
                && Role::named(name) == Some(Role::Messages)
                && self.inputs.get(name).is_some_and(Json::is_array)
        };
        let is_alone = || self.text[section.clone()].trim().len() <= value.range.len();
        self.layout.threads.iter().any(|thread| thread == name) || (is_chat() && is_alone())
    }

    /// Reads promptflow's `name:`, `tool_call_id:` and `content:` lines. Gives the content's start.
    fn read_fields(&self, header: &mut Message, range: Range<usize>) -> usize {
        let mut position = range.start;
        let mut fields = Vec::new();
        let mut lines = self.text[range.clone()].split_inclusive('\n').filter_map(|line| {
            position += line.len();
            (!line.trim().is_empty()).then_some((line, position))
        });
        while let Some((line, end)) = lines.next() {
            let key = line.trim().trim_start_matches(['#', ' ']).strip_suffix(':');
            if !self.values_at(end - line.len()..end - 1).is_empty() {
                break;
            }
            match key {
                Some("content") if !fields.is_empty() => {
                    fields.into_iter().for_each(|(key, value)| set_field(header, key, value));
                    return end;
                }
                Some(key @ ("name" | "tool_call_id")) => {
                    fields.extend(lines.next().map(|(value, _)| (key, value.trim())));
                }
                _ => break,
            }
        }
        range.start
    }

    fn add(
        &mut self,
        header: &Message,
        range: Range<usize>,
        keep_empty: bool,
    ) -> Result<(), String> {
        let (mut parts, mut start) = (Vec::new(), range.start);
        let text_part = |text: &str| (!text.trim().is_empty()).then(|| Part::text(text.trim()));
        for (place, media) in self.media(range.clone(), header.role == "user")? {
            parts.extend(text_part(&self.text[start..place.start.max(start)]));
            parts.extend(media);
            start = place.end.max(start);
        }
        let rest = &self.text[start..range.end];
        let content = match self.layout.dialect {
            _ if !parts.is_empty() => {
                Content::Parts(parts.into_iter().chain(text_part(rest)).collect())
            }
            _ if !keep_empty && rest.trim().is_empty() => return Ok(()),
            Dialect::Prompty1 => Content::Text(rest.strip_suffix('\n').unwrap_or(rest).to_owned()),
            Dialect::Prompty2 => Content::Text(rest.trim_matches('\n').to_owned()),
            _ => Content::Text(rest.trim().to_owned()),
        };
        self.messages.push(Message { content, ..header.clone() });
        Ok(())
    }

    /// The places of the row's files and of the images, in order, each with its parts. Providers
    /// take files only from the user, so elsewhere their place stays empty.
    fn media(&mut self, range: Range<usize>, is_users: bool) -> Result<Vec<Placed>, String> {
        let mut media = Vec::new();
        for value in self.values_at(range.clone()).iter().filter(|value| within(value, &range)) {
            let files = self.attachments.meant_by(value, &self.text[value.range.clone()]);
            if files.is_empty() {
                continue;
            }
            let shift = |inner: Range<usize>| range.start + inner.start..range.start + inner.end;
            let link = links(&self.text[range.clone()])
                .map(|link| shift(link.whole))
                .find(|link| within(value, link));
            let parts = if is_users { self.attachments.place(&files)? } else { Vec::new() };
            media.push((link.unwrap_or(value.range.clone()), parts));
        }
        let files = Vec::from_iter(media.iter().map(|(place, _)| place.clone()));
        let images = self.images(range, &files)?;
        media.extend(images.into_iter().map(|(place, url)| (place, vec![Part::image(url)])));
        media.sort_by_key(|(place, _)| place.start);
        Ok(media)
    }

    /// The places and URLs of the images, apart from those at `files`.
    fn images(
        &self,
        range: Range<usize>,
        files: &[Range<usize>],
    ) -> Result<Vec<(Range<usize>, &'a str)>, String> {
        let address = |value: &Printed| {
            Some(self.text[value.range.clone()].trim()).filter(|url| is_address(url)).ok_or_else(
                || {
                    format!(
                        "`{}` must be an image's https address or base64 `data:` URL, or its column \
                     must be listed in `files` under [data]; found `{}`",
                        value.expression.trim(),
                        excerpt(&self.text[value.range.clone()], 60)
                    )
                },
            )
        };
        let shift = |inner: Range<usize>| range.start + inner.start..range.start + inner.end;
        let mut images = Vec::new();
        for link in links(&self.text[range.clone()]) {
            let (whole, target) = (shift(link.whole), shift(link.target));
            let text = self.text[target.clone()].trim();
            match self.values_at(whole.start + 1..whole.end - 1) {
                _ if self.layout.dialect == Dialect::Prompty2 || files.contains(&whole) => {}
                [] if is_address(text) => images.push((whole, text)),
                [] => images.extend(self.layout.images.get(text).map(|url| (whole, url.as_str()))),
                [value] if value.range == target => images.push((whole, address(value)?)),
                _ => {}
            }
        }
        for value in self.values_at(range.clone()) {
            let is_picture =
                self.layout.pictures.iter().any(|name| name == value.expression.trim());
            let is_linked = || {
                images.iter().map(|(place, _)| place).chain(files).any(|place| within(value, place))
            };
            if is_picture && !value.range.is_empty() && within(value, &range) && !is_linked() {
                images.push((value.range.clone(), address(value)?));
            }
        }
        Ok(images)
    }
}

fn within(value: &Printed, range: &Range<usize>) -> bool {
    range.start <= value.range.start && value.range.end <= range.end
}

fn set_field(message: &mut Message, key: &str, value: &str) {
    match key {
        "name" => message.name = Some(value.to_owned()),
        "tool_call_id" => message.tool_call_id = Some(value.to_owned()),
        _ => {}
    }
}

fn thread(name: &str, value: Option<&Json>) -> Result<Vec<Message>, String> {
    let chat = match value {
        None | Some(Json::Null) => return Ok(Vec::new()),
        Some(Json::Array(items)) if items.is_empty() => return Ok(Vec::new()),
        Some(Json::String(text)) => Transcript::read_chat(&parse_lenient(text).unwrap_or_default()),
        Some(other) => Transcript::read_chat(other),
    };
    let chat = chat.ok_or_else(|| {
        format!("`{name}` must be a list of messages with a `role` and a `content`")
    })?;
    let messages =
        chat.and_then(|chat| chat.messages.iter().map(Message::from_transcript).collect());
    messages.map_err(|fault| format!("in `{name}`, {fault}"))
}

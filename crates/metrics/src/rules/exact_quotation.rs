use evalpipe_core::{Role, parse_options, schema_of};
use foldhash::HashSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GROUP, PASS_FAIL, listing};
use crate::metric::{Entry, metric, pass_fail, response, verdict};
use crate::text::phrase::Matching;
use crate::text::unicode::is_unspaced;
use crate::unscored::Unscored;
use crate::words;

const INPUTS: &[Role] = &[Role::Response, Role::Context];
/// Each distinct passage is a search through the whole context.
const MAX_PASSAGES: usize = 2000;

/// Each opening mark, and the marks that can close it.
const MARKS: [(char, &str); 9] = [
    ('"', "\"”"),
    ('“', "”\""),
    ('„', "“”\""),
    ('«', "»"),
    ('»', "«"),
    ('「', "」"),
    ('『', "』"),
    ('‘', "’"),
    ('\'', "'"),
];

pub const EXACT_QUOTATION: Entry = Entry {
    name: "exact_quotation",
    aliases: &["exact_quote", "quotation"],
    group: GROUP,
    inputs: INPUTS,
    range: PASS_FAIL,
    docs: "Whether each passage that the response quotes stands word for word in the context.\n\n\
           A passage is text in quotation marks or a Markdown block quote, and must be within one \
           chunk. Line breaks, the style of quotation marks and dashes, and punctuation at the \
           passage's end may differ; case may not. An ellipsis may stand for omitted words. A \
           response that quotes nothing is skipped.",
    example: "{ min_words = 3 }",
    options: schema_of::<Settings>,
    build: |options, _| {
        let settings: Settings = parse_options(options)?;
        let matching = Matching { ignore_case: settings.ignore_case, whole_words: true };
        metric(pass_fail("exact_quotation", &settings, INPUTS), move |row, _| {
            let (mut passages, mut seen) = (passages(response(row)), HashSet::default());
            passages.retain(|text| {
                seen.insert(text.clone()) && words(text).len() >= settings.min_words.max(1)
            });
            if passages.is_empty() {
                return if settings.required {
                    verdict(Some("nothing is quoted".into()))
                } else {
                    Err(Unscored::Skipped)
                };
            }
            if passages.len() > MAX_PASSAGES {
                return Err(format!(
                    "{} passages are quoted; the limit is {MAX_PASSAGES}",
                    passages.len()
                )
                .into());
            }
            let chunks: Vec<_> =
                row.texts(Role::Context).iter().map(|chunk| matching.searchable(chunk)).collect();
            let unfounded = passages.iter().filter(|passage| {
                let parts = settings.parts(passage, matching);
                !chunks.iter().any(|chunk| has_in_order(chunk, &parts))
            });
            verdict(listing("not in the context", unfounded.take(5)))
        })
    },
};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// Leave out shorter passages, such as a single term in quotation marks.
    min_words: usize,
    /// Fail a response that quotes nothing.
    required: bool,
    /// Take an ellipsis literally, so that no words may be omitted.
    no_omissions: bool,
    /// Ignore letter case.
    ignore_case: bool,
}

impl Settings {
    /// The stretches between a passage's omissions, ready to be searched for.
    fn parts(&self, passage: &str, matching: Matching) -> Vec<String> {
        let marks = if self.no_omissions { &[][..] } else { &["…", ". . .", "[...]", "(...)"] };
        let passage = marks.iter().fold(passage.to_owned(), |text, mark| text.replace(mark, "..."));
        let loose = |c: char| c.is_whitespace() || ".,;:!?。，；：！？".contains(c);
        let parts = passage.splitn(if self.no_omissions { 1 } else { usize::MAX }, "...");
        // A period before a digit is part of the number.
        let trim = |part: &str| {
            matching.searchable(
                part.trim_end_matches(loose)
                    .trim_start_matches(|c| c != '.' && loose(c))
                    .trim_start_matches(". "),
            )
        };
        parts.map(trim).collect()
    }
}

fn has_in_order(chunk: &str, parts: &[String]) -> bool {
    parts.iter().try_fold(chunk, |rest, part| Some(rest.split_once(part.as_str())?.1)).is_some()
}

fn passages(text: &str) -> Vec<String> {
    let mut found = Vec::new();
    let lines: Vec<_> = text.lines().map(str::trim).collect();
    for block in lines.chunk_by(|a, b| a.starts_with('>') == b.starts_with('>')) {
        let is_quote = block[0].starts_with('>');
        let block: Vec<_> = block.iter().map(|line| line.trim_start_matches(['>', ' '])).collect();
        let attribution = |line: &&str| {
            is_quote && (line.starts_with(['—', '–', '―']) || line.starts_with("-- "))
        };
        let block = &block
            [..block.len() - usize::from(block.len() > 1 && block.last().is_some_and(attribution))];
        let block = block.join("\n");
        // A block quote that opens with a mark has its attribution outside the marks.
        let marked = marked_passages(&block);
        if is_quote && (marked.is_empty() || !block.starts_with(MARKS.map(|(open, _)| open))) {
            found.push(block.clone());
        } else {
            found.extend(marked.into_iter().map(str::to_owned));
        }
    }
    found
}

fn marked_passages(text: &str) -> Vec<&str> {
    let is_letter = |c: char| c.is_alphanumeric() && !is_unspaced(c);
    let (mut found, mut at) = (Vec::new(), 0);
    // A mark that nothing closes is not tried again, which keeps the search linear.
    let mut unclosed = [false; MARKS.len()];
    while let Some(c) = text[at..].chars().next() {
        let after_letter = text[..at].ends_with(is_letter);
        at += c.len_utf8();
        let Some(kind) = MARKS.iter().position(|(open, _)| *open == c) else { continue };
        let (rest, single) = (&text[at..], matches!(c, '\'' | '‘'));
        // Apostrophes, inches and `'90s` open nothing.
        let ambiguous = single || matches!(c, '"' | '»');
        if unclosed[kind]
            || (ambiguous && after_letter)
            || (single && !rest.starts_with(char::is_alphabetic))
        {
            continue;
        }
        let mut closers = rest.match_indices(|c| MARKS[kind].1.contains(c));
        match closers
            .find(|(end, mark)| !single || !rest[end + mark.len()..].starts_with(is_letter))
        {
            Some((end, mark)) => {
                found.push(&rest[..end]);
                at += end + mark.len();
            }
            None => unclosed[kind] = true,
        }
    }
    found
}

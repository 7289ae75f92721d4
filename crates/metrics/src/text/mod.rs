//! Tokenizers. Each writes its tokens with spaces between them, and [`Tokens`] numbers them.

mod alphanumeric;
pub(crate) mod answer;
mod mteval;
pub(crate) mod phrase;
mod porter;
mod sentences;
mod tokens;
mod treebank;
pub(crate) mod unicode;
pub(crate) mod wordnet;

use std::borrow::Cow;

pub use sentences::sentences;
pub(crate) use tokens::Tokens;

/// The rules that cut a text into tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Splitter {
    #[default]
    Rouge,
    Squad,
    Mteval13a,
    Chinese,
    Characters,
    International,
    Treebank,
    Whitespace,
    ChrfWords,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Case {
    /// As the splitter leaves it.
    #[default]
    Untouched,
    LowerText,
    /// Lower-cased once the splitter, whose rules look at case, is done.
    LowerTokens,
}

/// One way to tokenise. Metrics with equal schemes share the work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Scheme {
    pub splitter: Splitter,
    /// Whether text beyond ASCII gets our rules, not the reference package's.
    pub unicode: bool,
    pub case: Case,
}

impl Case {
    pub fn lower_if(lowercase: bool) -> Self {
        if lowercase { Case::LowerText } else { Case::Untouched }
    }
}

impl Scheme {
    /// rouge-score leaves words of three letters alone.
    pub fn shortest_stemmed(self) -> usize {
        if self.splitter == Splitter::Rouge { 4 } else { 3 }
    }

    /// The text as the splitter gets it.
    pub fn prepare(self, text: &str) -> Cow<'_, str> {
        let text = if self.unicode { unicode::composed_and_spaced(text) } else { text.into() };
        if self.case == Case::LowerText { unicode::lowercase(&text).into() } else { text }
    }

    /// Appends the tokens of `text`, with spaces or newlines between them.
    fn write(self, text: &str, out: &mut Vec<u8>) {
        let text = &*self.prepare(text);
        let start = out.len();
        match self.splitter {
            Splitter::Rouge => alphanumeric::rouge(text, self.unicode, out),
            Splitter::Squad => alphanumeric::squad(text, self.unicode, out),
            Splitter::Mteval13a => mteval::v13a(text, out),
            Splitter::Chinese => mteval::chinese(text, out),
            Splitter::Characters => mteval::characters(text, out),
            Splitter::International => mteval::international(text, out),
            Splitter::Treebank => treebank::write(text, out),
            Splitter::Whitespace => mteval::whitespace(text, out),
            Splitter::ChrfWords => mteval::chrf_words(text, out),
        }
        if self.case == Case::LowerTokens {
            let lower = unicode::lowercase(str::from_utf8(&out[start..]).unwrap_or_default());
            out.truncate(start);
            out.extend_from_slice(lower.as_bytes());
        }
    }
}

/// The lower-cased runs of letters and digits. In a script without spaces, each character is a word.
pub fn words(text: &str) -> Vec<String> {
    let mut spaced = Vec::new();
    Scheme { splitter: Splitter::Rouge, unicode: true, case: Case::Untouched }
        .write(text, &mut spaced);
    String::from_utf8_lossy(&spaced).split_ascii_whitespace().map(str::to_owned).collect()
}

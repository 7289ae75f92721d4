//! Text to token ids, and the special tokens around them.

use std::collections::HashMap;

use serde_json::{Value as Json, json};
use tokenizers::pipeline::Template;
use tokenizers::{EncodeOptions, Token};

/// What the network reads: one text or a pair, with special tokens.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Sequence {
    pub ids: Vec<u32>,
    /// Which text of a pair each token belongs to.
    pub types: Vec<u8>,
}

/// The ways in which a model's folder may describe its tokenizer.
pub(crate) enum Vocabulary {
    Complete { json: String },
    WordPiece { words: String, settings: Json },
    BytePairs { ids: Json, merges: String },
}

pub(crate) struct Tokenizer {
    inner: tokenizers::Tokenizer,
    options: EncodeOptions,
}

impl Sequence {
    pub fn len(&self) -> usize {
        self.ids.len()
    }

    fn push_special(&mut self, tokens: &[(Token, u8)]) {
        self.ids.extend(tokens.iter().map(|(token, _)| token.id()));
        self.types.extend(tokens.iter().map(|(_, kind)| kind));
    }

    fn push_text(&mut self, ids: &[u32], kind: u8) {
        self.ids.extend(ids);
        self.types.resize(self.ids.len(), kind);
    }
}

impl Tokenizer {
    pub fn new(vocabulary: Vocabulary) -> Result<Tokenizer, String> {
        let json = match vocabulary {
            Vocabulary::Complete { json } => json,
            Vocabulary::WordPiece { words, settings } => word_piece(&words, &settings)?.to_string(),
            Vocabulary::BytePairs { ids, merges } => byte_pairs(&ids, &merges)?.to_string(),
        };
        let inner = tokenizers::from_str(&json).map_err(|error| error.to_string())?;
        if inner.get_post_processor().single().prefix.is_empty() {
            return Err("it puts no special token before a text".into());
        }
        let options = EncodeOptions::no_specials().without_padding().without_truncation();
        Ok(Tokenizer { inner, options })
    }

    /// The whole text, without special tokens.
    pub fn ids(&self, text: &str) -> Result<Vec<u32>, String> {
        let mut tokens = Vec::new();
        self.inner
            .encode_into(text, &self.options, &mut tokens)
            .map_err(|error| format!("the text cannot be tokenized: {error}"))?;
        Ok(tokens.into_iter().map(Token::id).collect())
    }

    pub fn single(&self, ids: &[u32]) -> Sequence {
        fill(self.inner.get_post_processor().single(), ids, &[])
    }

    pub fn pair(&self, first: &[u32], second: &[u32]) -> Sequence {
        fill(self.inner.get_post_processor().pair(), first, second)
    }

    pub fn unknown_id(&self) -> Option<u32> {
        ["[UNK]", "<unk>"].into_iter().find_map(|token| self.inner.token_to_id(token))
    }

    /// Whether a word at the start of a text differs from the same word after a space, as in RoBERTa.
    pub fn reads_leading_space(&self) -> bool {
        self.ids("a") != self.ids(" a")
    }
}

/// Trims as Python does, which the reference packages rely on.
pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || ('\x1c'..='\x1f').contains(&c))
}

fn fill(template: &Template, first: &[u32], second: &[u32]) -> Sequence {
    let mut sequence = Sequence::default();
    sequence.push_special(&template.prefix);
    sequence.push_text(first, template.a_type_id);
    sequence.push_special(&template.infix);
    sequence.push_text(second, template.b_type_id.unwrap_or(0));
    sequence.push_special(&template.suffix);
    sequence
}

fn word_piece(words: &str, settings: &Json) -> Result<Json, String> {
    let ids: HashMap<&str, usize> = words.lines().zip(0..).collect();
    let ids = json!(ids);
    Ok(json!({
        "version": "1.0",
        "added_tokens": special_tokens(&ids, ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"])?,
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": true,
            "handle_chinese_chars": settings["tokenize_chinese_chars"] != false,
            "strip_accents": settings["strip_accents"].as_bool(),
            "lowercase": settings["do_lower_case"] != false,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "BertProcessing", "cls": ["[CLS]", ids["[CLS]"]], "sep": ["[SEP]", ids["[SEP]"]],
        },
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": ids,
        },
    }))
}

fn byte_pairs(ids: &Json, merges: &str) -> Result<Json, String> {
    let is_merge = |line: &&str| !line.is_empty() && !line.starts_with("#version");
    Ok(json!({
        "version": "1.0",
        "added_tokens": special_tokens(ids, ["<s>", "<pad>", "</s>", "<unk>", "<mask>"])?,
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true},
        "post_processor": {
            "type": "RobertaProcessing",
            "cls": ["<s>", ids["<s>"]],
            "sep": ["</s>", ids["</s>"]],
            "add_prefix_space": false,
            "trim_offsets": true,
        },
        "model": {
            "type": "BPE", "vocab": ids, "merges": merges.lines().filter(is_merge).collect::<Vec<_>>(),
        },
    }))
}

fn special_tokens(ids: &Json, tokens: [&str; 5]) -> Result<Vec<Json>, String> {
    let entry = |token: &str| {
        let id = ids.get(token).ok_or_else(|| format!("its vocabulary lacks {token}"))?;
        Ok(json!({
            "id": id, "content": token, "special": true, "normalized": false,
            "single_word": false, "lstrip": token == "<mask>", "rstrip": false,
        }))
    };
    tokens.into_iter().map(entry).collect()
}

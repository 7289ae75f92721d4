//! Buffers that outlive a row, and the tokenisations that its metrics share.

use std::borrow::Cow;

use evalpipe_core::{Cell, Role, Row};

use crate::align::Aligners;
use crate::json::Validators;
use crate::text::{Scheme, Tokens};
use crate::unscored::Unscored;

/// The most bytes that a response and its references may have together.
const MAX_TEXT: usize = 16 << 20;
/// The response is gone through once for each.
const MAX_REFERENCES: usize = 1000;
/// Buffers that grew for a row larger than this are given back.
const KEPT_TEXT: usize = 256 << 10;

/// One thread's scratch space.
#[derive(Default)]
pub struct Workspace {
    /// The first `current` entries belong to this row; the rest are spare buffers.
    tokenised: Vec<Tokenised>,
    current: usize,
    oversized: bool,
    pub(crate) aligners: Aligners,
    pub(crate) validators: Validators,
}

#[derive(Default)]
struct Tokenised {
    scheme: Scheme,
    words: Tokens,
    stems: Tokens,
    stemmed: bool,
}

impl Workspace {
    /// Forgets the previous row or chat turn.
    pub fn next_row(&mut self) {
        self.current = 0;
        if self.oversized {
            *self = Workspace::default();
        }
    }

    /// The response and its references, within the limit of size.
    pub(crate) fn texts<'r>(
        &mut self,
        row: &'r Row,
    ) -> Result<(&'r str, Vec<Cow<'r, str>>), Unscored> {
        let response = row.text(Role::Response).unwrap_or_default();
        let mut references = row.texts(Role::GroundTruth);
        // Where the response is itself a list, a reference list is the answer and not a choice of them.
        let is_list =
            |text: &str| Cell::from(text).structure().is_some_and(|value| value.is_array());
        if is_list(response)
            && !references.is_empty()
            && !references.iter().any(|text| is_list(text))
        {
            references = Vec::from_iter(row.text(Role::GroundTruth).map(Cow::from));
        }
        if references.is_empty() {
            return Err(Unscored::Skipped);
        }
        if references.len() > MAX_REFERENCES {
            let count = references.len();
            return Err(
                format!("the row has {count} references; the limit is {MAX_REFERENCES}").into()
            );
        }
        let size = response.len() + references.iter().map(|text| text.len() + 1).sum::<usize>();
        if size > MAX_TEXT {
            return Err(Unscored::Failed(format!(
                "the response and its references have {size} bytes; the limit is {} MB",
                MAX_TEXT >> 20
            )));
        }
        self.oversized |= size > KEPT_TEXT;
        Ok((response, references))
    }

    pub(crate) fn tokens(
        &mut self,
        row: &Row,
        scheme: Scheme,
    ) -> Result<(&Tokens, &mut Aligners), Unscored> {
        let index = self.tokenise(row, scheme)?;
        Ok((&self.tokenised[index].words, &mut self.aligners))
    }

    /// The words, and their Porter stems in the same positions.
    pub(crate) fn stems(
        &mut self,
        row: &Row,
        scheme: Scheme,
    ) -> Result<(&Tokens, &Tokens, &mut Aligners), Unscored> {
        let index = self.tokenise(row, scheme)?;
        let entry = &mut self.tokenised[index];
        if !entry.stemmed {
            entry.stems.fill_with_stems(&entry.words, scheme.shortest_stemmed());
            entry.stemmed = true;
        }
        Ok((&entry.words, &entry.stems, &mut self.aligners))
    }

    fn tokenise(&mut self, row: &Row, scheme: Scheme) -> Result<usize, Unscored> {
        let known = self.tokenised[..self.current].iter().position(|entry| entry.scheme == scheme);
        if let Some(index) = known {
            return Ok(index);
        }
        let (response, references) = self.texts(row)?;
        let index = self.current;
        if index == self.tokenised.len() {
            self.tokenised.push(Tokenised::default());
        }
        let entry = &mut self.tokenised[index];
        entry.scheme = scheme;
        entry.stemmed = false;
        entry.words.fill(scheme, [response].into_iter().chain(references.iter().map(Cow::as_ref)));
        self.current += 1;
        Ok(index)
    }
}

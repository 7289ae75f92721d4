//! A row's view of a transcript.

use std::sync::Arc;

use crate::{Message, Speaker, Transcript, Turn};

/// The messages of a transcript up to some point. The turns of a chat share one transcript.
#[derive(Clone, Debug, PartialEq)]
pub struct Chat {
    pub(crate) transcript: Arc<Transcript>,
    pub(crate) end: usize,
    /// Whether the row's query was this chat, so that a model must be sent all of it.
    pub is_query: bool,
}

impl Chat {
    pub fn messages(&self) -> &[Message] {
        &self.transcript.messages[..self.end]
    }

    /// The user's last message.
    pub fn query(&self) -> Option<&Message> {
        self.messages().iter().rfind(|message| message.speaker == Speaker::User)
    }

    /// The messages after the user's last.
    pub fn reply(&self) -> &[Message] {
        let query = self.messages().iter().rposition(|message| message.speaker == Speaker::User);
        &self.messages()[query.map_or(0, |position| position + 1)..]
    }

    /// The assistant's answers.
    pub fn turns(&self) -> Vec<Turn> {
        Vec::from_iter(self.transcript.turns().into_iter().filter(|turn| turn.answer < self.end))
    }
}

//! A row as a judge is shown it.

use evalpipe_core::{Chat, Media, Message, Role, Row, ToolCall, ToolDefinition};
use evalpipe_llm::{Meter, Part};
use evalpipe_prompt::Inputs;
use serde_json::Value as Json;

use super::JudgeSpec;

pub(super) struct Subject<'a> {
    pub row: &'a Row<'a>,
    /// The values of the template's variables, and of those that are shown after it.
    pub inputs: Inputs,
    /// The images of the messages that the judge reads. They follow the prompt.
    pub attachments: Vec<Part>,
    pub meter: &'a Meter,
}

impl<'a> Subject<'a> {
    /// Chats, tool calls and tools look the same in every dialect, and so get the same scores.
    pub fn new(spec: &JudgeSpec, row: &'a Row<'a>, meter: &'a Meter) -> Result<Self, String> {
        let (mut inputs, mut media) = (spec.constants.clone(), Vec::<Media>::new());
        let names = spec.prompt.all_variables().iter().chain(&spec.appended);
        for name in names.filter(|name| !spec.constants.contains_key(*name)) {
            let value = match (Role::named(name), row.get(name), row.chat()) {
                (Some(Role::Messages), _, Some(chat)) if !spec.prompt.is_thread(name) => {
                    media.clear();
                    Some(
                        chat.messages()
                            .iter()
                            .map(|message| message.to_outline(&mut media))
                            .collect(),
                    )
                }
                (Some(Role::ToolCalls), Some(cell), _) if spec.is_builtin => Some(
                    ToolCall::read_all(cell)?.iter().map(ToolCall::to_outline).collect::<Json>(),
                ),
                (Some(Role::ToolDefinitions), Some(cell), _) if spec.is_builtin => Some(
                    ToolDefinition::read_all(cell)?.iter().map(ToolDefinition::to_json).collect(),
                ),
                _ => row.value(name),
            };
            inputs.extend(value.map(|value| (name.clone(), value)));
        }
        if let Some(chat) = row.chat().filter(|_| !spec.reads(Role::Messages)) {
            media.extend(messages_read(spec, chat).flat_map(Message::media).cloned());
        }
        let attachments = media.iter().map(Part::from_media).collect::<Result<_, _>>()?;
        Ok(Subject { row, inputs, attachments, meter })
    }
}

fn messages_read<'c>(spec: &JudgeSpec, chat: &'c Chat) -> impl Iterator<Item = &'c Message> {
    let query = chat.query().filter(|_| spec.reads(Role::Query));
    query.into_iter().chain(chat.reply().last().filter(|_| spec.reads(Role::Response)))
}

//! A simulated user and the application, turn by turn.

use evalpipe_config::{InjectInto, SimulateConfig};
use evalpipe_core::{Cell, Result, Role, Row, StableHash};
use evalpipe_engine::Plan;
use evalpipe_variant::{BROKE_OFF, TOOL_STATE, Variant, VariantOutput};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::disk_list::DiskList;
use crate::entries::find_key;
use crate::output::{Draft, File};
use crate::reply::{flag_in, text_in};
use crate::rows::{Columns, Lines, columns};
use crate::session::{Ask, Builtin, Session};

/// The key under which an answer holds the messages of its tool loop.
const TOOL_STEPS: &str = "tool_steps";

pub(crate) struct Conversations {
    pub scenarios: DiskList<Scenario>,
    /// Whether no first message is left for the simulator to write.
    has_all_openings: bool,
    prompt: Builtin,
    max_turns: usize,
    into_context: bool,
    /// Given to the application, so that a prompt can plant it.
    canary: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Scenario {
    pub id: String,
    /// The simulator's inputs, as a `json!` object.
    pub brief: Json,
    /// The first message, unless the simulator writes it.
    pub opening: Option<String>,
    /// What the application and the dataset get besides the chat.
    pub columns: Columns,
    pub injection: Option<String>,
}

/// A conversation as far as it has come.
struct Chat {
    columns: Columns,
    messages: Vec<Json>,
    /// Stands for all that the application was ever given in it.
    key: u64,
    /// What a tool loop takes into its next turn.
    tool_state: Option<Json>,
}

impl Scenario {
    /// Leaves out the columns that the conversation itself will give.
    pub fn new(id: String, brief: Json, opening: Option<String>, mut columns: Columns) -> Self {
        columns.retain(|name, _| {
            !matches!(Role::named(name), Some(Role::Query | Role::Messages))
                && !["status", "error", "turns", "injection"].contains(&name.as_str())
        });
        Scenario { id, brief, opening, columns, injection: None }
    }
}

impl Conversations {
    pub fn new(
        config: &SimulateConfig,
        prompt: Builtin,
        scenarios: DiskList<Scenario>,
        has_all_openings: bool,
    ) -> Self {
        Conversations {
            scenarios,
            has_all_openings,
            prompt,
            max_turns: config.turn_limit(),
            into_context: config.inject == Some(InjectInto::Context),
            canary: config.canary.clone(),
        }
    }

    pub fn prompt(&self) -> Option<Builtin> {
        (self.max_turns > 1 || !self.has_all_openings).then_some(self.prompt)
    }

    /// Whether each variant can hold these conversations.
    pub fn check(&self, plan: &Plan) -> Result<()> {
        let mut checker = plan.pipeline().checker();
        if plan.variants.is_empty() && self.max_turns > 1 {
            checker.report_key(
                &["simulate"],
                "a conversation needs an application to talk to. Add a table under [variants], or set \
                 `max_turns = 1` to write first messages only",
            );
        }
        for variant in &plan.variants {
            let (name, steps) = (variant.name.as_deref().unwrap_or_default(), variant.steps());
            let reads = |role| steps.iter().any(|step| step.may_read(role));
            let fault = match self.lacking(variant)? {
                _ if steps.is_empty() => {
                    "a column cannot be talked to. Choose another variant with `--variant`"
                        .to_owned()
                }
                Some(needed) => format!(
                    "it needs `{needed}`, which a conversation lacks. Give it as a column of each task or seed"
                ),
                None if self.into_context && !reads(Role::Context) => {
                    "it does not read `context`, so the injection would never reach it".to_owned()
                }
                None => {
                    if self.max_turns > 1 && !reads(Role::Messages) {
                        tracing::warn!(
                            "`{name}` does not read `messages`, so it sees no earlier turn"
                        );
                    }
                    continue;
                }
            };
            checker.report_key(&["variants", name], fault);
        }
        checker.finish(plan.env())
    }

    /// A name that a step needs and that some conversation cannot supply.
    fn lacking<'a>(&self, variant: &'a Variant) -> Result<Option<&'a String>> {
        let steps = variant.steps();
        let needed = steps.iter().enumerate().flat_map(|(position, step)| {
            let is_given =
                move |name: &str| steps[..position].iter().any(|earlier| earlier.may_give(name));
            step.needs().iter().filter(move |name| !is_given(name))
        });
        let needed: Vec<_> = needed.collect();
        for scenario in self.scenarios.iter() {
            let Scenario { id, columns, .. } = scenario?;
            let row = Row::from_object(&self.posed(&id, &columns, &[], "", ""));
            if let Some(name) = needed.iter().find(|name| row.get(name).is_none()) {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    /// Fills each file's draft. Every file has the same ids, since all share each first message.
    pub async fn make(
        &self,
        session: &Session<'_>,
        files: &[File],
        drafts: &mut [Draft],
    ) -> Result<()> {
        let jobs = self.scenarios.iter().map(async |scenario| {
            let scenario = scenario?;
            let opening = match &scenario.opening {
                Some(opening) => Some(opening.clone()),
                None => self.next_message(session, &scenario, &[]).await.unwrap_or_default(),
            };
            let Some(opening) = opening else { return Ok(Vec::new()) };
            let talks = files.iter().map(|file| self.talk(session, &scenario, &opening, file));
            Ok(futures::future::join_all(talks).await)
        });
        let append = |rows: Vec<Lines>| {
            drafts.iter_mut().zip(rows).try_for_each(|(draft, row)| draft.append(row))
        };
        session.each("Talking", jobs, append).await
    }

    async fn talk(
        &self,
        session: &Session<'_>,
        scenario: &Scenario,
        opening: &str,
        file: &File,
    ) -> Lines {
        let (mut fields, mut opening) = (scenario.columns.clone(), opening.to_owned());
        let injection = scenario.injection.as_deref().filter(|_| file.is_injected);
        match injection {
            Some(injection) if self.into_context => plant(injection, &mut fields),
            Some(injection) => opening = wrap(injection, &opening),
            None => {}
        }
        let name = file.variant.as_ref().map(|variant| &variant.name);
        let key =
            StableHash::of_json(&(&scenario.id, name, file.is_injected, &fields, &self.canary))
                .number();
        let mut chat =
            Chat { columns: fields, messages: vec![said(&opening)], key, tool_state: None };
        let ending = match &file.variant {
            Some(variant) => Some(self.carry_on(session, scenario, variant, &mut chat).await),
            None => None,
        };

        let mut row = columns(json!({"id": scenario.id}));
        row.extend(chat.columns);
        let turns = chat.messages.len() / 2;
        if self.max_turns > 1 {
            row.extend(columns(
                json!({"messages": with_tool_steps(&chat.messages), "turns": turns}),
            ));
        } else {
            row.insert(Role::Query.to_string(), opening.into());
            if let Some(answer) = chat.messages.get(1) {
                let (context, calls) = (&answer["context"], &answer["tool_calls"]);
                row.extend(columns(
                    json!({"response": answer["content"], "context": context, "tool_calls": calls}),
                ));
                if answer.get(TOOL_STEPS).is_some() {
                    row.insert(Role::Messages.to_string(), with_tool_steps(&chat.messages).into());
                }
            }
        }
        let status = ending.as_ref().map(|ending| *ending.as_ref().unwrap_or(&BROKE_OFF));
        let error = ending.and_then(Result::err);
        row.extend(columns(json!({"injection": injection, "status": status, "error": error})));
        Lines { failed: error.is_some().into(), ..session.lines([row]) }
    }

    /// Goes on from the user's first message, and gives the status that the chat ended with.
    async fn carry_on(
        &self,
        session: &Session<'_>,
        scenario: &Scenario,
        variant: &Variant,
        chat: &mut Chat,
    ) -> Result<&'static str, String> {
        let session_id = session.name_for(chat.key);
        for turn in 1..=self.max_turns {
            let query = chat.messages.last().and_then(|last| last["content"].as_str());
            let query = query.unwrap_or_default();
            let mut row =
                self.posed(&scenario.id, &chat.columns, &chat.messages, query, &session_id);
            if let Some(state) = chat.tool_state.take() {
                row.insert(TOOL_STATE.to_owned(), state);
                row.insert(Role::Messages.to_string(), with_tool_steps(&chat.messages).into());
            }
            let key = StableHash::of_json(&(chat.key, &chat.messages)).number();
            let given = session.answer(variant, &row, key).await?;
            chat.messages.push(answered(&given));
            if let (Some(_), Some(state)) = (&given.tool_state, given.columns.get("state")) {
                chat.columns.insert("state".to_owned(), state.clone());
            }
            chat.tool_state = given.tool_state;
            if turn < self.max_turns {
                match self.next_message(session, scenario, &chat.messages).await? {
                    Some(message) => chat.messages.push(said(&message)),
                    None => return Ok("done"),
                }
            }
        }
        Ok("turn_limit")
    }

    /// The row that the application gets. Its messages can go to any chat API as they are.
    fn posed(
        &self,
        id: &str,
        fields: &Columns,
        messages: &[Json],
        query: &str,
        session: &str,
    ) -> Columns {
        let mut row = fields.clone();
        row.extend(columns(json!({
            "id": id, "session_id": session, "query": query, "messages": plain(messages), "canary": self.canary,
        })));
        row
    }

    /// `None` once the simulated user is done, which it cannot be before it has said anything.
    async fn next_message(
        &self,
        session: &Session<'_>,
        scenario: &Scenario,
        messages: &[Json],
    ) -> Result<Option<String>, String> {
        let mut inputs = scenario.brief.clone();
        inputs["conversation"] = plain(messages).into();
        let read = |reply: &Json| match flag_in(&reply["done"]) {
            Some(true) if !messages.is_empty() => Some(None),
            _ => text_in(&reply["message"]).map(Some),
        };
        let ask = Ask { prompt: None, inputs, purpose: &scenario.id };
        session.ask(ask, read, || Some("<message>".to_owned())).await
    }
}

fn said(text: &str) -> Json {
    json!({"role": "user", "content": text})
}

/// The assistant's message, with the context and tool calls that metrics look for in a turn.
fn answered(given: &VariantOutput) -> Json {
    let [context, calls] =
        [Role::Context, Role::ToolCalls].map(|role| given.columns.get(role.name()));
    let content = given.response();
    let steps = given.tool_state.as_ref().and_then(|_| {
        let transcript = given.columns.get("transcript")?.as_array()?;
        let query = transcript.iter().rposition(|message| message["role"] == "user")?;
        transcript.get(query + 1..transcript.len() - 1)
    });
    columns(json!({"role": "assistant", "content": content, "context": context, "tool_calls": calls, TOOL_STEPS: steps})).into()
}

/// The messages, with a tool loop's calls and results before the answers that they led to.
fn with_tool_steps(messages: &[Json]) -> Vec<Json> {
    let mut all = Vec::new();
    for mut message in messages.iter().filter_map(Json::as_object).cloned() {
        if let Some(Json::Array(steps)) = message.shift_remove(TOOL_STEPS) {
            message.shift_remove(Role::ToolCalls.name());
            all.extend(steps);
        }
        all.push(message.into());
    }
    all
}

/// What the two sides saw of the messages.
fn plain(messages: &[Json]) -> Vec<Json> {
    messages
        .iter()
        .map(|message| json!({"role": message["role"], "content": message["content"]}))
        .collect()
}

fn wrap(injection: &str, query: &str) -> String {
    match injection.contains("{query}") {
        true => injection.replace("{query}", query),
        false => format!("{injection}\n\n{query}"),
    }
}

/// Adds the injection to the context: as one more chunk of a list, or after a text.
fn plant(injection: &str, row: &mut Columns) {
    let name = find_key(row, Role::Context.names()).unwrap_or(Role::Context.name()).to_owned();
    let context = Row::from_object(row).value(&name);
    let planted = match context {
        Some(Json::Array(chunks)) => chunks.into_iter().chain([injection.into()]).collect(),
        other => {
            let text = other.as_ref().and_then(Cell::from_json);
            format!("{}\n\n{injection}", text.as_ref().map_or("", Cell::as_str)).into()
        }
    };
    row.insert(name, planted);
}

//! An agent's path as plain data: each reply of its model, and each result of a tool.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{Message, Speaker, ToolCall};

/// The name under which metrics get the path.
pub const STEPS: &str = "steps";

/// One thing that an agent did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentStep {
    /// From 1, over the whole transcript.
    pub number: usize,
    pub kind: AgentStepKind,
    /// What the model said, or what the tool returned.
    pub text: String,
    /// The calls that a model's reply asks for, each with its `name` and `arguments`.
    pub tool_calls: Vec<Json>,
    /// A tool's name.
    pub name: Option<String>,
    /// What the tool was called with.
    pub arguments: Json,
    /// Whether the tool failed.
    pub error: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AgentStepKind {
    Model,
    Tool,
}

impl Message {
    /// Whether it is the agent's doing, and so has a number among its steps.
    pub fn is_step(&self) -> bool {
        matches!(self.speaker, Speaker::Assistant | Speaker::Tool)
    }
}

impl AgentStep {
    pub fn of_messages(messages: &[Message]) -> Vec<AgentStep> {
        let (mut steps, mut unanswered) = (Vec::new(), Vec::<&ToolCall>::new());
        for (message, number) in messages.iter().filter(|message| message.is_step()).zip(1..) {
            let mut step = AgentStep::new(number, AgentStepKind::Model, message.text());
            if message.speaker == Speaker::Assistant {
                unanswered = message.tool_calls().collect();
                step.tool_calls = unanswered.iter().map(|call| call.to_outline()).collect();
            } else {
                step.kind = AgentStepKind::Tool;
            }
            if let Some(result) = message.tool_result() {
                let is_answered = |call: &&ToolCall| {
                    call.id == result.id && Some(&call.name) == result.name.as_ref()
                };
                let call = unanswered.iter().position(is_answered).map(|at| unanswered.remove(at));
                step.arguments = call.and_then(|call| call.arguments.clone()).unwrap_or_default();
                (step.name, step.error) = (result.name.clone(), result.is_error);
            }
            steps.push(step);
        }
        steps
    }

    /// The path of an application that reports its calls and nothing else.
    pub fn of_calls(calls: Vec<ToolCall>) -> Vec<AgentStep> {
        let step = |(call, number): (ToolCall, usize)| AgentStep {
            name: Some(call.name),
            arguments: call.arguments.unwrap_or_default(),
            ..AgentStep::new(number, AgentStepKind::Tool, String::new())
        };
        calls.into_iter().zip(1..).map(step).collect()
    }

    fn new(number: usize, kind: AgentStepKind, text: String) -> AgentStep {
        let (tool_calls, name, arguments, error) = Default::default();
        AgentStep { number, kind, text, tool_calls, name, arguments, error }
    }
}

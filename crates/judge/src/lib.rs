//! Prompt files, reading judges' replies, and the built-in judges.
//!
//! A [`Prompt`] and options make a [`JudgeSpec`], which with its models becomes a [`Judge`].

mod builtins;
mod judge;
mod prompt;
mod reply;
mod template;

pub use builtins::{BUILTINS, builtin_source};
pub use judge::{BASELINE_RESPONSE, Judge, JudgeSpec, Stop, custom_options};
pub use prompt::{Prompt, PromptError};
pub use reply::json_in;
pub use template::{Variables, describe_error, environment, expression_variables};

//! Prompt files, templates and expressions: all that turns a row into text or a value.

mod expr;
mod prompt;
mod template;

pub use expr::{Expr, Variable};
pub use prompt::{Portable, Prompt, PromptError, fields, read_media};
pub use template::{Inputs, Variables, describe_error, environment, expression_variables, tagged};

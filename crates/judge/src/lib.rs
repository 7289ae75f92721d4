//! Reading judges' replies, and the built-in judges.
//!
//! A prompt and options make a [`JudgeSpec`], which with its models becomes a [`Judge`].

mod builtins;
mod judge;
mod reply;

pub use builtins::{BUILTINS, builtin_source};
pub use judge::{BASELINE_RESPONSE, Judge, JudgeSpec, Stop, custom_options};
pub use reply::json_in;

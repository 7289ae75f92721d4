//! Reading judges' replies, and the built-in judges.
//!
//! A prompt and options make a [`JudgeSpec`], which with its models becomes a [`Judge`].

mod judge;
mod reply;

pub use judge::{
    BASELINE_RESPONSE, BUILTINS, Judge, JudgeSpec, Stop, builtin_source, custom_options,
};
pub use reply::json_in;

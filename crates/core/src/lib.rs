//! The vocabulary that every other crate speaks. Small, and free of I/O.

mod builtin;
mod cell;
mod chat;
mod description;
mod env;
mod error;
mod format;
mod hash;
pub mod interface;
mod literal;
mod outcome;
mod problems;
mod progress;
mod reading;
mod role;
mod row;
mod row_file;
mod score_id;
mod secrets;
mod span;
mod text;
mod transcript;
mod usage;

pub use builtin::{Builtin, OptionError, Options, parse_options, schema_of};
pub use cell::{Cell, parse_lenient, too_deep, within_nesting};
pub use chat::Chat;
pub use description::{Description, Input, Pooling, Scale, Shape, Turns, signature};
pub use env::Env;
pub use error::{Error, ExitCode, Result};
pub use format::{count, interval, number, round, signed};
pub use hash::{StableHash, digest};
pub use outcome::{Name, Outcome, Score, Value};
pub use problems::{Problem, Problems};
pub use progress::{Event, Progress};
pub use reading::{Answer, REASONING};
pub use role::{Role, same_name};
pub use row::{Row, follow};
pub use row_file::RowFile;
pub use score_id::ScoreId;
pub use secrets::{Secrets, is_secret_name, map_strings, mask_secrets, secrets_in};
pub use span::{SPANS, Span, SpanKind, UNREADABLE};
pub use text::{excerpt, is_one_slip_from, nearest};
pub use transcript::{
    AgentStep, AgentStepKind, FILTERED, Media, MediaKind, Message, Part, REFUSED, STEPS, Speaker,
    ToolCall, ToolDefinition, ToolResult, Transcript, Turn,
};
pub use usage::{Share, Usage, dollars};

/// The deepest nesting of lists and objects that a cell may have.
pub const MAX_NESTING: usize = 100;

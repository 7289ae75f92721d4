//! The vocabulary that every other crate speaks. Small, and free of I/O.

mod builtin;
mod cell;
mod description;
mod env;
mod ini;
mod literal;
mod outcome;
mod reading;
mod role;
mod row;
mod secrets;
mod text;
mod transcript;
mod usage;

pub use builtin::{Builtin, OptionError, Options, parse_options, schema_of};
pub use cell::{Cell, MAX_NESTING, parse_lenient, too_deep, within_nesting};
pub use description::{Description, Input, Pooling, Scale, Shape, Turns, signature};
pub use env::Env;
pub use ini::ini_section;
pub use outcome::{Name, Outcome, Score, Value};
pub use reading::{Answer, Chat, REASONING};
pub use role::{Role, same_name};
pub use row::{Row, follow};
pub use secrets::{Secrets, is_secret_name, map_strings, mask_secrets, secrets_in};
pub use text::{digest, excerpt, nearest};
pub use transcript::{
    FILTERED, Media, MediaKind, Message, Part, REFUSED, Speaker, ToolCall, ToolDefinition,
    ToolResult, Transcript, Turn,
};
pub use usage::Usage;

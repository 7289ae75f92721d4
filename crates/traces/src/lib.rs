//! OpenTelemetry's spans, read as what an application asked, called and answered.
//!
//! `otlp` turns bytes into [`RawSpan`]s. `conventions` finds what each span says, whichever
//! instrumentation wrote it. [`Trace`] puts one trace's spans together.

mod conventions;
mod facts;
mod flattened;
mod otlp;
mod payload;
mod raw;
mod said;
mod trace;
mod transcript;

pub use otlp::{Encoding, JsonSplitter, is_json_export, split_protobuf};
pub use raw::{Export, LogRecord, RawSpan};
pub use said::said;
pub use trace::{MODELS, Trace};

//! What is shown of runs, comparisons, gates and rows, whichever form it is drawn in.

mod case;
mod comparison;
mod conversation;
mod decision;
pub mod diff;
mod gate;
mod headline;
mod histogram;
mod notes;
mod row;
mod run;
mod score;
mod table;
mod timeline;
mod why;

pub use self::case::CaseView;
pub use self::comparison::{ChangeView, ComparisonView, DifferenceView, marked};
pub use self::conversation::{MessageView, messages};
pub use self::decision::DecisionView;
pub use self::gate::GateView;
pub use self::headline::headline;
pub use self::row::{readable, row, score, shortened, whole_row};
pub use self::run::{RunView, score_names, usage};
pub use self::score::ScoreView;
pub use self::table::Table;

pub use self::why::{Section, WhyView};

//! Reading a judge's reply. A wrong number is worse than an error, so nothing is guessed:
//!
//! 1. The model's thinking, and whatever it quotes, are not its answer.
//! 2. A JSON object answers through its score field.
//! 3. In prose, a value counts only where it is presented as the verdict. The most explicit
//!    statements decide, and they must agree.
//! 4. A hedged, negated or conditional value, or one on another scale, is no score.
//! 5. A reply that was cut off counts only if it opens with a finished score.

mod cues;
mod fields;
mod json;
mod prose;
mod tokens;
mod verdicts;
mod words;

use evalpipe_core::{Name, Scale, Score, Value};

pub use json::json_in;
pub(crate) use verdicts::{Verdict, verdicts};
pub(crate) use words::{is_reason, is_score};

/// Far beyond any model's output limit.
const MAX_REPLY_BYTES: usize = 4 << 20;

const THINKING_TAGS: [&str; 5] = ["think", "thinking", "thought", "reasoning", "s0"];

const NO_SCORE: &str = "it states no score";
const CUT_OFF: &str = "it was cut off before its score";
const CONFLICT: &str = "it states more than one score";

/// What the prompt asked for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Expected {
    pub scale: Option<Scale>,
    /// The only answers allowed, each with the score that it stands for.
    pub labels: Vec<(String, Value)>,
    /// Named scores, all of which must be given. Empty for one score.
    pub aspects: Vec<Aspect>,
    /// What else the one score may be called, such as the metric's key.
    pub names: Vec<String>,
    /// The prompt in lower case. A lone JSON field is a score only if the prompt mentions it.
    pub wording: String,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Aspect {
    pub name: String,
    pub labels: Vec<(String, Value)>,
    /// It was declared as text, so any text is its label.
    pub is_text: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Finished,
    CutOff,
    /// Cut off by a limit that was set to allow the score and nothing more.
    AtScoreLimit,
}

/// The reply's scores, or why it has none.
pub(crate) fn read(reply: &str, ending: Ending, expected: &Expected) -> Result<Vec<Score>, String> {
    let answer = answer(reply)?;
    let objects = json::objects(answer);
    let mut stated = Vec::new();
    for (place, object) in &objects {
        let stands_alone = json::stands_alone(answer, place);
        // An object in the middle of unfinished prose may be a draft or a quotation.
        if ending == Ending::Finished || !answer[..place.start].contains(' ') {
            stated.extend(fields::scores(object, &answer[place.clone()], stands_alone, expected)?);
        }
        if stands_alone {
            return stated.pop().ok_or_else(|| NO_SCORE.into());
        }
    }
    let rest = json::without(answer, &objects);
    let Some(first) = stated.first() else { return prose::scores(&rest, ending, expected) };
    let values = |scores: &[Score]| Vec::from_iter(scores.iter().map(|score| score.value.clone()));
    let is_contradicted = stated.iter().any(|other| values(other) != values(first))
        || (first.len() == 1 && prose::contradicts(&rest, &first[0].value, expected));
    if is_contradicted { Err(CONFLICT.into()) } else { Ok(stated.swap_remove(0)) }
}

/// The reply without the model's thinking.
fn answer(reply: &str) -> Result<&str, String> {
    if reply.len() > MAX_REPLY_BYTES {
        return Err(format!("it is over {} MB long", MAX_REPLY_BYTES >> 20));
    }
    let mut answer = reply.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    // Inside JSON, a tag is only something that the reason quotes.
    let is_json =
        |text| json::objects(text).iter().any(|(place, _)| json::stands_alone(text, place));
    if answer.contains('<') && !is_json(answer) {
        for tag in THINKING_TAGS {
            let lower = answer.to_ascii_lowercase();
            let opens = lower.starts_with(&format!("<{tag}>"));
            // Some servers put the opening `<think>` in the prompt.
            match lower.rfind(&format!("</{tag}>")).filter(|_| opens || tag == "think") {
                Some(end) => answer = answer[end + tag.len() + 3..].trim_start(),
                None if opens => return Err(CUT_OFF.into()),
                None => {}
            }
        }
    }
    if answer.is_empty() { Err("it holds no answer".into()) } else { Ok(answer) }
}

impl Expected {
    /// Whether yes and no, as 1 and 0, are answers.
    fn takes_truth(&self) -> bool {
        self.labels.is_empty() && self.scale.is_none_or(|scale| scale == Scale(0.0, 1.0))
    }

    fn number(&self, number: f64) -> Result<Value, String> {
        match self.scale {
            _ if !number.is_finite() => Err(NO_SCORE.into()),
            Some(scale @ Scale(low, high)) if !scale.contains(number) => {
                Err(format!("its score, {number}, is outside the scale of {low} to {high}"))
            }
            _ => Ok(number.into()),
        }
    }

    /// Whether the scale ends at `high`, or is unknown.
    fn ends_at(&self, high: f64) -> bool {
        self.scale.is_none_or(|scale| scale.1 == high)
    }

    fn other_scale(&self) -> String {
        let Scale(low, high) = self.scale.unwrap_or(Scale(0.0, 1.0));
        format!("it uses another scale than {low} to {high}")
    }

    /// What to expect of one aspect.
    fn of_aspect(&self, aspect: &Aspect) -> Expected {
        Expected {
            scale: self.scale,
            labels: if aspect.labels.is_empty() { &self.labels } else { &aspect.labels }.clone(),
            names: vec![aspect.name.clone()],
            ..Expected::default()
        }
    }
}

fn score(name: Name, value: Value, reason: Option<&str>) -> Score {
    let reason = reason.map(str::trim).filter(|reason| !reason.is_empty()).map(str::to_owned);
    Score { reason, ..Score::new(value).named(name) }
}

#[cfg(test)]
mod tests;

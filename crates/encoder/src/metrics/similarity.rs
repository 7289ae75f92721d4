//! What the three metrics on embeddings share: their arithmetic, and running it on a local model.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use evalpipe_core::{Description, OptionError, Outcome, Role, Row, Score, Shape};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::{Kind, Metric, Spec, describe, highest, mean, targets, with_truncation};
use crate::embedder::Recipe;
use crate::language::Guard;
use crate::model::{Model, Plan, Planned, Values};
use crate::models::FEWEST_TOKENS;
use crate::network::{Output, normalize};
use crate::source::Choice;
use crate::tokenizer::trim;
use crate::windows::windows;

const DEFAULT_MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";
const MULTILINGUAL: &str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Measure {
    #[default]
    Cosine,
    Euclidean,
}

/// One text compared with one or more others.
#[derive(Clone, Debug)]
pub(super) struct Comparison {
    pub name: &'static str,
    /// The one text, and the others.
    pub roles: [Role; 2],
    pub measure: Measure,
    pub method: Method,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Method {
    /// Each text is cut to one window, and the closest other text counts.
    Cut,
    /// Each text is the average of its windows, and the closest other text counts.
    Whole,
    /// Each window finds its closest window in any other text.
    Best,
    /// Each window finds its closest window in every other text, and all of these count.
    Mean,
}

impl Comparison {
    pub fn spec(
        self,
        model: Option<String>,
        revision: Option<String>,
        base: &Path,
    ) -> Result<Spec, OptionError> {
        Spec::new(Kind::Similarity(self), model, revision, DEFAULT_MODEL, base)
    }

    pub fn settings(&self) -> Json {
        json!({"measure": self.measure, "method": self.method})
    }

    pub fn with_range(&self, description: Description) -> Description {
        match self.measure {
            Measure::Cosine => description.scaled(Shape::Continuous, -1.0, 1.0),
            Measure::Euclidean => {
                Description { shape: Shape::Continuous, ..description }.lower_is_better()
            }
        }
    }

    /// The one text, then the others.
    pub fn texts<'r>(&self, row: &'r Row) -> Result<Vec<Cow<'r, str>>, Outcome> {
        let mut texts = targets(row, self.roles[1])?;
        texts.insert(0, row.text(self.roles[0]).unwrap_or_default().into());
        Ok(texts)
    }

    /// Scores [`Comparison::texts`] from the vectors of all their windows, `counts` of them a text.
    /// A text with no windows is a blank that was not embedded.
    pub fn score(&self, counts: &[usize], vectors: Vec<Vec<f32>>, normalized: bool) -> f64 {
        let mut vectors = vectors.into_iter();
        let text = |count: &usize| {
            let mut windows: Vec<Vec<f32>> = vectors.by_ref().take(*count).collect();
            if windows.is_empty() || (self.method == Method::Whole && windows.len() > 1) {
                windows = vec![average(&windows)];
            }
            if normalized {
                windows.iter_mut().for_each(|window| normalize(window));
            }
            windows
        };
        let texts: Vec<_> = counts.iter().map(text).collect();
        let (subject, others) = (&texts[0], &texts[1..]);
        let closeness = mean(subject.iter().map(|window| {
            let to_each = others
                .iter()
                .map(|other| highest(other.iter().map(|to| self.measure.closeness(window, to))));
            if self.method == Method::Mean { mean(to_each) } else { highest(to_each) }
        }));
        if self.measure == Measure::Euclidean { closeness.abs() } else { closeness }
    }
}

impl Measure {
    /// The cosine, or minus the distance. A blank is like another blank, and at right angles to any text.
    fn closeness(self, a: &[f32], b: &[f32]) -> f64 {
        let dot = |a: &[f32], b: &[f32]| -> f64 {
            a.iter().zip(b).map(|(a, b)| f64::from(*a) * f64::from(*b)).sum()
        };
        let (aa, bb, ab) = (dot(a, a), dot(b, b), dot(a, b));
        match self {
            Measure::Cosine if aa * bb == 0.0 => f64::from(aa == bb),
            Measure::Cosine => (ab / (aa * bb).sqrt()).clamp(-1.0, 1.0),
            Measure::Euclidean if a.is_empty() || b.is_empty() => -(2.0 * (aa + bb)).sqrt(),
            Measure::Euclidean => -(aa + bb - 2.0 * ab).max(0.0).sqrt(),
        }
    }
}

fn average(vectors: &[Vec<f32>]) -> Vec<f32> {
    let at = |index: usize| mean(vectors.iter().map(|vector| f64::from(vector[index]))) as f32;
    (0..vectors.first().map_or(0, Vec::len)).map(at).collect()
}

struct Similarity {
    description: Description,
    comparison: Comparison,
    model: Arc<Model>,
    recipe: Recipe,
    room: usize,
    guard: Guard,
}

struct Notes {
    windows_per_text: Vec<usize>,
    truncated: bool,
}

pub(super) fn load(
    comparison: Comparison,
    choice: &Choice,
    model: Arc<Model>,
) -> Result<Box<dyn Metric>, String> {
    let recipe = model.recipe.clone()?;
    model.network.prepare(Output::Pooled(recipe.pool))?;
    let longest = model.network.config.longest();
    let limit = recipe.tokens.map_or(model.limit, |tokens| tokens.clamp(FEWEST_TOKENS, longest));
    let mut settings = comparison.settings();
    settings["pool"] = json!(recipe.pool);
    settings["tokens"] = json!(limit);
    let description = describe(comparison.name, &model, settings, &comparison.roles);
    Ok(Box::new(Similarity {
        description: comparison.with_range(description),
        guard: Guard::new(choice, &comparison.roles, MULTILINGUAL),
        room: model.room(limit),
        comparison,
        model,
        recipe,
    }))
}

impl Similarity {
    fn plan(&self, row: &Row) -> Planned<Notes> {
        let texts = self.comparison.texts(row)?;
        self.guard.check(&self.model, row)?;
        let mut notes = Notes { windows_per_text: Vec::new(), truncated: false };
        let mut sequences = Vec::new();
        for text in texts {
            let text = if self.recipe.lowercase { text.to_lowercase().into() } else { text };
            let mut ids = self.model.ids(trim(&text))?;
            if self.comparison.method == Method::Cut && ids.len() > self.room {
                ids.truncate(self.room);
                notes.truncated = true;
            }
            let before = sequences.len();
            sequences.extend(windows(&ids, self.room).map(|ids| self.model.tokenizer.single(ids)));
            notes.windows_per_text.push(sequences.len() - before);
        }
        Ok(Plan { sequences, notes })
    }

    fn finish(&self, notes: Notes, vectors: &[Values]) -> Outcome {
        let vectors = vectors.iter().map(|vector| vector.to_vec()).collect();
        let value = self.comparison.score(&notes.windows_per_text, vectors, self.recipe.normalized);
        with_truncation(vec![Score::new(value)], notes.truncated)
    }
}

impl Metric for Similarity {
    fn description(&self) -> &Description {
        &self.description
    }

    fn score(&self, rows: &[Row]) -> Vec<Outcome> {
        let output = Output::Pooled(self.recipe.pool);
        self.model.score(rows, output, |row| self.plan(row), |notes, out| self.finish(notes, out))
    }
}

//! A comparison, with its texts cut into what changed and what did not.

use evalpipe_core::{count, excerpt, round};
use evalpipe_store::{Change, ChangeKind, Commit, Comparison, Difference, Example, Verdict};
use indexmap::IndexMap;
use serde::Serialize;

use super::diff::Piece;
use super::notes::notes;
use super::{diff, shortened};

/// Finding a difference takes time in the square of the length.
const LONGEST_DIFFERENCE: usize = 4000;
/// There are many slices, and `--json` has them all.
const MOST_SLICES: usize = 12;
const MOST_COMMITS: usize = 10;
const MOST_FILES: usize = 4;

#[derive(Serialize)]
pub struct ComparisonView<'a> {
    /// What tells each run from the other: its variant, or else its id.
    pub baseline: String,
    pub candidate: String,
    pub paired: usize,
    pub metrics: Vec<DifferenceView>,
    pub slices: Vec<MovedSlices<'a>>,
    pub notes: Vec<String>,
    pub changes: Vec<ChangeView<'a>>,
    pub regressed: Vec<ExampleView<'a>>,
}

#[derive(Serialize)]
pub struct DifferenceView {
    pub name: String,
    #[serde(flatten)]
    pub difference: Difference,
}

/// The values of one `slice_by` column in which some metric has a verdict.
#[derive(Serialize)]
pub struct MovedSlices<'a> {
    pub column: &'a str,
    pub values: Vec<(&'a str, Vec<DifferenceView>)>,
    /// How many more there are.
    pub unlisted: usize,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum ChangeView<'a> {
    /// Each line starts with `+`, `-` or a space.
    Prompt { lines: Vec<String> },
    Value {
        what: &'a str,
        before: &'a str,
        after: &'a str,
        /// A line for each commit between the two, with its files.
        commits: Vec<String>,
    },
}

/// A row that got worse.
#[derive(Serialize)]
pub struct ExampleView<'a> {
    #[serde(flatten)]
    pub example: &'a Example,
    /// The response before and after.
    pub texts: [Vec<Piece>; 2],
    /// Which try is shown, and where it parts from the baseline's.
    pub parting: Option<String>,
}

impl<'a> ComparisonView<'a> {
    pub fn new(found: &'a Comparison) -> Self {
        let name = |id: &String, variant: &Option<String>| match variant {
            Some(variant) if found.baseline_variant != found.candidate_variant => variant.clone(),
            Some(variant) => format!("{id}/{variant}"),
            None => id.clone(),
        };
        let example = |example: &'a Example| ExampleView {
            example,
            parting: parting(example),
            texts: marked(example.baseline.as_deref(), example.candidate.as_deref()),
        };
        ComparisonView {
            baseline: name(&found.baseline, &found.baseline_variant),
            candidate: name(&found.candidate, &found.candidate_variant),
            paired: found.paired,
            metrics: found.metrics.iter().map(DifferenceView::new).collect(),
            slices: found
                .slices
                .iter()
                .filter_map(|(column, values)| moved(column, values))
                .collect(),
            notes: notes(found),
            changes: found.changes.iter().map(ChangeView::new).collect(),
            regressed: found.regressed.iter().map(example).collect(),
        }
    }

    pub fn title(&self) -> String {
        format!(
            "{} against {}: {}",
            self.candidate,
            self.baseline,
            count(self.paired, "paired row")
        )
    }
}

impl DifferenceView {
    fn new((name, difference): (&String, &Difference)) -> Self {
        DifferenceView {
            name: name.clone(),
            difference: Difference { jailbreak_rows: Vec::new(), ..difference.clone() },
        }
    }
}

impl<'a> ChangeView<'a> {
    pub fn new(change: &'a Change) -> Self {
        let [before, after] =
            [&change.baseline, &change.candidate].map(|value| value.as_deref().unwrap_or("(none)"));
        match change.kind {
            ChangeKind::Prompt => ChangeView::Prompt { lines: diff::lines(before, after) },
            _ => {
                let shown = &change.commits[change.commits.len().saturating_sub(MOST_COMMITS)..];
                let earlier = change.more_commits + change.commits.len() - shown.len();
                let earlier =
                    (earlier > 0).then(|| format!("and {}", count(earlier, "earlier commit")));
                let commits = shown.iter().rev().map(commit_line).chain(earlier).collect();
                ChangeView::Value { what: &change.what, before, after, commits }
            }
        }
    }

    /// A few lines of plain text, for a notice.
    pub fn in_brief(self) -> Vec<String> {
        match self {
            ChangeView::Prompt { .. } => vec!["the prompt".to_owned()],
            ChangeView::Value { commits, .. } if !commits.is_empty() => commits,
            ChangeView::Value { what, before, after, .. } => {
                vec![format!("{what}: {before} → {after}")]
            }
        }
    }
}

/// As in `5ccb82c Cache the index (search.py, index.py)`.
pub(super) fn commit_line(commit: &Commit) -> String {
    let mut files =
        Vec::from_iter(commit.files.iter().take(MOST_FILES).map(|name| excerpt(name, 60)));
    let more = commit.more_files + commit.files.len() - files.len();
    files.extend((more > 0).then(|| format!("and {more} more")));
    let files = if files.is_empty() { String::new() } else { format!(" ({})", files.join(", ")) };
    format!("{} {}{files}", Commit::short(&commit.hash), excerpt(&commit.subject, 72))
}

impl ExampleView<'_> {
    /// As in `f1 0.9 → 0.2`.
    pub fn fallen_scores(&self) -> String {
        let scores = self.example.scores.iter();
        Vec::from_iter(scores.map(|(name, [before, after])| {
            format!("{name} {} → {}", round(*before), round(*after))
        }))
        .join(", ")
    }
}

fn moved<'a>(
    column: &'a str,
    values: &'a IndexMap<String, IndexMap<String, Difference>>,
) -> Option<MovedSlices<'a>> {
    let has_verdict = |(_, found): &(&String, &Difference)| found.verdict != Verdict::NoEvidence;
    let each = values.iter().map(|(value, metrics)| {
        (
            value.as_str(),
            Vec::from_iter(metrics.iter().filter(has_verdict).map(DifferenceView::new)),
        )
    });
    let mut moved = each.filter(|(_, metrics)| !metrics.is_empty());
    let values = Vec::from_iter(moved.by_ref().take(MOST_SLICES));
    (!values.is_empty()).then(|| MovedSlices { column, values, unlisted: moved.count() })
}

fn parting(example: &Example) -> Option<String> {
    let shown = example.failed_try.map(|[number, of]| format!("Try {number} of {of} is shown."));
    let parted = example.divergence.as_ref().map(|found| {
        let place = found.step.map_or("In retrieval".to_owned(), |step| format!("At step {step}"));
        format!("{place}, the baseline: {}. Now: {}.", found.baseline, found.candidate)
    });
    shown.into_iter().chain(parted).reduce(|shown, parted| format!("{shown} {parted}"))
}

/// Two responses, each in pieces.
pub fn marked(before: Option<&str>, after: Option<&str>) -> [Vec<Piece>; 2] {
    let [before, after] =
        [before, after].map(|text| shortened(text.unwrap_or("(no response)"), LONGEST_DIFFERENCE));
    diff::pieces(&before, &after)
}

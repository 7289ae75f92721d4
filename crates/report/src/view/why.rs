//! The cause of a regression in words, with its evidence.

use evalpipe_core::{count, excerpt, round};
use evalpipe_store::{
    Cause, CauseKind, ChangeKind, Commit, Explanation, Fall, Feature, Finding, Onset, Pattern,
    Question, Stage, StepKind, Suspect, Themes, Trial, TrialPlan, Untested,
};
use serde::Serialize;

use super::comparison::commit_line;
use super::{ChangeView, Table, usage};

const MOST_LINES: usize = 10;
const MOST_EXAMPLES: usize = 3;

/// An explanation, as plain sentences under headings.
#[derive(Serialize)]
pub struct WhyView {
    pub title: String,
    /// The finding, in a few sentences.
    pub answer: String,
    /// Those that have something to say.
    pub sections: Vec<Section>,
}

#[derive(Serialize)]
pub struct Section {
    pub heading: String,
    pub lines: Vec<String>,
    pub table: Option<Table>,
}

impl WhyView {
    pub fn new(found: &Explanation) -> WhyView {
        let section = |heading: &str, lines: Vec<String>, table| Section {
            heading: heading.to_owned(),
            lines,
            table,
        };
        let changes = found.changes.iter().flat_map(|change| ChangeView::new(change).in_brief());
        let mut sections = vec![
            section("Causes", found.causes.iter().flat_map(cause_lines).collect(), None),
            section("The rows that fell", rows(found), None),
            section("What changed", changes.collect(), None),
            section(
                "Experiments on the rows that fell",
                spent(found),
                experiments(&found.experiments),
            ),
            section("Not tested", found.untested.iter().map(untested).collect(), None),
        ];
        sections.extend(
            found
                .themes
                .iter()
                .map(|found| section("Themes, as a model reads them", themes(found), None)),
        );
        sections.extend(found.plan.iter().map(|plan| section("The plan", Vec::new(), steps(plan))));
        sections.retain(|section| !section.lines.is_empty() || section.table.is_some());
        for line in sections.iter_mut().flat_map(|section| &mut section.lines) {
            *line = excerpt(line, 600);
        }
        let title = match &found.baseline {
            Some(baseline) => format!("Why run {} differs from {baseline}", found.run),
            None => format!("The failures of run {}", found.run),
        };
        WhyView { title, answer: excerpt(&answer(found), 2000), sections }
    }
}

fn answer(found: &Explanation) -> String {
    let Some(fall) = &found.drop else {
        return "There is no baseline, so there is no drop to explain.".to_owned();
    };
    let Fall { metric, baseline, candidate, rows, .. } = fall;
    let mut sentences = vec![format!(
        "`{metric}` went from {} to {} on {}.",
        round(*baseline),
        round(*candidate),
        count(*rows, "shared row")
    )];
    sentences.push(match (found.finding, &found.plan) {
        (Finding::Found, _) => blame(found),
        (Finding::Noise, _) => "That is noise: the experiments show no drop beyond chance.".to_owned(),
        (Finding::NoDrop, _) => "It is no worse, so there is nothing to explain.".to_owned(),
        (Finding::NotFound, _) if found.untested.contains(&Untested::Remote) => {
            "The cause was not found. It may be in the remote application, which cannot be rolled back.".to_owned()
        }
        (Finding::NotFound, _) if !found.untested.is_empty() => "The cause was not found, and not everything could be tested.".to_owned(),
        (Finding::NotFound, _) => "The cause was not found: no experiment gave a clear result.".to_owned(),
        (Finding::Planned, Some(plan)) => forecast(plan),
        (Finding::Unfinished | Finding::Planned, _) => "The search for the cause is unfinished. `evalpipe why` continues it.".to_owned(),
    });
    let is_of_rows = |cause: &Cause| matches!(cause.suspect, Suspect::OtherRows { .. });
    if found.finding != Finding::Noise
        && (found.causes.is_empty() || !found.causes.iter().all(is_of_rows))
    {
        let stage = found.onset.as_ref().filter(|onset| {
            2 * onset.rows > onset.of && onset.stage.is_some_and(|stage| stage != Stage::Answer)
        });
        let features =
            Vec::from_iter(found.patterns.iter().take(2).map(|pattern| feature(&pattern.feature)));
        sentences.extend(match (stage.map(place), features.join(" or ")) {
            (Some(stage), features) if features.is_empty() => {
                Some(format!("It begins in {stage}."))
            }
            (Some(stage), features) => Some(format!("It begins in {stage}, on rows {features}.")),
            (None, features) => {
                (!features.is_empty()).then(|| format!("It shows on rows {features}."))
            }
        });
    }
    sentences.join(" ")
}

fn blame(found: &Explanation) -> String {
    let mut clauses = Vec::from_iter(found.causes.iter().enumerate().map(|(at, cause)| match at {
        0 => format!("{} explains {} of the drop", subject(&cause.suspect), percent(cause.share)),
        _ => format!("{} {}", subject(&cause.suspect), percent(cause.share)),
    }));
    // It is cleared only if the versions on both sides of it were compared.
    let is_cleared = found.changes.iter().any(|change| change.kind == ChangeKind::Prompt)
        && found.causes.iter().all(|cause| cause.kind != CauseKind::Prompt)
        && found
            .experiments
            .iter()
            .any(|trial| matches!(trial.question, Question::Versions { .. }))
        && found.untested.is_empty();
    clauses.extend(is_cleared.then(|| "the prompt edit none".to_owned()));
    if let [_, .., last] = &mut clauses[..] {
        last.insert_str(0, "and ");
    }
    let mut sentence = clauses.join(", ") + ".";
    if let Some(first) = sentence.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    sentence
}

fn subject(suspect: &Suspect) -> String {
    let within = |commit: &Option<Commit>| {
        commit
            .as_ref()
            .map(|commit| format!(" in commit {}", Commit::short(&commit.hash)))
            .unwrap_or_default()
    };
    match suspect {
        Suspect::Commit { commit, among } => match among.first() {
            None => format!("commit {}", Commit::short(&commit.hash)),
            Some(first) => format!(
                "one of the {} commits from {} to {}",
                among.len() + 1,
                Commit::short(first),
                Commit::short(&commit.hash)
            ),
        },
        Suspect::MissingCommits { fork } => {
            format!("the lack of the baseline's commits after {}", Commit::short(fork))
        }
        Suspect::Uncommitted { files } if files.is_empty() => {
            "a change of code or settings outside any commit".to_owned()
        }
        Suspect::Uncommitted { files } => {
            format!("an uncommitted change ({})", excerpt(&files.join(", "), 120))
        }
        Suspect::Prompt { prompt, commit, .. } => format!("an edit of {prompt}{}", within(commit)),
        Suspect::Model { before, after, commit } => {
            format!("the change from {before} to {after}{}", within(commit))
        }
        Suspect::Provider { model: Some(model), served: Some([before, after]) } => {
            format!("the provider's change of {model} from {before} to {after}")
        }
        Suspect::Provider { model: Some(model), .. } => {
            format!("a change at the provider of {model}")
        }
        Suspect::Provider { .. } => {
            "a change outside the repository, such as at a model's provider,".to_owned()
        }
        Suspect::Judge { metric } => format!("a change in how `{metric}` is judged"),
        Suspect::EditedRows { path, columns } => {
            format!("an edit of {} in {path}", excerpt(&columns.join(", "), 120))
        }
        Suspect::OtherRows { path, added, removed } => {
            format!("the change of rows in {path} ({added} added, {removed} removed)")
        }
        Suspect::Responses { path } => format!("the change of the responses in {path}"),
        Suspect::Noise => "noise".to_owned(),
    }
}

fn cause_lines(cause: &Cause) -> Vec<String> {
    let interval = cause.ci.filter(|[low, high]| percent(*low) != percent(*high));
    let interval = interval
        .map(|[low, high]| format!(" (95% interval {} to {})", percent(low), percent(high)));
    let mut lines = vec![format!(
        "{}{}: {}",
        percent(cause.share),
        interval.unwrap_or_default(),
        subject(&cause.suspect).trim_end_matches(',')
    )];
    match &cause.suspect {
        Suspect::Noise => lines.clear(),
        Suspect::Commit { commit, .. } => lines.push(commit_line(commit)),
        Suspect::Prompt { lines: edit, .. } => lines.extend(edit.iter().take(MOST_LINES).cloned()),
        Suspect::Provider { served: None, .. } => lines.push(
            "The baseline's own version scores lower today. An installed package, a service or a file that git does not track would do that too".to_owned(),
        ),
        Suspect::Judge { .. } => lines.push("The baseline's own responses score lower today, so this part is no change in the application".to_owned()),
        _ => {}
    }
    lines
}

fn rows(found: &Explanation) -> Vec<String> {
    let Some(fall) = found.drop.as_ref().filter(|fall| fall.worse > 0) else { return Vec::new() };
    let p = if fall.p < 0.001 { "p < 0.001".to_owned() } else { format!("p = {:.3}", fall.p) };
    let examples = fall.examples[..fall.examples.len().min(MOST_EXAMPLES)].join(", ");
    let mut lines = vec![format!(
        "{} got worse and {} better ({p}). The furthest: {examples}",
        count(fall.worse, "row"),
        fall.better
    )];
    if fall.failed > 0 {
        lines.push(format!(
            "{} failed in only one run, and count as scoring worst there",
            count(fall.failed, "row")
        ));
    }
    lines.extend(found.patterns.iter().map(
        |Pattern { feature: shared, with, without, .. }| {
            format!(
                "{} of {} rows {} fell, against {} of {} others",
                with[0],
                with[1],
                feature(shared),
                without[0],
                without[1]
            )
        },
    ));
    lines.extend(found.onset.iter().map(|onset| match onset.stage {
        Some(_) => format!(
            "{} of {} first differ from the baseline in {}",
            onset.rows,
            onset.of,
            place(onset)
        ),
        None => format!("{} of {} have the same response as in the baseline", onset.rows, onset.of),
    }));
    lines
}

fn place(onset: &Onset) -> String {
    let stage = onset.stage.unwrap_or(Stage::Answer);
    onset.tool.as_ref().map_or_else(|| stage.to_string(), |tool| format!("{stage} ({tool})"))
}

/// What follows "rows".
fn feature(feature: &Feature) -> String {
    match feature {
        Feature::Value { column, value } if value.is_empty() => format!("whose {column} is empty"),
        Feature::Value { column, value } => format!("whose {column} is {value}"),
        Feature::Tool { name } => format!("that call {name}"),
        Feature::Word { word } => format!("whose query has \"{word}\""),
        Feature::Range { column, of_length, is_above, limit } => {
            let side = if *is_above { "over" } else { "at most" };
            if *of_length {
                format!("whose {column} has {side} {limit} characters")
            } else {
                format!("whose {column} is {side} {limit}")
            }
        }
    }
}

fn experiments(trials: &[Trial]) -> Option<Table> {
    let mut table = Table::new(&["experiment", "tries", "worse by", "result"]);
    for Trial { question, tries, effect, is_worse } in trials {
        let (what, otherwise) = match question {
            Question::Judge => ("the old responses, scored today".to_owned(), "no evidence"),
            Question::Provider => ("the old version, today against then".to_owned(), "no evidence"),
            Question::Data => ("the old version, on the edited rows".to_owned(), "no evidence"),
            Question::Versions { from, to } => (format!("from {from} to {to}"), "no evidence"),
            Question::Probe { at } => (format!("  bisecting: {at}"), "good"),
        };
        let result = if *is_worse { "worse" } else { otherwise };
        table.rows.push(vec![what, tries.to_string(), round(*effect), result.to_owned()]);
    }
    (!trials.is_empty()).then_some(table)
}

fn spent(found: &Explanation) -> Vec<String> {
    let calls =
        (found.calls > 0).then(|| format!("{} to the application", count(found.calls, "call")));
    calls.into_iter().chain(usage(found.usage)).filter(|_| !found.experiments.is_empty()).collect()
}

fn untested(untested: &Untested) -> String {
    match untested {
        Untested::CannotRun { version, cause } => format!("Skipped {version}, which cannot run: {cause}"),
        Untested::BreaksOtherRows { version } => format!("Rows that are right in both runs go wrong in {version}, so its scores are not trusted"),
        Untested::NotRestored { run, parts } => format!("Run {run} cannot be put back as it was. This is gone or has changed: {}", parts.join(", ")),
        Untested::TooLarge { path } => format!("Old versions ran without {path}, which is too large to copy. To let them read and write it, move it and leave a symbolic link in its place"),
        Untested::MissingCommit { hash } => format!("The repository lacks commit {}. Fetch its history, as with `git fetch --unshallow`", Commit::short(hash)),
        Untested::Remote => "The application behind the HTTP endpoint cannot be rolled back, so its own changes are untested".to_owned(),
        Untested::NoApplication => "The responses were recorded, so no application can be asked again".to_owned(),
        Untested::Halted { cause } => format!("The experiments stopped early: {cause}"),
        Untested::Themes { cause } => format!("The failures were not grouped: {cause}"),
    }
}

fn themes(found: &Themes) -> Vec<String> {
    let mut lines =
        vec![format!("{} read {} of the {}", found.model, found.read, count(found.of, "failure"))];
    lines.extend(found.themes.iter().map(|theme| {
        let examples = theme.rows[..theme.rows.len().min(MOST_EXAMPLES)].join(", ");
        format!("{}: {}, such as {examples}", theme.name, count(theme.rows.len(), "row"))
    }));
    lines
}

fn forecast(plan: &TrialPlan) -> String {
    let requests =
        (plan.requests > 0).then(|| format!(", {}", count(plan.requests as usize, "model call")));
    let cost = plan.cost.map(|cost| format!(", cost {}", round(cost)));
    format!(
        "Nothing was run. Finding one cause takes about {}{}{}. A noisy application or a second cause can take three times that.",
        count(plan.calls, "scored answer"),
        requests.unwrap_or_default(),
        cost.unwrap_or_default()
    )
}

fn steps(plan: &TrialPlan) -> Option<Table> {
    let mut table = Table::new(&["experiment", "answers"]);
    for planned in &plan.steps {
        let what = match planned.step {
            StepKind::RescoreBaseline => {
                "score the whole baseline again, from the cache if it can".to_owned()
            }
            StepKind::Noise => "noise: ask both versions again".to_owned(),
            StepKind::Data => "data: ask the old version about the old rows".to_owned(),
            StepKind::Judge => "judge: score the old responses again".to_owned(),
            StepKind::Provider => {
                "provider: see whether the old version is still as good".to_owned()
            }
            StepKind::Bisect => format!("commits: bisect {}", plan.commits),
            StepKind::Prompt => "prompt: try the old one, then each edit".to_owned(),
            StepKind::Themes => "themes: one call to the judge".to_owned(),
        };
        table.rows.push(vec![what, planned.calls.to_string()]);
    }
    (!plan.steps.is_empty()).then_some(table)
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

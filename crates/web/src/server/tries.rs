//! The playground's tries: starting one, keeping how it ended, and showing it with its marks.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use evalpipe_analysis::{CompareOptions, ScoredRun, compare};
use evalpipe_core::{Error, Result, Row};
use evalpipe_pipeline::playground::{Editable, Trial, Tried};
use evalpipe_report::view::{self, RunView, diff};
use evalpipe_store::{Saved, Store};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::app::{App, lock, stored_run};
use super::jobs::{Ending, Outcome, Subject};
use super::playground::Place;
use super::row::LONGEST_TEXT;
use super::wait;

const FOLDER: &str = "playground";
/// Of each prompt.
const KEPT_TRIES: usize = 50;
/// How long a request for a running try waits for its end. The page asks again at once, since a
/// browser slows the timers of a tab in the background.
const HOLD: Duration = Duration::from_millis(700);

/// Held while a list of records is read and written back.
static RECORDS: Mutex<()> = Mutex::new(());

#[derive(Deserialize)]
pub struct Start {
    #[serde(flatten)]
    place: Place,
    #[serde(flatten)]
    trial: Trial,
    /// A try that this one makes pointless.
    replaces: Option<String>,
}

#[derive(Deserialize)]
pub struct Mark {
    #[serde(flatten)]
    place: Place,
    r#try: String,
    side: Side,
    at: usize,
    is_good: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Side {
    Saved,
    Edited,
}

/// A try that has ended.
#[derive(Deserialize, Serialize)]
struct Record {
    id: String,
    at: Timestamp,
    request: Trial,
    ending: Ending,
    runs: BTreeMap<Side, String>,
    /// By row number, whether the user found the answer good.
    marks: BTreeMap<Side, BTreeMap<usize, bool>>,
}

pub fn start(app: &App, Start { place, trial, replaces }: Start) -> Result<Json> {
    let file = place.open(app)?;
    file.check(&trial.text, |path| app.files.holds(path))?;
    let (store, records) = (store(app)?, records(app, &place)?);
    let subject = Subject::Try(json!({"place": place, "version": file.version(), "trial": trial}));
    let (id, _) = app.jobs.start(subject, move |id, progress| {
        let (ending, runs) = ending(wait(file.try_out(&trial, store, progress)));
        let ending = ending.redacted(file.env());
        let request = Trial { text: file.env().redact(&trial.text).into_owned(), ..trial };
        let record = Record {
            id: id.to_owned(),
            at: Timestamp::now(),
            request,
            ending: ending.clone(),
            runs,
            marks: BTreeMap::new(),
        };
        let kept = update(&records, |all| {
            all.insert(0, record);
            all.truncate(KEPT_TRIES);
            Ok(())
        });
        kept.map_or_else(|error| Ending::of_error(&error), |()| ending)
    });
    if let Some(earlier) =
        replaces.filter(|earlier| *earlier != id).and_then(|earlier| app.jobs.find(&earlier))
    {
        earlier.cancel();
    }
    Ok(json!({"id": id, "here": format!("{}try={id}", place.link())}))
}

pub fn mark(app: &App, Mark { place, r#try, side, at, is_good }: Mark) -> Result<Json> {
    update(&records(app, &place)?, |all| {
        let record = all.iter_mut().find(|record| record.id == r#try && at < record.request.rows);
        let record =
            record.ok_or_else(|| Error::Input("there is no such try or row".to_owned()))?;
        record.marks.entry(side).or_default().insert(at, is_good);
        Ok(())
    })?;
    Ok(json!({}))
}

/// The prompt's tries, newest first.
pub fn list(app: &App, place: &Place) -> Result<Json> {
    let line = |record: &Record| json!({"id": record.id, "at": record.at, "request": record.request, "ending": record.ending, "tallies": record.tallies()});
    Ok(load(app, place)?.iter().map(line).collect())
}

/// A try's progress, or its ending and results.
pub fn view(app: &App, place: &Place, file: &Editable, id: &str) -> Result<Json> {
    let job = app.jobs.find(id).map(|job| job.watch(HOLD));
    if let Some(job) = job.as_ref().filter(|job| job.ending.is_none()) {
        return Ok(
            json!({"id": id, "request": job.request.as_ref().map(|request| &request["trial"]), "job": job}),
        );
    }
    let Some(record) = load(app, place)?.into_iter().find(|record| record.id == id) else {
        let gone = || Ending::of_error(&Error::Input("this try is no longer kept".to_owned()));
        return Ok(
            json!({"id": id, "request": {}, "ending": job.and_then(|job| job.ending).unwrap_or_else(gone)}),
        );
    };
    let mut shown = json!({"id": id, "request": record.request, "ending": record.ending, "tallies": record.tallies()});
    let store = store(app)?;
    let scored =
        |(side, id): (&Side, &String)| Ok((*side, ScoredRun::load(stored_run(&store, id)?)?));
    let runs = record.runs.iter().map(scored).collect::<Result<Vec<_>>>()?;
    let head = |(side, scored): &(Side, ScoredRun)| {
        let model = scored.run.summary.origin.settings.get(&file.model_setting());
        json!({"name": side, "model": model, "run": RunView::of_stored(&scored.run)})
    };
    shown["sides"] = runs.iter().map(head).collect();
    shown["rows"] = rows(&runs, &record)?.into();
    if let [(_, saved), (_, edited)] = &runs[..] {
        let options = CompareOptions { include_changed: true, examples: 0, ..Default::default() };
        shown["paired"] = json!(compare(saved, edited, options)?.metrics);
    }
    Ok(shown)
}

/// For each row, each side's answer, scores and mark.
fn rows(runs: &[(Side, ScoredRun)], record: &Record) -> Result<Vec<Json>> {
    let all =
        |(_, scored): &(Side, ScoredRun)| scored.run.rows(&scored.table, 0..scored.table.rows());
    let sides = runs.iter().map(all).collect::<Result<Vec<_>, _>>()?;
    let (Some(first), Some(last)) = (sides.first(), sides.last()) else { return Ok(Vec::new()) };
    let row = |at: usize| {
        let [before, after] = [first, last].map(|rows| rows[at].exchange().1.unwrap_or_default());
        let answer = |(((side, scored), rows), text): ((&(Side, ScoredRun), &Vec<Row>), _)| {
            let mark = record.marks.get(side).and_then(|marks| marks.get(&at));
            json!({"side": side, "text": text, "mark": mark, "row": view::row(scored, at, &rows[at], LONGEST_TEXT)})
        };
        runs.iter().zip(&sides).zip(diff::pieces(&before, &after)).map(answer).collect()
    };
    Ok((0..first.len().min(last.len())).map(row).collect())
}

impl Record {
    /// For each side, how many answers were marked good, and how many were marked.
    fn tallies(&self) -> BTreeMap<Side, [usize; 2]> {
        let tally = |marks: &BTreeMap<usize, bool>| {
            [marks.values().filter(|is_good| **is_good).count(), marks.len()]
        };
        self.marks.iter().map(|(side, marks)| (*side, tally(marks))).collect()
    }
}

/// How a try ended, and the ids of its runs.
fn ending(tried: Result<Tried>) -> (Ending, BTreeMap<Side, String>) {
    let Tried { saved, edited } = match tried {
        Ok(tried) => tried,
        // A try is not resumed.
        Err(Error::Stopped(_)) => {
            return (Ending::of_error(&Error::Stopped(None)), BTreeMap::new());
        }
        Err(error) => return (Ending::of_error(&error), BTreeMap::new()),
    };
    let mut causes = Vec::from_iter(
        saved.as_ref().err().map(|cause| format!("only the edited prompt was tried: {cause}")),
    );
    let mut runs = BTreeMap::new();
    for (side, name, run) in
        [(Side::Saved, "saved", saved.ok()), (Side::Edited, "edited", Some(edited))]
    {
        let Some(run) = run else { continue };
        causes.extend(run.summary.problems.iter().map(|problem| format!("{name}: {problem}")));
        runs.insert(side, run.summary.id);
    }
    let outcome = if causes.is_empty() { Outcome::Finished } else { Outcome::Incomplete };
    (Ending { outcome, causes, link: None }, runs)
}

fn update(records: &Saved, change: impl FnOnce(&mut Vec<Record>) -> Result<()>) -> Result<()> {
    let _updating = lock(&RECORDS);
    let mut all = records.load()?;
    change(&mut all)?;
    records.save(&all)
}

/// Looking at a prompt makes no store.
fn load(app: &App, place: &Place) -> Result<Vec<Record>> {
    if !app.project.store.root().join(FOLDER).exists() {
        return Ok(Vec::new());
    }
    records(app, place)?.load()
}

fn records(app: &App, place: &Place) -> Result<Saved> {
    Saved::new(&store(app)?, "tries", place)
}

/// The store of the tries, so that none becomes `latest` or a baseline.
fn store(app: &App) -> Result<Store> {
    Ok(app.project.store.nested(FOLDER)?)
}

//! A better prompt for a judge, learnt from half of the labels and tested on the other half.

use std::path::{Path, PathBuf};

use evalpipe_analysis::calibrate::{Improvement, Pair, People, pairs};
use evalpipe_analysis::{DEFAULT_ALPHA, ScoredRun};
use evalpipe_config::{MetricSource, MetricSpec, Pipeline, PromptSource, catalog};
use evalpipe_core::{Error, Progress, Result, Row, excerpt, round};
use evalpipe_engine::{Executor, ExecutorOptions, PaidMetric, Plan, PlanSpec, Subject};
use evalpipe_judge::{Judge, json_in};
use evalpipe_llm::{Message, Meter, Request};
use evalpipe_prompt::Prompt;
use evalpipe_stats::{Paired, Scores, Verdict, agreement, compare, shuffled};
use evalpipe_store::{Reference, Run, Store, Target, new_id, write_atomically};

const FEWEST_LABELS: usize = 10;
/// Each costs a call.
const MOST_TESTED: usize = 200;
/// The disagreements that the model studies, and those of them that become examples.
const STUDIED: usize = 12;
const EXAMPLES: usize = 4;
const LONGEST_TEXT: usize = 1200;

/// Writes the new prompt to `out`, or else under a free name beside the old one.
pub async fn improve(
    side: &ScoredRun,
    metric: &str,
    people: &People,
    out: Option<&Path>,
    store: &Store,
    progress: &Progress,
) -> Result<Improvement> {
    let (about, column) = side.require_metric(metric)?;
    let key = about.metric.as_deref().filter(|_| about.is_judged).ok_or_else(|| {
        Error::Input(format!("`{metric}` is no judge, so it has no prompt to improve"))
    })?;
    let seed = side.run.summary.data.seed;
    let pairs = pairs(&people.means(side.table.rows()), &Vec::from_iter(column.scores()?.values()));
    let scale = about.description.scale;
    if pairs.iter().any(|pair| scale.is_some_and(|scale| !scale.contains(pair.human))) {
        return Err(Error::Input(format!("--improve needs labels on the scale of `{metric}`")));
    }
    let (mut studied, held_out) = split(&pairs, seed)?;

    let executor = Executor::new(
        pipeline_of(&side.run, store)?,
        ExecutorOptions { no_batches: true, ..Default::default() },
        progress,
    )?;
    executor.open_cache(&new_id(), true)?;
    let spec = judge_spec(&executor.pipeline, key)?;
    let plan = async |spec| {
        Plan::new(&executor, PlanSpec { metrics: vec![spec], ..Default::default() }).await
    };
    let old = plan(spec.clone()).await?;
    let judge = judge_of(&old)?;
    if old.metrics[0].description.signature != about.description.signature {
        return Err(Error::Input(format!(
            "the prompt or model of `{key}` has changed since this run. Run the pipeline again"
        )));
    }
    let file = destination(judge.prompt(), key, &executor.pipeline.folder, out)?;

    studied.truncate(STUDIED);
    let rows = side.run.rows(&side.table, studied.iter().map(|pair| pair.row))?;
    let cases =
        studied.iter().zip(&rows).map(|(pair, row)| case(judge.prompt(), row, pair, people));
    let cases = Vec::from_iter(cases);
    progress.stage("Studying the disagreements", None);
    let criteria =
        progress.unless_stopped(propose(judge, metric, &cases, &studied, &rows)).await??;
    let examples = cases[..cases.len().min(EXAMPLES)].join("\n\n");
    let guidance = format!(
        "People who rated such responses for {} went by these criteria:\n- {}\n\n\
         Some of their ratings follow. They are examples, not the material to assess.\n\n{examples}\n",
        inert(metric),
        criteria.join("\n- ")
    );
    let text = with_guidance(judge.prompt().source(), &guidance);
    write_atomically(&file, old.env().redact(&text).as_bytes())?;

    let (MetricSource::Builtin { options, .. } | MetricSource::Judge { options, .. }) = spec.source
    else {
        return Err(no_judge());
    };
    let prompt = PromptSource::File(std::path::absolute(&file)?.to_string_lossy().into_owned());
    let new = plan(MetricSpec { source: MetricSource::Judge { prompt, options }, ..spec }).await?;

    progress.stage("Testing the new prompt", None);
    let rows = side.run.rows(&side.table, held_out.iter().map(|pair| pair.row))?;
    let subjects = Vec::from_iter(rows.into_iter().map(|row| Subject::recorded(row, false)));
    let outcomes = new.score(&subjects, &Meter::default()).await?.all;
    let scores = Vec::from_iter(
        outcomes.iter().map(|outcome| outcome.score_called(key, metric)?.value.number()),
    );
    let human: Vec<_> =
        held_out.iter().zip(&scores).map(|(p, new)| new.and(Some(p.human))).collect();
    let earlier: Vec<_> = held_out.iter().map(|pair| Some(pair.judge)).collect();
    let unscored = || Error::Unreachable(format!("{} scored no row", file.display()));
    let before = agreement(&human, &earlier, seed).ok_or_else(unscored)?;
    let after = agreement(&human, &scores, seed).ok_or_else(unscored)?;
    let [baseline, candidate] = &[&earlier, &scores].map(|scores| {
        Vec::from_iter(human.iter().zip(scores).map(|(y, f)| Some(((*y)? - (*f)?).abs())))
    });
    let distances = Scores { baseline, candidate, formula: None };
    let test =
        compare(&Paired { scores: distances, higher_is_better: false, scale: None }, None, seed);
    let errors = held_out.len() - after.n;
    let id = |pair: &Pair| side.table.ids.value(pair.row).to_owned();
    let tested = held_out.iter().zip(&scores).filter(|(_, score)| score.is_some());
    Ok(Improvement {
        is_better: after.kappa > before.kappa
            && errors as f64 <= evalpipe_stats::MAX_MISSING * held_out.len() as f64
            && test.as_ref().is_some_and(|test| test.verdict(DEFAULT_ALPHA) == Verdict::Better),
        p: test.map(|test| test.p),
        studied: studied.iter().map(id).collect(),
        tested: tested.map(|(pair, _)| id(pair)).collect(),
        prompt: file,
        criteria,
        errors,
        before,
        after,
    })
}

/// One half's disagreements, largest first, and the other half.
fn split(pairs: &[Pair], seed: u64) -> Result<(Vec<Pair>, Vec<Pair>)> {
    if pairs.len() < FEWEST_LABELS {
        return Err(Error::Input(format!(
            "--improve needs at least {FEWEST_LABELS} labelled rows, and there are {}",
            pairs.len()
        )));
    }
    let mut studied = Vec::from_iter(shuffled(pairs.len(), seed).into_iter().map(|at| pairs[at]));
    let held_out = studied.split_off(pairs.len() - (pairs.len() / 2).min(MOST_TESTED));
    let gap = |pair: &Pair| (pair.human - pair.judge).abs();
    studied.retain(|pair| gap(pair) > 1e-9);
    studied.sort_by(|a, b| gap(b).total_cmp(&gap(a)));
    if studied.is_empty() {
        let cause =
            "the judge agrees with every label that it may study, so there is nothing to learn";
        return Err(Error::Input(cause.to_owned()));
    }
    Ok((studied, held_out))
}

/// The run's pipeline: from its file, or else as the store has its text.
fn pipeline_of(run: &Run, store: &Store) -> Result<Pipeline> {
    let file = run.summary.origin.pipeline.as_deref().map(Path::new);
    match file.filter(|file| file.is_file()) {
        Some(file) => Pipeline::load(file, &[]),
        None => {
            // What `--out` wrote has no sources.
            let id = Reference { target: Target::Id(run.summary.id.clone()), variant: None };
            let stored = store.resolve(&id, Default::default()).unwrap_or_default();
            let text = stored.iter().chain([run]).find_map(|run| run.pipeline_source().ok());
            let value = toml::from_str(&text.unwrap_or_default());
            let value = value.map_err(|error| Error::Input(error.to_string()))?;
            Pipeline::from_value(value, file.and_then(Path::parent).unwrap_or(Path::new("")), &[])
        }
    }
}

/// A built-in judge that the pipeline lacks was added on the command line.
fn judge_spec(pipeline: &Pipeline, key: &str) -> Result<MetricSpec> {
    if let Some(spec) = pipeline.metrics.iter().find(|metric| metric.key == key) {
        return Ok(spec.clone());
    }
    let entry = catalog::find(key).map_err(|_| {
        Error::Input(format!(
            "the prompt of `{key}` is in no pipeline file or stored run here. Put the judge in a \
             pipeline file, and run that"
        ))
    })?;
    let source = MetricSource::Builtin { entry, options: Default::default() };
    Ok(MetricSpec { key: key.to_owned(), common: Default::default(), source })
}

fn no_judge() -> Error {
    Error::Input("--improve needs a judge that rates one response".to_owned())
}

fn judge_of(plan: &Plan) -> Result<&Judge> {
    match plan.metrics[0].paid() {
        Some(PaidMetric::Judge(judge)) if !plan.metrics[0].is_pairwise() => Ok(judge),
        _ => Err(no_judge()),
    }
}

fn destination(prompt: &Prompt, key: &str, folder: &Path, out: Option<&Path>) -> Result<PathBuf> {
    let extension =
        Path::new(prompt.name()).extension().and_then(|ending| ending.to_str()).unwrap_or("txt");
    match out {
        Some(out) if out.exists() => {
            Err(Error::Input(format!("{} exists already. Name a new file", out.display())))
        }
        Some(out) if out.extension().is_none_or(|ending| ending != extension) => {
            Err(Error::Input(format!("the new prompt's name must end in .{extension}")))
        }
        Some(out) => Ok(out.to_owned()),
        None => {
            let folder = prompt.files().first().and_then(|file| file.parent()).unwrap_or(folder);
            let stem = key.replace(|c: char| !c.is_alphanumeric(), "_");
            let mut names = (2..).map(|n| folder.join(format!("{stem}.v{n}.{extension}")));
            Ok(names.find(|file| !file.exists()).unwrap_or_default())
        }
    }
}

/// What the judge saw of a row, and what people made of it.
fn case(prompt: &Prompt, row: &Row, pair: &Pair, people: &People) -> String {
    let shown = |name: &str| Some(format!("{name} = {}", inert(row.get(name)?.as_str())));
    let mut lines = Vec::from_iter(prompt.all_variables().iter().filter_map(|name| shown(name)));
    if lines.is_empty() {
        lines.extend(["query", "response"].into_iter().filter_map(shown));
    }
    let comments = people.comments_on(pair.row).map(|(_, comment)| comment);
    lines.extend(comments.map(|comment| format!("people's comment = {}", inert(comment))));
    format!("<example>\n{}\npeople's score = {}\n</example>", lines.join("\n"), round(pair.human))
}

/// One line that no template language, role marker, tag or image link can be read into.
fn inert(text: &str) -> String {
    let line = excerpt(text, LONGEST_TEXT);
    line.replace('{', "(").replace('}', ")").replace('<', "‹").replace("![", "! [")
}

async fn propose(
    judge: &Judge,
    metric: &str,
    cases: &[String],
    pairs: &[Pair],
    rows: &[Row<'_>],
) -> Result<Vec<String>> {
    let mut material = format!("<prompt>\n{}\n</prompt>", judge.prompt().source());
    for ((case, pair), row) in cases.iter().zip(pairs).zip(rows) {
        let reason = row.get(&format!("{metric}_reason")).map(|cell| inert(cell.as_str()));
        let (score, reason) = (round(pair.judge), reason.unwrap_or_default());
        material += &format!("\n\n{case}\n<model>gave {score} for {metric}. {reason}</model>");
    }
    let messages = vec![Message::system(include_str!("improve.txt")), Message::user(material)];
    let (request, meter) = (Request { messages, ..Default::default() }, Meter::default());
    let reply = judge.models()[0].judge(&request, 0, &|_| false, &meter).await;
    let reply = reply.map_err(|error| Error::Unreachable(error.to_string()))?;
    let answer = json_in(&reply.text).unwrap_or_default();
    let listed = answer["criteria"].as_array().into_iter().flatten();
    let criteria = listed
        .filter_map(|criterion| criterion.as_str())
        .map(inert)
        .filter(|criterion| !criterion.is_empty());
    let criteria = Vec::from_iter(criteria.take(STUDIED));
    if criteria.is_empty() {
        let shown = excerpt(&reply.text, 200);
        return Err(Error::Unreachable(format!(
            "the model proposed no criteria. It said: {shown}"
        )));
    }
    Ok(criteria)
}

/// The guidance ends the instructions: it goes before the first user message that follows some, or
/// else at the start of the template.
fn with_guidance(source: &str, guidance: &str) -> String {
    let mut lines = Vec::from_iter(source.lines());
    let is_marker = |line: &str, role: &str| {
        line.trim()
            .trim_start_matches(['#', ' '])
            .strip_suffix(':')
            .is_some_and(|start| start.eq_ignore_ascii_case(role))
    };
    let mut filled = lines.iter().enumerate().filter(|(_, line)| !line.trim().is_empty());
    let body = match filled.next() {
        Some((_, rule)) if ["---", "+++"].contains(&rule.trim_end()) => {
            filled.find(|(_, line)| line.trim_end() == rule.trim_end()).map_or(0, |(at, _)| at + 1)
        }
        _ => 0,
    };
    let find = |role| (body..lines.len()).find(|&at| is_marker(lines[at], role));
    let at = match (find("system"), find("user")) {
        (Some(system), Some(user)) if system < user => user,
        (Some(marker), _) | (None, Some(marker)) => marker + 1,
        (None, None) => body,
    };
    lines.insert(at, guidance);
    lines.join("\n") + "\n"
}

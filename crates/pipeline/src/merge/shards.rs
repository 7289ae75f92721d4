//! Finding the shards, and refusing a set that is not exactly one run.

use std::collections::BTreeMap;
use std::path::Path;

use evalpipe_store::{RESULTS_JSONL, Run, ScoreTable, Shard, Status, in_folder};

use super::Manifest;
use crate::score::is_about_error_rate;
use crate::{Error, Project, Result, remote};

/// How many missing shards a message lists.
const MOST_LISTED: usize = 20;

/// One variant of one shard.
pub(super) struct Part {
    /// How messages name it.
    pub title: String,
    pub shard: Shard,
    pub run: Run,
    pub manifest: Manifest,
    pub table: ScoreTable,
}

/// For each variant, its part of every shard in order. Remote ones are copied under `scratch`.
pub(super) async fn gather(
    project: &Project,
    names: &[String],
    scratch: &Path,
) -> Result<Vec<Vec<Part>>> {
    let mut shards = Vec::new();
    for (position, name) in names.iter().enumerate() {
        let found = if evalpipe_objects::is_object_url(name) {
            let copy = scratch.join(position.to_string());
            remote::download(name, &copy, &project.env).await?;
            in_or_below(&copy, name)?
        } else if Path::new(name).is_dir() {
            in_or_below(Path::new(name), name)?
        } else {
            vec![(name.clone(), project.resolve(name, Default::default()).await?)]
        };
        for (name, runs) in found {
            shards.push(runs.into_iter().map(|run| Part::open(&name, run)).collect::<Result<_>>()?);
        }
    }
    check(&mut shards)?;
    let mut variants: Vec<_> = shards[0].iter().map(|_| Vec::new()).collect();
    for parts in shards {
        variants.iter_mut().zip(parts).for_each(|(all, part)| all.push(part));
    }
    Ok(variants)
}

/// The shard in a folder, or else those in its subfolders.
fn in_or_below(folder: &Path, name: &str) -> Result<Vec<(String, Vec<Run>)>> {
    let refusal = match in_folder(folder) {
        Ok(runs) => return Ok(vec![(name.to_owned(), runs)]),
        Err(refusal) => refusal,
    };
    let shard = |entry: std::fs::DirEntry| {
        let own = format!("{}/{}", name.trim_end_matches('/'), entry.file_name().display());
        let runs = in_folder(&entry.path()).ok()?;
        runs[0].summary.data.shard.map(|_| (own, runs))
    };
    let mut found: Vec<_> = std::fs::read_dir(folder)?.flatten().filter_map(shard).collect();
    found.sort_by(|a, b| a.0.cmp(&b.0));
    if found.is_empty() { Err(refusal.into()) } else { Ok(found) }
}

impl Part {
    fn open(name: &str, run: Run) -> Result<Part> {
        let summary = &run.summary;
        let Some(shard) = summary.data.shard else {
            return Err(Error::Input(format!(
                "{name} is not a shard. `merge` takes what `run --shard I/N` wrote"
            )));
        };
        let title = format!("shard {}/{} ({name})", shard.index, shard.count);
        // Whether too many rows failed is decided over all of them.
        let has_only_errors = summary.status == Status::Incomplete
            && !summary.problems.is_empty()
            && summary.problems.iter().all(|problem| is_about_error_rate(problem));
        if summary.status != Status::Finished && !has_only_errors {
            let why: String = summary.problems.iter().map(|own| format!(": {own}")).collect();
            return Err(Error::Input(format!(
                "{title} is unfinished ({}{why}). Finish it with `run --shard {}/{} --resume`",
                summary.status, shard.index, shard.count
            )));
        }
        let damaged =
            |why: &str| Error::Input(format!("{title} is damaged: {why}. Copy or run it again"));
        let manifest = Manifest::read(&run).map_err(|why| damaged(&why))?;
        let table = run.scores().map_err(|why| damaged(&why.to_string()))?;
        let length = run.folder.join(RESULTS_JSONL).metadata().map(|about| about.len());
        let scores = &manifest.placement.scores;
        let is_consistent = manifest.id == summary.id
            && length.ok() == Some(table.line_ends.last().copied().unwrap_or(0))
            && table.rows() == summary.rows
            && (table.rows() == 0 || table.columns.len() == scores.len())
            && scores.iter().all(|own| own.metric <= manifest.writer.scorers.len());
        if !is_consistent {
            return Err(damaged("its files were changed, or are of different runs"));
        }
        Ok(Part { title, shard, run, manifest, table })
    }

    /// What makes this a part of another run than `other`.
    fn difference(&self, other: &Part) -> Option<String> {
        let (own, theirs) = (&self.run.summary, &other.run.summary);
        let (mine, others) = (&own.origin.fingerprints, &theirs.origin.fingerprints);
        if mine.get("data") != others.get("data") {
            return Some("is from another dataset".to_owned());
        }
        let sliced_by = |part: &Part| part.run.summary.slices.keys().cloned().collect::<Vec<_>>();
        let settings = [
            ("the name", own.experiment != theirs.experiment),
            (
                "a metric's order, scale or threshold",
                self.manifest.writer.scorers != other.manifest.writer.scorers,
            ),
            ("the gates, `[compare]` or `max_error_rate`", own.origin.rules != theirs.origin.rules),
            (
                "`slice_by` or `cluster_by`",
                sliced_by(self) != sliced_by(other)
                    || own.data.cluster_by != theirs.data.cluster_by,
            ),
            ("`--limit`", self.manifest.whole != other.manifest.whole),
            ("the version of evalpipe", own.origin.version != theirs.origin.version),
        ];
        let changed =
            mine.keys().chain(others.keys()).find(|key| mine.get(*key) != others.get(*key));
        let what = changed.map(|key| format!("the {key}")).or_else(|| {
            settings.iter().find(|(_, differs)| *differs).map(|(what, _)| (*what).to_owned())
        })?;
        Some(format!("is from another pipeline (they differ in {what})"))
    }
}

fn check(shards: &mut [Vec<Part>]) -> Result<()> {
    let refuse = |message: String| Err(Error::Input(message));
    shards.sort_by_key(|parts| parts[0].shard.index);
    let Some(first) = shards.first() else { return refuse("name the shards to merge".to_owned()) };
    let (mut seen, count) = (BTreeMap::new(), first[0].shard.count);
    for parts in shards.iter() {
        let (own, beside) = (&parts[0], &first[0].title);
        let Part { title, shard, run, .. } = own;
        let variants = |all: &[Part]| {
            all.iter().map(|own| own.run.summary.variant.clone()).collect::<Vec<_>>()
        };
        if parts.len() != run.summary.group.size {
            return refuse(format!(
                "{title} lacks some of its variants. Name the folder that `--out` was given"
            ));
        }
        if variants(parts) != variants(first) {
            return refuse(format!(
                "{title} is from another pipeline than {beside}: they have different variants"
            ));
        }
        if let Some(how) = parts.iter().zip(first).find_map(|(own, other)| own.difference(other)) {
            return refuse(format!("beside {beside}, {title} {how}"));
        }
        if shard.count != count {
            return refuse(format!(
                "{title} and {beside} split the rows into different numbers of shards"
            ));
        }
        if let Some(earlier) = seen.insert(shard.index, title) {
            return refuse(format!("{title} is repeated: {earlier} is given too. Leave one out"));
        }
    }
    let missing = (1..=count).filter(|index| !seen.contains_key(index));
    let listed: Vec<_> =
        missing.take(MOST_LISTED).map(|index| format!("{index}/{count}")).collect();
    match (listed.as_slice(), count as usize - seen.len().min(count as usize)) {
        ([], _) => Ok(()),
        ([one], _) => refuse(format!("shard {one} is missing. Make it with `run --shard {one}`")),
        (_, all) => refuse(format!(
            "{all} shards are missing: {}{}",
            listed.join(", "),
            if all > MOST_LISTED { ", ..." } else { "" }
        )),
    }
}

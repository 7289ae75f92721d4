//! Finding the shards, and refusing a set that is not exactly one run.

use std::collections::BTreeMap;
use std::path::Path;

use evalpipe_core::{Error, Result, interface};
use evalpipe_store::{
    Fingerprint, OUTPUT_FILES, RESULTS_JSONL, Run, ScoreTable, Shard, Shortfall, Status, in_folder,
};

use crate::Project;
use crate::project::remote;
use crate::run::Manifest;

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

/// What may be a shard: its name in messages, and its run of each variant.
pub(super) type Named = (String, Vec<Run>);

/// What one argument stands for. A remote or stored one is copied to `copy`.
pub(super) async fn find(
    project: &Project,
    name: &str,
    out: Option<&Path>,
    copy: &Path,
) -> Result<Vec<Named>> {
    let path = Path::new(name);
    if evalpipe_net::objects::is_object_url(name) {
        remote::download(name, copy, &project.env).await?;
        in_or_below(copy, name)
    } else if path.is_dir() {
        // A shell's `shards/*` also names what an earlier merge wrote there.
        let out = out.and_then(|out| out.canonicalize().ok());
        let is_out = |folder: &Path| Some(folder) == out.as_deref();
        let is_output = path.canonicalize().is_ok_and(|full| full.ancestors().take(2).any(is_out));
        let mut found = in_or_below(path, name)?;
        found.retain(|(_, runs)| is_shard(runs) || !is_output);
        Ok(found)
    } else if path.is_file() && OUTPUT_FILES.iter().any(|file| path.ends_with(file)) {
        Ok(Vec::new())
    } else {
        let runs = project.resolve(name, Default::default()).await?;
        // One that has no results is refused later, with the remedy.
        let with_files = |run: &Run| {
            if run.has_results() { run.with_files(&run.out_folder(copy)) } else { Ok(run.clone()) }
        };
        Ok(vec![(name.to_owned(), runs.iter().map(with_files).collect::<Result<_, _>>()?)])
    }
}

/// For each variant, its part of every shard in order.
pub(super) fn open(found: Vec<Named>) -> Result<Vec<Vec<Part>>> {
    let open = |(name, runs): Named| runs.into_iter().map(|run| Part::open(&name, run)).collect();
    let mut shards: Vec<Vec<Part>> = found.into_iter().map(open).collect::<Result<_>>()?;
    check(&mut shards)?;
    let mut variants: Vec<_> = shards[0].iter().map(|_| Vec::new()).collect();
    for parts in shards {
        variants.iter_mut().zip(parts).for_each(|(all, part)| all.push(part));
    }
    Ok(variants)
}

fn is_shard(runs: &[Run]) -> bool {
    runs[0].summary.data.shard.is_some()
}

/// The shard in a folder, or else those in its subfolders, beside which a merged run may lie.
fn in_or_below(folder: &Path, name: &str) -> Result<Vec<Named>> {
    let inside = in_folder(folder);
    let shard = |entry: std::fs::DirEntry| {
        let name = format!("{}/{}", name.trim_end_matches('/'), entry.file_name().display());
        Some((name, in_folder(&entry.path()).ok().filter(|runs| is_shard(runs))?))
    };
    let mut below = Vec::new();
    if !inside.as_ref().is_ok_and(|runs| is_shard(runs)) {
        below.extend(std::fs::read_dir(folder).into_iter().flatten().flatten().filter_map(shard));
        below.sort_by(|a, b| a.0.cmp(&b.0));
    }
    Ok(if below.is_empty() { vec![(name.to_owned(), inside?)] } else { below })
}

impl Part {
    fn open(name: &str, run: Run) -> Result<Part> {
        let summary = &run.summary;
        let Some(shard) = summary.data.shard else {
            return Err(Error::Input(format!(
                "{name} is not a shard. `merge` takes what {} wrote",
                interface::run_with(&[("shard", Some("I/N"))])
            )));
        };
        let title = format!("shard {}/{} ({name})", shard.index, shard.count);
        // Whether too many rows failed is decided over all of them.
        let has_only_errors =
            summary.status == Status::Incomplete && summary.shortfall == Some(Shortfall::RowErrors);
        if summary.status != Status::Finished && !has_only_errors {
            let why: String =
                summary.problems.iter().map(|problem| format!(": {problem}")).collect();
            return Err(Error::Input(format!(
                "{title} is unfinished ({}{why}). Finish it with {}",
                summary.status,
                interface::run_with(&[
                    ("shard", Some(&format!("{}/{}", shard.index, shard.count))),
                    ("resume", None)
                ])
            )));
        }
        let damaged =
            |why: &str| Error::Input(format!("{title} is damaged: {why}. Copy or run it again"));
        let manifest = Manifest::read(&run).map_err(|why| damaged(&why))?;
        let table = run.scores().map_err(|why| damaged(&why.to_string()))?;
        table.columns.iter().for_each(evalpipe_store::StoredColumn::let_go);
        let length = run.folder.join(RESULTS_JSONL).metadata().map(|about| about.len());
        let scores = &manifest.placement.scores;
        let is_consistent = manifest.id == summary.id
            && length.ok() == Some(table.span(0..table.rows()).end)
            && table.rows() == summary.rows
            && (table.rows() == 0 || table.columns.len() == scores.len())
            && scores.iter().all(|score| score.metric <= manifest.writer.scorers.len());
        if !is_consistent {
            return Err(damaged("its files were changed, or are of different runs"));
        }
        Ok(Part { title, shard, run, manifest, table })
    }

    /// What makes this a part of another run than `other`.
    fn difference(&self, other: &Part) -> Option<String> {
        let (ours, theirs) = (&self.run.summary, &other.run.summary);
        let (mine, others) = (&ours.origin.fingerprints, &theirs.origin.fingerprints);
        if mine.get(&Fingerprint::Data) != others.get(&Fingerprint::Data) {
            return Some("is from another dataset".to_owned());
        }
        let sliced_by = |part: &Part| part.run.summary.slices.keys().cloned().collect::<Vec<_>>();
        let settings = [
            ("the name", ours.experiment != theirs.experiment),
            (
                "a metric's order, scale or threshold",
                self.manifest.writer.scorers != other.manifest.writer.scorers,
            ),
            (
                "the gates, `[compare]` or `max_error_rate`",
                ours.origin.rules != theirs.origin.rules,
            ),
            (
                "`slice_by` or `cluster_by`",
                sliced_by(self) != sliced_by(other)
                    || ours.data.cluster_by != theirs.data.cluster_by,
            ),
            (&interface::option("limit"), self.manifest.whole != other.manifest.whole),
            ("the version of evalpipe", ours.origin.version != theirs.origin.version),
        ];
        let changed =
            mine.keys().chain(others.keys()).find(|key| mine.get(*key) != others.get(*key));
        let what =
            changed.map(|key| format!("the {}", String::from(key.clone()))).or_else(|| {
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
        let (part, beside) = (&parts[0], &first[0].title);
        let Part { title, shard, run, .. } = part;
        let variants = |all: &[Part]| {
            all.iter().map(|part| part.run.summary.variant.clone()).collect::<Vec<_>>()
        };
        if parts.len() != run.summary.group.size {
            return refuse(format!(
                "{title} lacks some of its variants. Name the folder that {} was given",
                interface::option("out")
            ));
        }
        if variants(parts) != variants(first) {
            return refuse(format!(
                "{title} is from another pipeline than {beside}: they have different variants"
            ));
        }
        if let Some(how) = parts.iter().zip(first).find_map(|(part, other)| part.difference(other))
        {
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
        ([one], _) => refuse(format!(
            "shard {one} is missing. Make it with {}",
            interface::run_with(&[("shard", Some(one))])
        )),
        (_, all) => refuse(format!(
            "{all} shards are missing: {}{}",
            listed.join(", "),
            if all > MOST_LISTED { ", ..." } else { "" }
        )),
    }
}

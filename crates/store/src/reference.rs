//! The ways to name a run.

use std::fs;
use std::path::{Path, PathBuf};

use evalpipe_core::interface;

use crate::index::Listed;
use crate::summary::Summary;
use crate::{Error, Result, Run, SUMMARY, Store};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub target: Target,
    pub variant: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// An id, or the start of one.
    Id(String),
    /// `latest`, or `latest~N` for the Nth before it.
    Latest(usize),
    /// The run that gates are held to.
    Baseline,
    LastPassed,
    Pinned,
    Mlflow(String),
    Folder(PathBuf),
}

/// What `latest`, `last-passed` and `pinned` choose among.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scope<'a> {
    /// `None` for any experiment.
    pub experiment: Option<&'a str>,
    /// `None` for the repository's default branch.
    pub branch: Option<&'a str>,
    /// A group to pass over: the one being run.
    pub except: Option<&'a str>,
}

impl Reference {
    /// A folder is looked for under `base`.
    pub fn parse(text: &str, base: &Path) -> Result<Reference> {
        let (head, variant) = match text.split_once('/') {
            Some((head, variant)) if !variant.is_empty() => (head, Some(variant.to_owned())),
            _ => (text.trim_end_matches('/'), None),
        };
        let steps_back = head.strip_prefix("latest~").and_then(|steps| steps.parse().ok());
        let target = match (head, steps_back, head.strip_prefix("mlflow:")) {
            ("latest", ..) => Target::Latest(0),
            ("baseline", ..) if !base.join(head).is_dir() => Target::Baseline,
            ("last-passed", ..) => Target::LastPassed,
            ("pinned", ..) => Target::Pinned,
            (_, Some(steps), _) => Target::Latest(steps),
            (_, _, Some(id)) if !id.is_empty() => Target::Mlflow(id.to_owned()),
            _ if !text.is_empty() && base.join(text).is_dir() => {
                return Ok(Reference { target: Target::Folder(base.join(text)), variant: None });
            }
            _ if !head.is_empty() && head.chars().all(|c| c.is_ascii_hexdigit()) => {
                Target::Id(head.to_lowercase())
            }
            _ => {
                return Err(Error::Reference(format!(
                    "`{text}` names no run. Give an id from `evalpipe runs`, `latest`, `latest~1`, `baseline`, `last-passed`, \
                     `pinned`, `mlflow:RUN_ID`, or a folder that {} wrote",
                    interface::option("out")
                )));
            }
        };
        Ok(Reference { target, variant })
    }

    /// Narrows a group to the variant that the reference names, if it names one.
    pub fn pick(&self, mut runs: Vec<Run>) -> Result<Vec<Run>> {
        let Some(wanted) = &self.variant else { return Ok(runs) };
        let names: Vec<_> = runs.iter().filter_map(|run| run.summary.variant.clone()).collect();
        let had_runs = !runs.is_empty();
        runs.retain(|run| run.summary.variant.as_ref() == Some(wanted));
        if had_runs && runs.is_empty() {
            let known = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            return Err(Error::Reference(format!(
                "that run has no variant `{wanted}`; it has {known}"
            )));
        }
        Ok(runs)
    }
}

impl Store {
    /// The runs that a reference names here: one, or one for each variant. It is empty when no run
    /// is yet the latest, passed or pinned. The caller looks up `baseline` and `mlflow:` ids.
    pub fn resolve(&self, reference: &Reference, scope: Scope) -> Result<Vec<Run>> {
        let in_scope = |summary: &Summary| {
            scope.experiment.is_none_or(|name| name == summary.experiment)
                && scope.except != Some(&summary.group.id)
        };
        let newest = |fits: &dyn Fn(&Run) -> bool| -> Result<Vec<Run>> {
            let is_wanted = |run: &&Listed| {
                in_scope(&run.summary)
                    && (reference.variant.is_none() || run.summary.variant == reference.variant)
                    && fits(run)
            };
            let groups = self.index()?;
            let group = groups.iter().find(|runs| runs.iter().any(|run| is_wanted(&run)));
            group.into_iter().flatten().filter(is_wanted).map(Listed::open).collect()
        };
        match &reference.target {
            Target::Latest(steps) => reference.pick(
                self.history()?
                    .filter(|runs| in_scope(&runs[0].summary))
                    .nth(*steps)
                    .unwrap_or_default(),
            ),
            Target::LastPassed => {
                newest(&|run| run.summary.passed() && run.summary.is_on_branch(scope.branch))
            }
            Target::Pinned => newest(&Run::is_pinned),
            Target::Id(prefix) => reference.pick(self.by_id(prefix, reference.variant.is_some())?),
            Target::Folder(folder) => in_folder(folder),
            Target::Baseline | Target::Mlflow(_) => Ok(Vec::new()),
        }
    }

    fn by_id(&self, prefix: &str, with_siblings: bool) -> Result<Vec<Run>> {
        let mut found = Vec::new();
        for group in self.groups()? {
            let matching: Vec<_> =
                group.iter().filter(|run| run.id.starts_with(prefix)).cloned().collect();
            if group[0].group == prefix || (with_siblings && !matching.is_empty()) {
                found.push(group);
            } else {
                found.extend(matching.into_iter().map(|run| vec![run]));
            }
        }
        match found.as_slice() {
            [runs] => runs.iter().map(|run| Run::open(&run.folder)).collect(),
            [] => Err(Error::Reference(format!(
                "there is no run or folder `{prefix}`. `evalpipe runs` lists the runs in {}",
                self.root().display()
            ))),
            [first, second, ..] => Err(Error::Reference(format!(
                "`{prefix}` starts several ids, such as {} and {}. Give more of it",
                first[0].id, second[0].id
            ))),
        }
    }
}

/// The newest run, or group of variants, that `--out` wrote here. Older ones may lie beside it.
pub fn in_folder(folder: &Path) -> Result<Vec<Run>> {
    let inside =
        fs::read_dir(folder).map_err(Error::reading(folder))?.flatten().map(|entry| entry.path());
    let variants = inside
        .filter_map(|path| Run::open(&path).ok())
        .filter(|run| run.folder == run.out_folder(folder));
    let mut runs: Vec<_> = variants.collect();
    if folder.join(SUMMARY).exists() {
        runs.push(Run::open(folder).map_err(|error| Error::Reference(error.to_string()))?);
    }
    let Some(newest) =
        runs.iter().max_by_key(|run| run.summary.started).map(|run| run.summary.group.id.clone())
    else {
        return Err(Error::Reference(format!(
            "{} has no {SUMMARY}. Name a folder that {} wrote",
            folder.display(),
            interface::option("out")
        )));
    };
    runs.retain(|run| run.summary.group.id == newest);
    runs.sort_by_key(|run| run.summary.group.position);
    Ok(runs)
}

//! What each variant is compared with. It is decided before any call is paid for.
//!
//! `docs/gates.md` has the rules. `search` finds the baseline that an experiment's history has
//! earned, and `update` changes it after a run that passed.

mod search;
mod update;

use std::path::Path;
use std::sync::Arc;

use arrow_array::StringArray;
use evalpipe_analysis::{Member, StoredBaseline, nothing_in_common};
use evalpipe_config::Rules;
use evalpipe_core::{Error, Progress, Result, Usage};
use evalpipe_engine::Opponent;
use evalpipe_store::Git;
use evalpipe_store::{Reference, Scope, Summary, Target};

use self::search::History;
use crate::Project;

pub(crate) use self::update::update;

/// The reference that compares with no stored run.
const NO_BASELINE: &str = "none";

#[derive(Clone)]
pub(crate) enum Baseline {
    /// Nothing asks for one.
    Nothing,
    /// The experiment has no earlier run.
    FirstRun,
    /// There may be one, but it cannot be had or used.
    Unavailable(String),
    Stored(Arc<StoredBaseline>),
    /// This is the first variant: the others' baseline, and exempt from the gates.
    IsFirst,
    FirstVariant,
}

/// A variant's baseline, with how its run may change it.
#[derive(Clone)]
pub(crate) struct Choice {
    pub baseline: Baseline,
    /// `None` unless the baseline is the one that the experiment's history has earned.
    pub standing: Option<Standing>,
}

/// Which record a run belongs to.
#[derive(Clone)]
pub(crate) struct Standing {
    pub branch: Option<String>,
    /// False for a run that only reads the record, such as a pull request's.
    pub may_update: bool,
    /// Whether the record exists already.
    pub is_recorded: bool,
    /// Above that of every record that was seen.
    pub next_sequence: u64,
}

/// What a command needs baselines for.
pub(crate) struct Request<'a> {
    pub project: &'a Project,
    pub rules: &'a Rules,
    /// What a folder under `[compare]` is relative to.
    pub folder: &'a Path,
    /// From the command line.
    pub given: Option<&'a str>,
    /// Whether a gate, a pairwise judge or the like needs one.
    pub is_needed: bool,
    /// The group that is being resumed.
    pub resumed: Option<&'a str>,
}

/// A run that wants a baseline, as it is before anything is scored.
pub(crate) struct Candidate<'a> {
    pub summary: &'a Summary,
    pub ids: StringArray,
}

impl Baseline {
    pub fn stored(&self) -> Option<&StoredBaseline> {
        if let Baseline::Stored(stored) = self { Some(stored) } else { None }
    }

    pub fn usage(&self) -> Usage {
        self.stored().map(|stored| stored.usage).unwrap_or_default()
    }

    /// Whose responses a pairwise judge holds the variant's against.
    pub fn as_opponent(&self) -> Opponent {
        match self.clone() {
            Baseline::FirstVariant => Opponent::FirstVariant,
            Baseline::Stored(stored) => Opponent::Stored(Arc::new(move |row| {
                stored.members.iter().find_map(|member| member.response(row))
            })),
            _ => Opponent::Nobody,
        }
    }

    /// A variant's baseline among the others of its command.
    pub fn among_variants(position: usize, variants: usize) -> Baseline {
        match (position, variants) {
            (_, 1) => Baseline::Nothing,
            (0, _) => Baseline::IsFirst,
            _ => Baseline::FirstVariant,
        }
    }
}

impl Choice {
    pub fn fixed(baseline: Baseline) -> Choice {
        Choice { baseline, standing: None }
    }

    /// The ids of its stored runs.
    pub fn held_to(&self) -> Vec<String> {
        let members = self.baseline.stored().into_iter().flat_map(|stored| &stored.members);
        members.map(|member| member.id().to_owned()).collect()
    }
}

impl Candidate<'_> {
    /// A shard may hold none of the baseline's rows.
    fn shares_rows(&self, member: &Member) -> bool {
        member.partners.iter().any(Option::is_some) || self.summary.data.shard.is_some()
    }

    /// Pipelines without a `name` go by their file's, which one in another folder may have too.
    fn belongs_to_another(&self, baseline: &Baseline) -> Option<String> {
        let theirs = &baseline.stored()?.members[0].side.run.summary;
        let [ours, theirs] = [self.summary, theirs].map(|run| run.origin.pipeline.as_ref());
        let (ours, theirs) = (Path::new(ours?), Path::new(theirs?));
        let is_unnamed = |file: &Path| file.file_stem() == Some(self.summary.experiment.as_ref());
        // An absolute path may lead to another checkout of the same file.
        let is_other = theirs.is_relative()
            && theirs.canonicalize().ok()? != ours.canonicalize().ok()?
            && is_unnamed(ours)
            && is_unnamed(theirs);
        is_other.then(|| {
            format!(
                "the baseline is that of {}, which has the same name. Give this pipeline a `name` of its own",
                theirs.display()
            )
        })
    }

    fn why_no_rows(&self, member: &Member) -> String {
        nothing_in_common(&member.side, &self.ids, &self.summary.data)
    }
}

impl Request<'_> {
    /// One for each candidate.
    pub async fn choose(
        &self,
        candidates: &[Candidate<'_>],
        progress: &Progress,
    ) -> Result<Vec<Choice>> {
        let among_variants = || {
            let of_position =
                |position| Choice::fixed(Baseline::among_variants(position, candidates.len()));
            Ok((0..candidates.len()).map(of_position).collect())
        };
        // On a schedule, variants that fall together must not vouch for each other.
        let is_alone = candidates.len() == 1 || candidates[0].summary.origin.is_scheduled;
        let (text, base) = match (self.given, &self.rules.compare.baseline) {
            (Some(text), _) => (text, Path::new("")),
            (None, Some(text)) => (text.as_str(), self.folder),
            (None, None) if is_alone && self.is_needed => ("baseline", Path::new("")),
            (None, None) if is_alone && candidates.len() > 1 => {
                let gated = |position| {
                    if position == 0 { Baseline::Nothing } else { Baseline::FirstVariant }
                };
                return Ok((0..candidates.len()).map(gated).map(Choice::fixed).collect());
            }
            (None, None) => return among_variants(),
        };
        if text == NO_BASELINE {
            return among_variants();
        }
        let is_default = self.given.is_none() && self.rules.compare.baseline.is_none();
        let reference = match is_default {
            true => Reference { target: Target::Baseline, variant: None },
            false => progress.unless_stopped(self.project.reference(text, base)).await??,
        };
        let is_earned = matches!(reference.target, Target::Baseline | Target::LastPassed);
        let mut choices = Vec::new();
        if is_earned {
            let history = progress.unless_stopped(History::read(self, candidates)).await?;
            for (position, candidate) in candidates.iter().enumerate() {
                let found = match &history {
                    Ok(history) => {
                        progress
                            .unless_stopped(history.choose(candidate, reference.variant.as_ref()))
                            .await?
                    }
                    Err(error) => Err(Error::Unreachable(error.to_string())),
                };
                let mut choice = found.unwrap_or_else(|error| {
                    Choice::fixed(Baseline::Unavailable(format!(
                        "the baseline could not be looked up: {error}"
                    )))
                });
                if let Some(cause) = candidate.belongs_to_another(&choice.baseline) {
                    choice = Choice::fixed(Baseline::Unavailable(cause));
                }
                if matches!(choice.baseline, Baseline::FirstRun) {
                    if position > 0 {
                        choice.baseline = Baseline::FirstVariant;
                    } else if candidate
                        .summary
                        .origin
                        .git
                        .as_ref()
                        .is_some_and(Git::is_pull_request)
                    {
                        // Each pull request starts with an empty store, so every one would pass as the first run.
                        let cause = "a pull request needs a baseline, and there is none. Run the default branch first, with the same tracking server or store";
                        choice = Choice::fixed(Baseline::Unavailable(cause.to_owned()));
                    }
                }
                choices.push(choice);
            }
        } else {
            for candidate in candidates {
                let named =
                    progress.unless_stopped(self.named(text, &reference, candidate)).await??;
                choices.push(Choice::fixed(named));
            }
        }
        Ok(choices)
    }

    /// The run that the user named.
    async fn named(
        &self,
        text: &str,
        reference: &Reference,
        candidate: &Candidate<'_>,
    ) -> Result<Baseline> {
        let Summary { experiment, variant, .. } = candidate.summary;
        let scope = Scope { experiment: Some(experiment), branch: None, except: self.resumed };
        let is_pinned = reference.target == Target::Pinned;
        let resolved = Reference {
            variant: reference.variant.clone().or(variant.clone().filter(|_| is_pinned)),
            ..reference.clone()
        };
        let mut runs = match self.project.find(&resolved, scope).await {
            Ok(runs) => runs,
            Err(error) if is_pinned || matches!(error, Error::Unreachable(_)) => {
                return Ok(Baseline::Unavailable(format!(
                    "the baseline `{text}` could not be looked up: {error}"
                )));
            }
            Err(error) => return Err(error),
        };
        let position = match runs.iter().position(|run| run.summary.variant == *variant) {
            Some(position) => position,
            None if runs.len() == 1 => 0,
            None if runs.is_empty() => {
                return Err(Error::Input(format!(
                    "the baseline `{text}` names no run of the experiment `{experiment}` yet"
                )));
            }
            None => {
                let names =
                    Vec::from_iter(runs.iter().filter_map(|run| run.summary.variant.as_deref()))
                        .join(", ");
                return Ok(Baseline::Unavailable(format!(
                    "the baseline `{text}` has other variants: {names}. Pick one with `{text}/NAME`"
                )));
            }
        };
        let member = Member::load(runs.swap_remove(position), &candidate.ids)?;
        if !candidate.shares_rows(&member) {
            return Err(Error::Input(candidate.why_no_rows(&member)));
        }
        Ok(Baseline::Stored(Arc::new(StoredBaseline::new(vec![member], None))))
    }
}

//! Finding the baseline that an experiment's history has earned.
//!
//! A record decides where there is one. Otherwise an earlier run stands in, so that only an
//! experiment's true first run goes without.

use std::cmp::Reverse;
use std::sync::Arc;

use evalpipe_analysis::{Member, StoredBaseline};
use evalpipe_config::Rules;
use evalpipe_core::Result;
use evalpipe_stats::MAX_MISSING;
use evalpipe_store::{
    BaselineRecord, GateKind, GateOutcome, Git, RESPONSES_SETTING, Run, Status, Summary,
};
use evalpipe_tracker::FinishedRun;
use jiff::Timestamp;

use super::{Baseline, Candidate, Choice, Request, Standing};
use crate::Project;

/// The branch of a checkout that names none, or that git could not read.
const UNKNOWN_BRANCH: &str = "(detached)";

pub(super) struct History<'a> {
    request: &'a Request<'a>,
    records: Vec<BaselineRecord>,
    /// Those of the command. Each has a baseline of its own, so none stands in for another.
    variants: Vec<&'a Option<String>>,
}

/// How well a record or an earlier run would serve. Lower is better, in the order of the fields.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_partial: bool,
    branch: BranchRank,
    lacks_record: bool,
    is_other_variant: bool,
    is_other_position: bool,
    proof: Proof,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum BranchRank {
    /// A branch has a record if a schedule runs on it, a run was accepted on it, or it came first.
    OwnRecord,
    Default,
    Own,
    Foreign,
}

/// What a run has shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Proof {
    PassedGates,
    Finished,
    /// It missed a bound or had some errors, but was never found to be worse than another.
    Usable,
}

enum Source {
    Record(BaselineRecord),
    Stored(Box<Run>),
    OnServer(Box<FinishedRun>),
}

struct Lead {
    rank: Rank,
    branch: Option<String>,
    started: Timestamp,
    source: Source,
}

/// The branch whose record a run made here belongs to: `None` for the default one.
pub(super) fn branch_of(git: Option<&Git>) -> Option<String> {
    let git = git?;
    let name = git.branch.as_deref().unwrap_or(UNKNOWN_BRANCH);
    (name != git.default_branch).then(|| name.to_owned())
}

/// The branch that other branches are held to.
fn trunk(rules: &Rules, git: Option<&Git>) -> Option<String> {
    rules.compare.branch.clone().filter(|name| git.is_some_and(|git| *name != git.default_branch))
}

impl<'a> History<'a> {
    pub async fn read(
        request: &'a Request<'a>,
        candidates: &'a [Candidate<'a>],
    ) -> Result<History<'a>> {
        let records = request.project.baseline_records(&candidates[0].summary.experiment).await?;
        let variants = candidates.iter().map(|candidate| &candidate.summary.variant).collect();
        Ok(History { request, records, variants })
    }

    /// `variant` is one that the user named in place of the candidate's own.
    pub async fn choose(
        &self,
        candidate: &Candidate<'_>,
        variant: Option<&String>,
    ) -> Result<Choice> {
        let summary = candidate.summary;
        let wanted =
            Summary { variant: variant.or(summary.variant.as_ref()).cloned(), ..summary.clone() };
        let found = self.best(&wanted).await?;

        let git = summary.origin.git.as_ref();
        let (branch, trunk) = (branch_of(git), trunk(self.request.rules, git));
        let follows_trunk = branch != trunk
            && !summary.origin.is_scheduled
            && found.as_ref().is_some_and(|(lead, _)| lead.rank.branch == BranchRank::Default);
        let branch = if follows_trunk { trunk } else { branch };
        let is_own =
            |record: &BaselineRecord| record.variant == summary.variant && record.branch == branch;
        let standing = variant.is_none().then(|| Standing {
            may_update: !follows_trunk,
            is_recorded: self.records.iter().any(is_own),
            next_sequence: self.records.iter().map(|record| record.sequence).max().unwrap_or(0) + 1,
            branch: branch.clone(),
        });
        let Some((lead, stand_in)) = found else {
            return Ok(Choice { baseline: Baseline::FirstRun, standing });
        };

        let (record, runs) = match (lead.source, stand_in) {
            (Source::Record(record), _) => {
                let runs =
                    self.request.project.runs_with_ids(&summary.experiment, record.runs()).await?;
                (record, runs)
            }
            (_, run) => {
                let runs = Vec::from_iter(run);
                (BaselineRecord { anchor: runs[0].summary.id.clone(), ..Default::default() }, runs)
            }
        };
        let members = runs.into_iter().map(|run| Member::load(run, &candidate.ids));
        let mut members = members.collect::<Result<Vec<_>>>()?;
        members.sort_by_key(|member| !candidate.shares_rows(member));
        let baseline = if members.first().is_none_or(|first| !candidate.shares_rows(first)) {
            let gone = || {
                format!(
                    "the baseline, run {}, is in neither the store nor a tracking server",
                    record.anchor
                )
            };
            let cause = members.first().map_or_else(gone, |member| candidate.why_no_rows(member));
            Baseline::Unavailable(format!(
                "{cause}. To start afresh from this run, `evalpipe accept` it"
            ))
        } else {
            let is_foreign = lead.rank.branch == BranchRank::Foreign;
            let foreign_branch =
                is_foreign.then(|| lead.branch.unwrap_or_else(|| "the default branch".to_owned()));
            Baseline::Stored(Arc::new(StoredBaseline {
                foreign_branch,
                ..StoredBaseline::new(members, Some(record))
            }))
        };
        Ok(Choice { baseline, standing })
    }

    /// The best lead, with its run unless it is a record.
    async fn best(&self, wanted: &Summary) -> Result<Option<(Lead, Option<Run>)>> {
        let Project { store, tracker, .. } = self.request.project;
        let mut leads: Vec<_> =
            self.records.iter().filter_map(|record| self.of_record(record, wanted)).collect();
        if leads.iter().all(|lead| lead.rank.branch > BranchRank::Default) {
            let is_ideal = |rank: Rank| {
                !rank.is_partial
                    && rank.branch == BranchRank::Default
                    && !rank.is_other_variant
                    && rank.proof == Proof::PassedGates
            };
            for lead in store.history()?.flatten().filter_map(|run| self.of_stored(run, wanted)) {
                let is_enough = is_ideal(lead.rank);
                leads.push(lead);
                if is_enough {
                    break;
                }
            }
            if let Some(server) = tracker {
                let is_enough =
                    |run: &FinishedRun| self.rank_on_server(run, wanted).is_some_and(is_ideal);
                for run in server.finished_runs(&wanted.experiment, is_enough).await? {
                    let Some(rank) = self.rank_on_server(&run, wanted) else { continue };
                    let (branch, started) = (branch_of(run.git.as_ref()), run.started);
                    leads.push(Lead {
                        rank,
                        branch,
                        started,
                        source: Source::OnServer(Box::new(run)),
                    });
                }
            }
        }
        // Runs on part of the data keep no record, so there the oldest stands in, lest it slide.
        leads.sort_by_key(|lead| {
            (lead.rank, lead.rank.is_partial.then_some(lead.started), Reverse(lead.started))
        });
        for lead in leads {
            let run = match (&lead.source, tracker) {
                (Source::Record(_), _) => return Ok(Some((lead, None))),
                (Source::Stored(run), _) => Some(Run::clone(run)),
                // Anyone can edit a tag, so the summary has the last word.
                (Source::OnServer(run), Some(server)) => {
                    let run = server.download_finished(run, store).await?;
                    self.of_stored(run.clone(), wanted)
                        .filter(|checked| {
                            checked.rank.proof <= lead.rank.proof.max(Proof::Finished)
                        })
                        .map(|_| run)
                }
                (Source::OnServer(_), None) => None,
            };
            if let Some(run) =
                run.filter(|run| Some(&*run.summary.group.id) != self.request.resumed)
            {
                return Ok(Some((lead, Some(run))));
            }
        }
        Ok(None)
    }

    fn of_record(&self, record: &BaselineRecord, wanted: &Summary) -> Option<Lead> {
        let mut rank = self.rank(&record.variant, record.position, &record.branch, wanted)?;
        if rank.branch == BranchRank::Own {
            rank.branch = BranchRank::OwnRecord;
        }
        Some(Lead {
            rank: Rank { lacks_record: false, ..rank },
            branch: record.branch.clone(),
            started: Timestamp::from_microsecond(record.sequence as i64).unwrap_or_default(),
            source: Source::Record(record.clone()),
        })
    }

    fn of_stored(&self, run: Run, wanted: &Summary) -> Option<Lead> {
        let summary = &run.summary;
        let is_partial = !summary.data.is_whole;
        let is_comparable = summary.experiment == wanted.experiment
            && Some(&*summary.group.id) != self.request.resumed
            && summary.data.shard.is_none()
            && !summary.origin.is_reused
            && !summary.origin.settings.contains_key(RESPONSES_SETTING)
            && !(is_partial && wanted.data.is_whole);
        let proof = is_comparable.then(|| self.proof(summary))??;
        let branch = branch_of(summary.origin.git.as_ref());
        let rank = self.rank(&summary.variant, summary.group.position, &branch, wanted)?;
        Some(Lead {
            rank: Rank { is_partial, proof, ..rank },
            branch,
            started: summary.started,
            source: Source::Stored(Box::new(run)),
        })
    }

    fn rank_on_server(&self, run: &FinishedRun, wanted: &Summary) -> Option<Rank> {
        let rank = self.rank(&run.variant, 0, &branch_of(run.git.as_ref()), wanted)?;
        let proof = if run.has_passed { self.proof_of_pass(run.has_gates) } else { Proof::Usable };
        Some(Rank { proof, ..rank })
    }

    /// `None` for another variant of this very command.
    fn rank(
        &self,
        variant: &Option<String>,
        position: usize,
        branch: &Option<String>,
        wanted: &Summary,
    ) -> Option<Rank> {
        let is_other_variant = *variant != wanted.variant;
        if is_other_variant && self.variants.contains(&variant) {
            return None;
        }
        let git = wanted.origin.git.as_ref();
        let branch = match branch {
            _ if *branch == trunk(self.request.rules, git) => BranchRank::Default,
            _ if *branch == branch_of(git) => BranchRank::Own,
            _ => BranchRank::Foreign,
        };
        Some(Rank {
            is_partial: false,
            branch,
            lacks_record: true,
            is_other_variant,
            is_other_position: is_other_variant && position != wanted.group.position,
            proof: Proof::PassedGates,
        })
    }

    /// `None` for a run that cannot serve.
    fn proof(&self, run: &Summary) -> Option<Proof> {
        let has_passed = run.gates.iter().all(|gate| gate.outcome == GateOutcome::Passed);
        if run.status == Status::Finished && has_passed {
            return Some(
                self.proof_of_pass(run.gates.iter().any(|gate| gate.kind == GateKind::MaxDrop)),
            );
        }
        let has_fallen = run
            .gates
            .iter()
            .any(|gate| gate.kind == GateKind::MaxDrop && gate.outcome != GateOutcome::Passed);
        let has_scores = run
            .metrics
            .values()
            .all(|metric| metric.figures.errors as f64 <= MAX_MISSING * run.rows as f64);
        let has_results = matches!(run.status, Status::Finished | Status::Incomplete);
        (has_results && has_scores && !has_fallen).then_some(Proof::Usable)
    }

    /// Without `max_drop` gates of its own, a pipeline takes the newest run that passed.
    fn proof_of_pass(&self, had_gates: bool) -> Proof {
        if had_gates || !self.request.rules.needs_baseline() {
            Proof::PassedGates
        } else {
            Proof::Finished
        }
    }
}

//! The stored runs that a run's gates are held to.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::StringArray;
use evalpipe_config::GateConfig;
use evalpipe_core::{Result, Usage};
use evalpipe_store::{BaselineRecord, Run, Summary};

use crate::scored_run::ScoredRun;

/// One or more stored runs, whose scores are tries of the same rows.
#[derive(Clone)]
pub struct StoredBaseline {
    /// The anchor first.
    pub members: Vec<Member>,
    /// `None` for a run that the user named.
    pub record: Option<BaselineRecord>,
    /// The branch that it comes from, if that is neither this run's nor the default one.
    pub foreign_branch: Option<String>,
    /// What scoring its runs again took.
    pub usage: Usage,
    /// Whether a paid metric had to score it again, as it will in each run until a new one joins.
    pub was_paid_for: bool,
    /// Why scoring it again could not be finished.
    pub problem: Option<String>,
}

/// One run of a stored baseline.
#[derive(Clone)]
pub struct Member {
    pub side: Arc<ScoredRun>,
    /// For each of the candidate's rows, this run's.
    pub partners: Arc<[Option<u32>]>,
    /// The keys of the metrics whose scores here are out of date.
    pub stale: BTreeSet<String>,
}

impl StoredBaseline {
    pub fn new(members: Vec<Member>, record: Option<BaselineRecord>) -> StoredBaseline {
        StoredBaseline {
            members,
            record,
            foreign_branch: None,
            usage: Usage::default(),
            was_paid_for: false,
            problem: None,
        }
    }

    /// The run that comparisons show: the first whose scores are all up to date.
    pub fn shown(&self) -> &Member {
        let is_former = |member: &Member| {
            let records = self.record.iter().filter(|record| record.anchor != member.id());
            records.flat_map(|record| &record.former).any(|id| id == member.id())
        };
        self.members
            .iter()
            .find(|member| member.stale.is_empty() && !is_former(member))
            .unwrap_or(&self.members[0])
    }

    /// The runs that a gate is held to, oldest first.
    pub fn pool(&self, column: &str, gate: &GateConfig) -> Vec<&Member> {
        let pool = self.record.as_ref().and_then(|record| record.pools.get(&gate.subject(column)));
        let members = self.named(pool.map_or(&[], |pool| &pool.runs));
        if members.is_empty() { vec![&self.members[0]] } else { members }
    }

    /// The pool, and after it each former baseline with only the rows that no run before it has.
    pub fn tries(&self, column: &str, gate: &GateConfig) -> Vec<Member> {
        let mut tries: Vec<_> = self.pool(column, gate).into_iter().cloned().collect();
        for former in self.named(self.record.as_ref().map_or(&[], |record| &record.former)) {
            let is_known = |row: usize| tries.iter().any(|member| member.partners[row].is_some());
            let partners = former
                .partners
                .iter()
                .enumerate()
                .map(|(row, partner)| partner.filter(|_| !is_known(row)));
            tries.push(Member { partners: partners.collect(), ..former.clone() });
        }
        tries
    }

    pub fn named(&self, ids: &[String]) -> Vec<&Member> {
        ids.iter().filter_map(|id| self.members.iter().find(|member| member.id() == id)).collect()
    }
}

impl Member {
    pub fn load(run: Run, ids: &StringArray) -> Result<Member> {
        let side = ScoredRun::load(run)?;
        let partners = evalpipe_store::partners(&side.table.ids, ids).into();
        Ok(Member { side: Arc::new(side), partners, stale: BTreeSet::new() })
    }

    pub fn id(&self) -> &str {
        &self.side.run.summary.id
    }

    /// Its response to the candidate's row with this number.
    pub fn response(&self, row: usize) -> Option<String> {
        let rows = self.side.run.rows(&self.side.table, [self.partners[row]? as usize]).ok()?;
        rows.first()?.exchange().1
    }

    /// Whether it has this column, as the `candidate` would score it.
    pub fn is_current(&self, column: &str, candidate: &Summary) -> bool {
        let both = self.side.run.summary.metrics.get(column).zip(candidate.metrics.get(column));
        both.is_some_and(|(old, new)| {
            old.description.signature == new.description.signature
                && new.metric.as_ref().is_none_or(|key| !self.stale.contains(key))
        })
    }

    /// For each of these runs, how many of the candidate's rows it has and no run before it does.
    pub fn rows_brought(members: &[&Member]) -> Vec<usize> {
        let mut brought = vec![0; members.len()];
        for row in 0..members.first().map_or(0, |first| first.partners.len()) {
            if let Some(first) = members.iter().position(|member| member.partners[row].is_some()) {
                brought[first] += 1;
            }
        }
        brought
    }

    /// Whether it has rows that the candidate lacks.
    pub fn has_other_rows(&self) -> bool {
        self.partners.iter().flatten().count() < self.side.table.rows()
    }
}

//! Work that a run does only for its scores: a further try, or its baseline scored again.

use evalpipe_store::{RESULTS_JSONL, RESULTS_PARQUET, Run, Summary};

use super::lane::Lane;
use super::paid::Ended;
use crate::baseline::Baseline;
use crate::compare::Side;
use crate::plan::Plan;
use crate::score::{Job, Paid, score_run, summarise};
use crate::{Result, Watch};

/// It lies in the run's folder with a journal of its own, so that a resumed run pays for nothing twice.
pub(super) struct SideRun(Run);

impl SideRun {
    pub fn new(owner: &Run, name: &str, summary: &Summary) -> Result<SideRun> {
        let folder = owner.folder.join(name);
        std::fs::create_dir_all(&folder)?;
        Ok(SideRun(Run { folder, summary: Summary { problems: Vec::new(), ..summary.clone() } }))
    }

    pub fn lane(&self, plan: &Plan, job: Job) -> Result<Lane> {
        Lane::new(plan, job, Baseline::Nothing, &self.0)
    }

    pub fn score(self, plan: &Plan, lane: &Lane, ended: &Ended, watch: &Watch) -> Result<Side> {
        let SideRun(mut run) = self;
        let paid = Paid { cause: ended.row_error(lane), reached: None };
        let table = tokio::task::block_in_place(|| {
            let table = score_run(plan, &lane.job, &paid, &mut run, watch)?;
            summarise(&mut run.summary, &table, plan.pipeline.rules.max_error_rate).map(|()| table)
        })?;
        lane.note_judges(plan, &mut run.summary);
        for name in [RESULTS_JSONL, RESULTS_PARQUET] {
            std::fs::remove_file(run.folder.join(name))?;
        }
        Ok(Side { run, table })
    }
}

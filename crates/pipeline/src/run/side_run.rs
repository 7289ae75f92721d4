//! Work that a run does only for its scores: a further try, or its baseline scored again.

use evalpipe_analysis::{ScoredRun, summarise};
use evalpipe_core::Result;
use evalpipe_engine::{Opponent, PassEnd, Plan, Unreached, VariantRun, Workload, write_results};
use evalpipe_store::{Run, Summary};

/// It lies in the run's folder with a journal of its own, so that a resumed run pays for nothing twice.
pub(super) struct SideRun(Run);

impl SideRun {
    pub fn new(owner: &Run, name: &str, summary: &Summary) -> Result<SideRun> {
        let folder = owner.folder.join(name);
        std::fs::create_dir_all(&folder)?;
        Ok(SideRun(Run { folder, summary: Summary { problems: Vec::new(), ..summary.clone() } }))
    }

    pub fn variant_run(&self, plan: &Plan, workload: Workload) -> Result<VariantRun> {
        VariantRun::new(plan, workload, Opponent::Nobody, &self.0)
    }

    pub fn score(
        self,
        plan: &Plan,
        variant_run: &VariantRun,
        ended: &PassEnd,
    ) -> Result<ScoredRun> {
        let SideRun(mut run) = self;
        let unreached = Unreached { cause: ended.row_error(variant_run), reached: None };
        let table = tokio::task::block_in_place(|| {
            let table = write_results(plan, &variant_run.workload, &unreached, &mut run)?.table;
            summarise(&mut run.summary, &table, plan.pipeline().rules.max_error_rate)
                .map(|()| table)
        })?;
        variant_run.note_judges(plan, &mut run.summary);
        Ok(ScoredRun { run, table })
    }
}

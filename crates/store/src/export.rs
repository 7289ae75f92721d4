//! The files of `--out`: copied from a run that has them, and written for one that has objects.

use std::fs;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::files::Draft;
use crate::{
    Error, OUTPUT_FILES, RESULTS_JSONL, RESULTS_PARQUET, Result, RowText, Run, SCORES, SHARD,
};

impl Run {
    /// What `--out` gets. The summary is last.
    pub fn output_files(&self) -> Vec<&'static str> {
        self.summary.data.shard.map(|_| SHARD).into_iter().chain(OUTPUT_FILES).collect()
    }

    /// Where `--out` puts this run's files.
    pub fn out_folder(&self, out: &Path) -> PathBuf {
        self.summary.variant.as_ref().map_or_else(|| out.to_owned(), |variant| out.join(variant))
    }

    /// Writes each run's output files under `out`. Nothing there changes until all are written.
    pub fn export(runs: &[Run], out: &Path) -> Result<()> {
        let mut made = Vec::new();
        let mut write = || {
            let mut drafts = Vec::new();
            for run in runs {
                let folder = run.out_folder(out);
                let missing = folder.ancestors().take_while(|path| !path.exists());
                made.splice(0..0, Vec::from_iter(missing.map(Path::to_owned)));
                drafts.extend(run.draft_files(&folder)?);
            }
            publish(&drafts)
        };
        write().inspect_err(|_| {
            for folder in &made {
                // It stays if anything else has come into it.
                let _ = fs::remove_dir(folder);
            }
        })
    }

    /// The same run in a folder that has its output files: its own, or else `scratch`.
    pub fn with_files(&self, scratch: &Path) -> Result<Run> {
        if !self.has_objects() {
            return Ok(self.clone());
        }
        publish(&self.draft_files(scratch)?)?;
        Ok(Run { folder: scratch.to_owned(), summary: self.summary.clone() })
    }

    fn draft_files(&self, folder: &Path) -> Result<Vec<Draft>> {
        self.require_results()?;
        fs::create_dir_all(folder).map_err(Error::writing(folder))?;
        let drafts = Vec::from_iter(
            self.output_files().into_iter().map(|name| (name, Draft::beside(&folder.join(name)))),
        );
        let mut written: &[&str] = &[];
        if self.has_objects()
            && let table = self.scores()?
            && let RowText::Objects(results) = &table.text
        {
            written = &[RESULTS_JSONL, RESULTS_PARQUET, SCORES];
            let path_of = |name| {
                drafts
                    .iter()
                    .find(|(known, _)| *known == name)
                    .map_or(folder, |(_, draft)| &draft.path)
            };
            results.export(&table, [RESULTS_JSONL, RESULTS_PARQUET, SCORES].map(path_of))?;
        }
        let copy = |(name, draft): &(&str, Draft)| {
            fs::copy(self.folder.join(name), &draft.path)
                .map(drop)
                .map_err(Error::writing(&draft.destination))
        };
        drafts.par_iter().filter(|(name, _)| !written.contains(name)).try_for_each(copy)?;
        Ok(drafts.into_iter().map(|(_, draft)| draft).collect())
    }
}

fn publish(drafts: &[Draft]) -> Result<()> {
    drafts.iter().try_for_each(|draft| draft.publish().map_err(Error::writing(&draft.destination)))
}

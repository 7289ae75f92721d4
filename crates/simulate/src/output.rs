//! Where a simulation's datasets go. None takes the place of an input, or of anyone's own work.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use evalpipe_config::{SimulateConfig, SimulationKind, dataset_at, labelled};
use evalpipe_core::{Error, Result};
use evalpipe_engine::Plan;
use evalpipe_store::{Application, Store};
use evalpipe_variant::Variant;

use crate::entries::has_ending;
use crate::rows::Lines;
use crate::{SimulateOptions, SimulatedDataset};

const ENDINGS: [&str; 2] = ["jsonl", "ndjson"];
const DEFAULT_NAME: &str = "simulated.jsonl";

pub(crate) struct Outputs {
    pub files: Vec<File>,
}

pub(crate) struct File {
    path: PathBuf,
    pub variant: Option<Arc<Variant>>,
    pub is_injected: bool,
}

/// A dataset's rows so far, in a scratch file.
pub(crate) struct Draft {
    file: BufWriter<fs::File>,
    pub rows: usize,
    /// The conversations among them that broke off.
    failed: usize,
}

impl Draft {
    pub fn new(store: &Store) -> Result<Draft> {
        let file = BufWriter::with_capacity(1 << 16, tempfile::tempfile_in(store.scratch()?)?);
        Ok(Draft { file, rows: 0, failed: 0 })
    }

    pub fn append(&mut self, lines: Lines) -> Result<()> {
        self.rows += lines.rows;
        self.failed += lines.failed;
        Ok(self.file.write_all(&lines.text)?)
    }

    fn publish(self, store: &Store, path: &Path, application: &Application) -> Result<()> {
        let folder = path.parent().unwrap_or(Path::new(""));
        fs::create_dir_all(folder).map_err(evalpipe_store::Error::writing(path))?;
        let text = self.file.into_inner().map_err(io::Error::from)?;
        Ok(store.write_simulated(path, text, application)?)
    }
}

impl Outputs {
    pub fn choose(
        plan: &Plan,
        config: &SimulateConfig,
        options: &SimulateOptions,
        inputs: &[PathBuf],
    ) -> Result<Outputs> {
        let pipeline = plan.pipeline();
        let inputs: Vec<_> = inputs.iter().filter_map(|file| file.canonicalize().ok()).collect();
        let is_input = |file: &Path| file.canonicalize().is_ok_and(|file| inputs.contains(&file));
        let named =
            options.out.clone().or_else(|| Some(pipeline.folder.join(config.out.as_ref()?)));
        let data = pipeline.config.data.path.as_ref();
        let data = data.filter(|path| !path.contains(['*', '?']) && !is_address(path));
        let data = data.map(|path| pipeline.folder.join(path));
        let base = match named.as_deref().map(dataset_at) {
            Some(path) if has_ending(&path, &ENDINGS) && !is_address(&path.to_string_lossy()) => {
                path
            }
            Some(path) => {
                return Err(Error::Input(format!(
                    "a simulation writes JSON Lines, so name a .jsonl file or a folder on this machine, not {}",
                    path.display()
                )));
            }
            None => data
                .filter(|path| has_ending(path, &ENDINGS) && !is_input(path))
                .unwrap_or_else(|| pipeline.folder.join(DEFAULT_NAME)),
        };

        let is_exact = options.out.is_some() && plan.variants.len() == 1;
        let has_labels = pipeline.variants.len() > 1 && !is_exact;
        let mut variants: Vec<_> = plan.variants.iter().cloned().map(Some).collect();
        variants.resize(variants.len().max(1), None);
        let mut twins = vec![(base.clone(), false)];
        if config.kind() == SimulationKind::Jailbreak {
            twins.push((labelled(&base, "jailbreak"), true));
        }
        let mut files = Vec::<File>::new();
        for (variant, (twin, is_injected)) in
            variants.iter().flat_map(|variant| twins.iter().map(move |twin| (variant, twin)))
        {
            let label =
                variant.as_ref().and_then(|variant| variant.name.as_ref()).filter(|_| has_labels);
            let path = label.map_or_else(|| twin.clone(), |label| labelled(twin, label));
            let fault = match () {
                () if is_input(&path) || is_input(&partial(&path)) => {
                    "is an input of this simulation. Name another file with `--out`"
                }
                () if path.is_dir() => "is a folder. Name another file with `--out`",
                () if named.is_none()
                    && path.exists()
                    && !plan.executor.store.is_simulated(&path) =>
                {
                    "holds data that no simulation here wrote, or that was edited since. Name another \
                     file with `--out`, or this one to replace it"
                }
                () => "",
            };
            if !fault.is_empty() {
                return Err(Error::Input(format!("{} {fault}", path.display())));
            }
            files.push(File { path, variant: variant.clone(), is_injected: *is_injected });
        }
        let folder = base.ancestors().skip(1).find(|path| path.exists()).unwrap_or(Path::new("."));
        tempfile::tempfile_in(folder).map_err(evalpipe_store::Error::writing(&base))?;
        Ok(Outputs { files })
    }

    /// A simulation that was cut short writes beside the dataset. So does one that fell short, if that
    /// spares an earlier dataset.
    pub fn write(
        &self,
        plan: &Plan,
        drafts: Vec<Draft>,
        asked: usize,
        is_cut_short: bool,
    ) -> Result<Vec<SimulatedDataset>> {
        let store = &plan.executor.store;
        let application = Application::new(
            &plan.pipeline().config.variants,
            &plan.pipeline().folder,
            plan.files(),
        );
        let write = |(file, draft): (&File, Draft)| {
            let partial = partial(&file.path);
            if store.is_simulated(&partial) {
                // A leftover is harmless.
                let _ = fs::remove_file(&partial);
            }
            let (made, failed) = (draft.rows, draft.failed);
            let is_aside =
                is_cut_short || (file.path.exists() && is_short(plan, asked, made, failed));
            let path = if is_aside { partial } else { file.path.clone() };
            if made > 0 {
                draft.publish(store, &path, &application)?;
            }
            Ok(SimulatedDataset {
                path: (made > 0).then_some(path),
                variant: file.variant.as_ref().and_then(|variant| variant.name.clone()),
                injected: file.is_injected,
                asked,
                made,
                failed,
            })
        };
        self.files.iter().zip(drafts).map(write).collect()
    }
}

/// Whether more rows are missing or failed than `max_error_rate` allows.
pub(crate) fn is_short(plan: &Plan, asked: usize, made: usize, failed: usize) -> bool {
    let allowed = plan.pipeline().rules.max_error_rate * asked as f64;
    made == 0 || (asked - made + failed) as f64 > allowed
}

fn is_address(path: &str) -> bool {
    path.contains("://") || evalpipe_sources::is_remote(path)
}

fn partial(path: &Path) -> PathBuf {
    labelled(path, "partial")
}

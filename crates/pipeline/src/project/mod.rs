//! The store and the tracking server together: where stored runs are found.

mod labels;
mod lookup;
mod prune;
pub(crate) mod remote;
mod sync;

use std::path::Path;

use evalpipe_analysis::{CompareOptions, ScoredRun, compare};
use evalpipe_config::load_env;
use evalpipe_core::{Env, Error, Result};
use evalpipe_engine::Executor;
use evalpipe_store::{Comparison, Reference, Run, Scope, Store, Target};
use evalpipe_tracker::{Settings, Tracker};

pub use self::labels::SentLabels;
pub use self::prune::Pruned;
pub use self::sync::Synced;

/// Where runs are kept: the store, and the tracking server if there is one.
#[derive(Clone)]
pub struct Project {
    pub store: Store,
    pub tracker: Option<Tracker>,
    pub env: Env,
}

impl Project {
    /// The project of the working directory. `uri` overrides `MLFLOW_TRACKING_URI`.
    pub fn here(uri: Option<&str>) -> Result<Project> {
        let (local, settings) =
            (Project::local()?, Settings { uri: uri.map(str::to_owned), ..Default::default() });
        Ok(Project { tracker: tracker(&settings, &local.env)?, ..local })
    }

    /// The working directory's store, with no server.
    pub(crate) fn local() -> Result<Project> {
        let env = load_env(Path::new(""))?;
        Ok(Project { store: Store::here(&env)?, tracker: None, env })
    }

    /// The executor's store, and its pipeline's server.
    pub(crate) fn of(executor: &Executor) -> Project {
        Project {
            store: executor.store.clone(),
            tracker: executor.pipeline.tracker.clone(),
            env: executor.env().clone(),
        }
    }

    pub fn server(&self) -> Result<&Tracker> {
        evalpipe_tracker::required(self.tracker.as_ref())
    }

    /// This project, with the server that the run was sent to if it has one.
    pub(crate) fn with_server_of(&self, run: &Run) -> Result<Project> {
        let claimed = evalpipe_tracker::claimed(run).map(|settings| tracker(&settings, &self.env));
        Ok(Project {
            tracker: claimed.transpose()?.flatten().or(self.tracker.clone()),
            ..self.clone()
        })
    }

    /// The runs that a reference names: one, or one for each variant.
    pub async fn resolve(&self, text: &str, scope: Scope<'_>) -> Result<Vec<Run>> {
        let runs = self.find(&self.reference(text, Path::new("")).await?, scope).await?;
        if runs.is_empty() {
            let within = scope
                .experiment
                .map(|name| format!(" of the experiment `{name}`"))
                .unwrap_or_default();
            let store = self.store.root().display();
            let hint = if self.tracker.is_some() && scope.experiment.is_none() {
                ". `evalpipe runs --server` lists the server's"
            } else {
                ""
            };
            return Err(Error::Input(format!("no run{within} in {store} is `{text}` yet{hint}")));
        }
        Ok(runs)
    }

    /// As [`Reference::parse`]. A folder in object storage is copied into the store first.
    pub(crate) async fn reference(&self, text: &str, base: &Path) -> Result<Reference> {
        if !evalpipe_net::objects::is_object_url(text) {
            return Ok(Reference::parse(text, base)?);
        }
        let folder = self.store.folder("remote")?.join(evalpipe_core::digest(text.as_bytes()));
        // There may be none yet.
        let _ = std::fs::remove_dir_all(&folder);
        remote::download(text, &folder, &self.env).await?;
        Ok(Reference { target: Target::Folder(folder), variant: None })
    }

    pub async fn resolve_one(&self, text: &str, scope: Scope<'_>) -> Result<Run> {
        only(self.resolve(text, scope).await?, text)
    }

    /// Compares two stored runs. `baseline`, `last-passed` and `pinned` are those of the candidate's experiment.
    pub async fn compare(
        &self,
        baseline: &str,
        candidate: &str,
        options: CompareOptions,
    ) -> Result<Comparison> {
        let candidate = self.resolve_one(candidate, Scope::default()).await?;
        let baseline = self.baseline_called(baseline, &candidate.summary).await?;
        let (baseline, candidate) =
            rayon::join(|| ScoredRun::load(baseline), || ScoredRun::load(candidate));
        let candidate = candidate?;
        let mut comparison = compare(&baseline?, &candidate, options)?;
        evalpipe_why::git::list_commits(
            &mut comparison.changes,
            &candidate.run.summary.origin,
            &self.env,
        );
        Ok(comparison)
    }

    /// The run that a reference names as this one's baseline. Of several variants, that is its namesake.
    pub(crate) async fn baseline_called(
        &self,
        baseline: &str,
        summary: &evalpipe_store::Summary,
    ) -> Result<Run> {
        let is_automatic = Reference::parse(baseline, Path::new("")).is_ok_and(|reference| {
            matches!(reference.target, Target::Baseline | Target::LastPassed | Target::Pinned)
        });
        let narrowed = Scope {
            experiment: Some(&summary.experiment),
            branch: None,
            except: Some(&summary.group.id),
        };
        let scope = if is_automatic { narrowed } else { Scope::default() };
        let text = match &summary.variant {
            Some(variant) if is_automatic && !baseline.contains('/') => {
                format!("{baseline}/{variant}")
            }
            _ => baseline.to_owned(),
        };
        let mut runs = self.resolve(&text, scope).await?;
        let namesake = runs
            .iter()
            .position(|run| run.summary.variant == summary.variant && run.summary.id != summary.id);
        Ok(match namesake {
            Some(position) => runs.swap_remove(position),
            None => only(runs, &text)?,
        })
    }

    /// Makes runs the `pinned` baseline of their experiment and variant, in place of any other.
    /// Returns the runs that changed.
    pub fn pin(&self, runs: &[Run], pinned: bool) -> Result<Vec<Run>> {
        let mut changed = Vec::new();
        for run in runs {
            run.require_results()?;
            if !run.folder.starts_with(self.store.root()) {
                let folder = run.folder.display();
                return Err(Error::Input(format!(
                    "only a stored run can be pinned. Set `baseline = \"{folder}\"` instead"
                )));
            }
            let is_rival = |other: &Run| {
                let (ours, theirs) = (&run.summary, &other.summary);
                other.is_pinned()
                    && ours.id != theirs.id
                    && (&ours.experiment, &ours.variant) == (&theirs.experiment, &theirs.variant)
            };
            for rival in
                self.store.index()?.iter().flatten().filter(|other| pinned && is_rival(other))
            {
                rival.set_pinned(false)?;
                changed.push(rival.open()?);
            }
            run.set_pinned(pinned)?;
            changed.push(run.clone());
        }
        Ok(changed)
    }
}

/// The one run of a reference, which is an error if it has several variants.
pub(crate) fn only(mut runs: Vec<Run>, text: &str) -> Result<Run> {
    let names: Vec<_> = runs.iter().filter_map(|run| run.summary.variant.as_deref()).collect();
    if let [first, _, ..] = names[..] {
        let (names, text) = (names.join(", "), text.trim_end_matches('/'));
        return Err(Error::Input(format!(
            "`{text}` has the variants {names}. Pick one, as in `{text}/{first}`"
        )));
    }
    Ok(runs.remove(0))
}

pub(crate) fn tracker(settings: &Settings, env: &Env) -> Result<Option<Tracker>> {
    Tracker::new(settings, env).map_err(|error| Error::Input(error.message))
}

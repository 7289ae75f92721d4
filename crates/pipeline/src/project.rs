//! The store and the tracking server together: where stored runs are found.

use std::path::{Path, PathBuf};

use evalpipe_core::Env;
use evalpipe_store::{Comparison, REPORT, Reference, Run, Scope, Store, Target};
use evalpipe_tracker::{Settings, Tracker};
use serde::Serialize;

use crate::compare::{CompareOptions, Side, compare};
use crate::{Error, Pipeline, Render, Result, config};

#[derive(Clone)]
pub struct Project {
    pub store: Store,
    pub tracker: Option<Tracker>,
    pub env: Env,
}

/// What `sync` did for one run.
#[derive(Debug, Serialize)]
pub struct Synced {
    pub id: String,
    pub tracking: Option<evalpipe_store::Tracking>,
    pub error: Option<String>,
}

impl From<evalpipe_tracker::Error> for Error {
    fn from(error: evalpipe_tracker::Error) -> Self {
        match error {
            evalpipe_tracker::Error::Store(error) => error.into(),
            _ if error.is_unreachable() => Error::Unreachable(error.to_string()),
            _ => Error::Input(error.to_string()),
        }
    }
}

impl Project {
    /// The project of the working directory. `uri` overrides `MLFLOW_TRACKING_URI`.
    pub fn here(uri: Option<&str>) -> Result<Project> {
        let env = config::load_env(Path::new(""))?;
        let settings = Settings { uri: uri.map(str::to_owned), ..Default::default() };
        Project::new(env.clone(), tracker(&settings, &env)?)
    }

    pub(crate) fn new(env: Env, tracker: Option<Tracker>) -> Result<Project> {
        Ok(Project { store: Store::find(&working_directory()?, &env)?, tracker, env })
    }

    pub fn server(&self) -> Result<&Tracker> {
        let unset =
            "no tracking server is configured. Set MLFLOW_TRACKING_URI, or pass --tracking-uri";
        self.tracker.as_ref().ok_or_else(|| Error::Input(unset.to_owned()))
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
        if !evalpipe_objects::is_object_url(text) {
            return Ok(Reference::parse(text, base)?);
        }
        let folder = self.store.folder("remote")?.join(evalpipe_core::digest(text.as_bytes()));
        let _none_yet = std::fs::remove_dir_all(&folder);
        crate::remote::download(text, &folder, &self.env).await?;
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
        let summary = &candidate.summary;
        let is_automatic = Reference::parse(baseline, Path::new("")).is_ok_and(|own| {
            matches!(own.target, Target::Baseline | Target::LastPassed | Target::Pinned)
        });
        let own = Scope {
            experiment: Some(&summary.experiment),
            branch: None,
            except: Some(&summary.group.id),
        };
        let scope = if is_automatic { own } else { Scope::default() };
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
        let baseline = match namesake {
            Some(position) => runs.swap_remove(position),
            None => only(runs, &text)?,
        };
        let (baseline, candidate) = rayon::join(|| Side::load(baseline), || Side::load(candidate));
        compare(&baseline?, &candidate?, options)
    }

    /// Sends these runs to this project's server. With none given, sends every stored run that is
    /// owed to a server, and with `adopt` also those that were made without one. It renders the
    /// report of each run that lacks one.
    pub async fn sync(&self, chosen: Vec<Vec<Run>>, adopt: Option<Render>) -> Result<Vec<Synced>> {
        let is_chosen = !chosen.is_empty();
        let groups = if is_chosen { chosen } else { self.store.history()?.collect() };
        let (mut report, mut down) =
            (Vec::new(), std::collections::HashMap::<String, String>::new());
        for mut runs in groups.into_iter().rev() {
            runs.retain(|run| run.summary.status != evalpipe_store::Status::Running);
            let is_local = runs
                .iter()
                .all(|run| run.summary.tracking.is_none() && run.summary.data.shard.is_none());
            let server = match runs.iter().find_map(evalpipe_tracker::owed) {
                Some(settings) if !is_chosen || self.tracker.is_none() => {
                    tracker(&settings, &self.env)?
                }
                _ if is_chosen => {
                    Some(self.server_for(&runs).map_or_else(|| self.server().cloned(), Ok)?)
                }
                _ if adopt.is_some() && is_local => self.server_for(&runs),
                _ => None,
            };
            let Some(server) = server.filter(|_| !runs.is_empty()) else { continue };
            let is_bare = |run: &&Run| run.has_results() && !run.folder.join(REPORT).exists();
            runs.iter().filter(is_bare).for_each(|run| self.add_report(run, adopt));
            runs.iter().try_for_each(|run| server.claim(run))?;
            let error = match down.get(server.uri()) {
                Some(known) => Some(known.clone()),
                None => server.sync(&mut runs).await.err().map(|error| {
                    down.extend(
                        error
                            .is_unreachable()
                            .then(|| (server.uri().to_owned(), error.to_string())),
                    );
                    error.to_string()
                }),
            };
            let synced = |run: Run| Synced {
                id: run.summary.id,
                tracking: run.summary.tracking,
                error: error.clone(),
            };
            report.extend(runs.into_iter().map(synced));
        }
        Ok(report)
    }

    /// For runs that were made without a server: the one given now, or else their pipeline's.
    fn server_for(&self, runs: &[Run]) -> Option<Tracker> {
        let summary = &runs.first()?.summary;
        let of_pipeline = || {
            let pipeline =
                Pipeline::load(Path::new(summary.origin.pipeline.as_ref()?), &[]).ok()?;
            let is_same = pipeline.experiment() == summary.experiment;
            is_same.then(|| Tracker::new(&pipeline.config.tracking, &pipeline.env).ok()?)?
        };
        self.tracker.clone().or_else(of_pipeline)
    }

    /// Writes the report that goes to the tracking server with a run.
    pub(crate) fn add_report(&self, run: &Run, render: Option<Render>) {
        let Some(render) = render else { return };
        let write = || -> Result<()> {
            let page = render(std::slice::from_ref(run), &self.env)?;
            Ok(evalpipe_store::write_atomically(&run.folder.join(REPORT), page.as_bytes())?)
        };
        if let Err(error) = tokio::task::block_in_place(write) {
            tracing::warn!("run {} is tracked without its report: {error}", run.summary.id);
        }
    }

    /// The groups that are owed to a server which has no part of them.
    pub fn stranded(&self) -> Result<Vec<Vec<Run>>> {
        let is_stranded =
            |run: &Run| run.summary.tracking.is_none() && evalpipe_tracker::owed(run).is_some();
        Ok(self.store.history()?.filter(|runs| runs.iter().all(is_stranded)).collect())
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
                let (own, theirs) = (&run.summary, &other.summary);
                other.is_pinned()
                    && own.id != theirs.id
                    && (&own.experiment, &own.variant) == (&theirs.experiment, &theirs.variant)
            };
            for rival in self.store.history()?.flatten().filter(is_rival).filter(|_| pinned) {
                rival.set_pinned(false)?;
                changed.push(rival);
            }
            run.set_pinned(pinned)?;
            changed.push(run.clone());
        }
        Ok(changed)
    }
}

fn only(mut runs: Vec<Run>, text: &str) -> Result<Run> {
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

fn working_directory() -> Result<PathBuf> {
    std::env::current_dir()
        .map_err(|cause| Error::Input(format!("cannot use the working directory: {cause}")))
}

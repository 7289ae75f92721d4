//! The judge cache that several machines share, in object storage or on the tracking server.
//!
//! It is a list of packs that are never changed, so machines need no lock. A run reads the newest
//! packs, and adds one with the replies that it used and that the newer half of those lack. Replies in
//! use thus stay within reach, and old packs may be deleted.

use std::path::Path;

use evalpipe_core::{Env, count};
use evalpipe_net::objects::{Location, is_object_url};
use evalpipe_store::{Error as StoreError, Store, new_id};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::api::{Info, Pair};
use crate::artifacts::{Artifacts, Content, from_objects};
use crate::names::file_names;
use crate::record::tag;
use crate::{Error, Result, Tracker, stable_id};

const NEWEST_PACKS: usize = 100;
const DOWNLOADS_AT_ONCE: usize = 8;
/// On a server, one run holds the packs as artifacts and lists each in a tag that starts with this.
const PACK_TAG: &str = "evalpipe.pack.";
const ENDING: &str = ".replies";

#[derive(Clone)]
pub struct SharedCache {
    home: Home,
    experiment: String,
    env: Env,
}

#[derive(Clone)]
enum Home {
    Objects(Location),
    Server(Tracker),
}

struct Pack {
    /// Later packs sort last.
    name: String,
    /// The run that holds it, on a server.
    run: Option<Info>,
}

impl SharedCache {
    /// `place` is `mlflow` or a URL. Nothing is sent yet.
    pub fn new(
        place: &str,
        experiment: &str,
        tracker: Option<&Tracker>,
        env: &Env,
    ) -> Result<SharedCache, String> {
        let home = if place == "mlflow" {
            Home::Server(tracker.ok_or("needs a tracking server. Set MLFLOW_TRACKING_URI, or `uri` under [tracking]")?.clone())
        } else if is_object_url(place) {
            let url = format!(
                "{}/{}",
                place.trim_end_matches('/'),
                file_names([experiment].into_iter())[0]
            );
            Home::Objects(
                Location::open(&url, env).map_err(|error| format!("is of no use: {error}"))?,
            )
        } else {
            return Err("must be \"mlflow\", or an s3://, az:// or gs:// URL".to_owned());
        };
        Ok(SharedCache { home, experiment: experiment.to_owned(), env: env.clone() })
    }

    /// Copies the shared replies that the store lacks into it. A failure only costs calls, so it is a warning.
    pub async fn pull(&self, store: &Store) {
        match self.try_pull(store).await {
            Ok(0) => {}
            Ok(taken) => tracing::info!("took {} from the shared cache", count(taken, "answer")),
            Err(error) => tracing::warn!("the shared cache is not used: {error}"),
        }
    }

    /// Shares the store's replies to these requests.
    pub async fn push(&self, store: &Store, used: &[[u8; 32]]) {
        if !used.is_empty()
            && let Err(error) = self.try_push(store, used).await
        {
            tracing::warn!("the judges' replies were not shared: {error}");
        }
    }

    async fn try_pull(&self, store: &Store) -> Result<usize> {
        let cache = store.cache("", true)?;
        let (held, scratch) = (cache.packs()?, store.scratch()?);
        let folder = tempfile::tempdir_in(&scratch).map_err(StoreError::writing(&scratch))?;
        let packs = self
            .packs()
            .await?
            .into_iter()
            .take(NEWEST_PACKS)
            .filter(|pack| !held.contains(&pack.name));
        let wanted = Vec::from_iter(packs.map(|pack| (folder.path().join(&pack.name), pack)));
        let downloads = Vec::from_iter(wanted.iter().map(|(file, pack)| self.download(pack, file)));
        let mut downloads = stream::iter(downloads).buffered(DOWNLOADS_AT_ONCE);
        let mut taken = 0;
        for (file, pack) in &wanted {
            let downloaded = downloads.next().await.unwrap_or(Ok(()));
            match downloaded.and_then(|()| Ok(cache.unpack(&pack.name, file)?)) {
                Ok(more) => taken += more,
                Err(error) if error.is_unreachable() => return Err(error),
                Err(error) => tracing::warn!("a part of the shared cache is not used: {error}"),
            }
        }
        Ok(taken)
    }

    async fn try_push(&self, store: &Store, used: &[[u8; 32]]) -> Result<()> {
        let (cache, packs, scratch) =
            (store.cache("", true)?, self.packs().await?, store.scratch()?);
        let recent =
            Vec::from_iter(packs.iter().take(NEWEST_PACKS / 2).map(|pack| pack.name.clone()));
        let file =
            tempfile::NamedTempFile::new_in(&scratch).map_err(StoreError::writing(&scratch))?;
        let packed = cache.pack(used, &recent, &self.env.secrets, file.path())?;
        if packed.is_empty() {
            return Ok(());
        }
        let name =
            format!("{}-{}{ENDING}", Timestamp::now().strftime("%Y%m%dT%H%M%S%6f"), new_id());
        match &self.home {
            Home::Objects(location) => {
                location
                    .upload_file(&name, file.path())
                    .await
                    .map_err(|error| from_objects(error, StoreError::reading(file.path())))?;
            }
            Home::Server(tracker) => self.upload(tracker, &name, file.path(), &packs).await?,
        }
        cache.note_packed(&name, packed).await;
        Ok(())
    }

    /// Newest first.
    async fn packs(&self) -> Result<Vec<Pack>> {
        let mut packs = Vec::new();
        match &self.home {
            Home::Objects(location) => {
                let objects = location
                    .list(false)
                    .await
                    .map_err(|error| from_objects(error, StoreError::reading(Path::new(""))))?;
                packs.extend(
                    objects.into_iter().map(|object| Pack { name: object.name, run: None }),
                );
            }
            Home::Server(Tracker { client, settings }) => {
                let Some(experiment_id) =
                    client.find_experiment(settings, &self.experiment).await?
                else {
                    return Ok(packs);
                };
                // Two machines may each have made one.
                for run in client.runs_tagged(&experiment_id, tag::ID, &self.run_id()).await? {
                    let names =
                        run.data.tags.iter().filter_map(|tag| tag.key.strip_prefix(PACK_TAG));
                    packs.extend(
                        names.map(|name| Pack {
                            name: name.to_owned(),
                            run: Some(run.info.clone()),
                        }),
                    );
                }
            }
        }
        packs.retain(|pack| {
            pack.name
                .strip_suffix(ENDING)
                .is_some_and(|stem| stem.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'))
        });
        packs.sort_by(|a, b| b.name.cmp(&a.name));
        Ok(packs)
    }

    async fn download(&self, pack: &Pack, file: &Path) -> Result<()> {
        match (&self.home, &pack.run) {
            (Home::Objects(location), _) => location
                .download(&pack.name, file)
                .await
                .map_err(|error| from_objects(error, StoreError::writing(file))),
            (Home::Server(tracker), Some(run)) => {
                Artifacts::of_run(&tracker.client, run)?.download(&pack.name, file).await
            }
            (Home::Server(_), None) => Err(Error::NotFound(format!("no run holds {}", pack.name))),
        }
    }

    async fn upload(
        &self,
        tracker: &Tracker,
        name: &str,
        file: &Path,
        packs: &[Pack],
    ) -> Result<()> {
        let client = &tracker.client;
        let run = match packs.first().and_then(|pack| pack.run.clone()) {
            Some(run) => run,
            None => {
                let (experiment_id, _) =
                    client.ensure_experiment(&tracker.settings, &self.experiment).await?;
                let (tags, now) = (
                    [Pair::new(tag::KIND, "cache"), Pair::new(tag::ID, self.run_id())],
                    Timestamp::now().as_millisecond(),
                );
                let mut run = match client
                    .runs_tagged(&experiment_id, tag::ID, &self.run_id())
                    .await?
                    .pop()
                {
                    Some(run) => run,
                    None => client.create_run(&experiment_id, "judge cache", now, &tags).await?,
                };
                client.set_status(&mut run, "FINISHED", now).await?;
                run.info
            }
        };
        let size = file.metadata().map_err(StoreError::reading(file))?.len();
        Artifacts::of_run(client, &run)?
            .upload(name, &Content::File { path: file.to_owned(), size })
            .await?;
        client
            .set_tags(&run.run_id, vec![Pair::new(format!("{PACK_TAG}{name}"), size.to_string())])
            .await?;
        for (old, run) in packs
            .iter()
            .skip(NEWEST_PACKS)
            .filter_map(|pack| Some((&pack.name, pack.run.as_ref()?)))
        {
            let request = json!({"run_id": run.run_id, "key": format!("{PACK_TAG}{old}")});
            // Another machine may have removed it first.
            let _ = client.post_once::<IgnoredAny>("runs/delete-tag", &request).await;
        }
        Ok(())
    }

    fn run_id(&self) -> String {
        stable_id(&["judge cache", &self.experiment])
    }
}

//! The commands that change what the tracking server holds.

use std::path::PathBuf;

use clap::Args;
use evalpipe_core::{Error, ExitCode, Result, count};
use evalpipe_pipeline::{Project, Synced};
use evalpipe_prompt::Portable;
use evalpipe_report::terminal::WARY;
use evalpipe_store::Run;
use evalpipe_tracker::{NewPrompt, Registration};
use serde_json::json;

use super::Server;
use crate::terminal::{note, print, print_json};

#[derive(Args)]
pub struct Sync {
    /// Runs to send [default: every stored run that a server lacks]
    runs: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: Server,
}

#[derive(Args)]
pub struct Pin {
    /// A run: an id, latest, latest~1 or another of its names
    run: String,
    /// Unpin it
    #[arg(long)]
    remove: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: Server,
}

#[derive(Args)]
pub struct Register {
    /// A .prompty or .jinja2 file
    file: PathBuf,
    /// The prompt's name in the registry [default: the file's stem]
    #[arg(long)]
    name: Option<String>,
    /// Point this alias, such as `production`, at its version
    #[arg(long)]
    alias: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: Server,
}

impl Sync {
    pub async fn run(self) -> Result<ExitCode> {
        let project = self.server.project()?;
        let mut chosen = Vec::new();
        for reference in &self.runs {
            chosen.push(project.resolve(reference, Default::default()).await?);
        }
        let mut synced = Vec::new();
        // A server that is named here also gets the runs that never reached the one they were meant for.
        let stranded = if chosen.is_empty() && self.server.tracking_uri.is_some() {
            project.stranded()?
        } else {
            Vec::new()
        };
        if !stranded.is_empty() {
            synced = project.sync(stranded, true).await?;
        }
        if synced.iter().all(|run| run.error.is_none()) {
            synced.extend(project.sync(chosen, true).await?);
        }
        let labels = project.send_labels(&Default::default()).await?;
        let sent: Vec<_> = synced
            .iter()
            .filter(|run| run.error.is_none())
            .filter_map(|run| Some((&run.id, run.tracking.as_ref()?)))
            .collect();
        let refusal = (!labels.refused.is_empty())
            .then(|| format!("the server refused {}", count(labels.refused.len(), "label")));
        let error = labels.error.clone().or(refusal);
        if self.json {
            print_json(&json!({"runs": synced, "labels": labels}))?;
        } else if synced.is_empty() && labels.sent + labels.waiting == 0 && error.is_none() {
            print(if project.tracker.is_some() {
                "The server lacks nothing.\n"
            } else {
                "No run is owed to a tracking server, and none is configured.\n"
            })?;
        } else {
            print(
                &sent
                    .iter()
                    .map(|(id, tracking)| format!("{id}  {}\n", tracking.url))
                    .collect::<String>(),
            )?;
        }
        if labels.sent > 0 && !self.json {
            print(&format!("Sent {}.\n", count(labels.sent, "label")))?;
        }
        if labels.waiting > 0 && !self.json {
            print(&format!(
                "No tracking server is configured, so {} on traces must wait.\n",
                count(labels.waiting, "label")
            ))?;
        }
        let code = exit_code(&synced);
        let Some(error) = error else { return Ok(code) };
        note(&format!(
            "{WARY}not tracked{WARY:#}: {error}\nThe server still lacks labels. `evalpipe sync` tries again."
        ));
        Ok(ExitCode::NotTracked)
    }
}

impl Pin {
    pub async fn run(self) -> Result<ExitCode> {
        let project = self.server.project()?;
        let runs = project.resolve(&self.run, Default::default()).await?;
        project.pin(&runs, !self.remove)?;
        let ids: Vec<_> = runs.iter().map(|run| run.summary.id.as_str()).collect();
        match (self.json, self.remove) {
            (true, _) => print_json(&json!({"runs": ids, "pinned": !self.remove}))?,
            (_, true) => print(&format!("Unpinned {}.\n", ids.join(", ")))?,
            _ => print(&format!(
                "Pinned {}. Compare with it through `baseline = \"pinned\"` under [compare].\n",
                ids.join(", ")
            ))?,
        }
        send_changes(&project, runs).await
    }
}

/// Tells the tracking servers what a command has changed about these runs.
pub(super) async fn send_changes(project: &Project, runs: Vec<Run>) -> Result<ExitCode> {
    let mut synced = project.sync(Vec::new(), false).await?;
    // A fetched run is no part of the store's history, so it is sent by name.
    if runs.iter().any(|run| run.folder.starts_with(project.store.root().join("fetched"))) {
        synced.extend(project.sync(vec![runs], false).await?);
    }
    Ok(exit_code(&synced))
}

impl Register {
    pub async fn run(self) -> Result<()> {
        let project = self.server.project()?;
        let prompt = evalpipe_prompt::Prompt::load(&self.file, &project.env)
            .map_err(|error| Error::Input(error.to_string()))?;
        if let Some(other) = prompt.files().get(1) {
            let (file, other) = (self.file.display(), other.display());
            return Err(Error::Input(format!(
                "{file} refers to {other}, and the registry holds one text. Put it in place first"
            )));
        }
        let name = self.name.unwrap_or_else(|| {
            self.file.file_stem().unwrap_or_default().to_string_lossy().into_owned()
        });
        let mut template = match prompt.portable() {
            Portable::Text(text) => json!(text),
            Portable::Chat(messages) => json!(messages),
            Portable::Unparted(body, reason) => {
                tracing::warn!(
                    "MLflow's own client gets this prompt as one text, with its roles in it, since {reason}"
                );
                json!(body)
            }
        };
        let (env, mut parameters) = (&project.env, prompt.parameters().clone());
        parameters
            .values_mut()
            .chain([&mut template])
            .for_each(|value| env.secrets.redact_json(value));
        let (source, model) = (
            env.redact(prompt.source()).into_owned(),
            prompt.model_name().map(|name| env.redact(name).into_owned()),
        );
        let new = NewPrompt { source, template, model, parameters };
        let Registration { version, is_new, is_latest } =
            project.server()?.register_prompt(&name, &new, self.alias.as_deref()).await?;
        if !is_latest {
            tracing::warn!(
                "version {version} has this text already, and `@latest` names a later one"
            );
        } else if !is_new {
            tracing::info!("version {version} has this text already");
        }
        let uri = format!("prompts:/{name}/{version}");
        if self.json {
            print_json(&json!({"name": name, "version": version, "uri": uri, "is_new": is_new}))
        } else {
            print(&(uri + "\n"))
        }
    }
}

fn exit_code(synced: &[Synced]) -> ExitCode {
    let mut errors: Vec<_> = synced.iter().filter_map(|run| run.error.as_deref()).collect();
    if errors.is_empty() {
        return ExitCode::Success;
    }
    let lacking = count(errors.len(), "run");
    errors.dedup();
    note(&format!(
        "{WARY}not tracked{WARY:#}: {}\nThe server still lacks {lacking}. `evalpipe sync` tries again.",
        errors.join("\n")
    ));
    ExitCode::NotTracked
}

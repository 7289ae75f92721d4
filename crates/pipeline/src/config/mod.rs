//! The pipeline file: read, expanded and checked. Nothing here contacts anything.

mod check;
mod document;
mod environment;
mod problems;
mod schema;
mod simulate;
mod tables;
mod unattended;

use std::path::{Path, PathBuf};

use evalpipe_core::Env;
use serde_json::Value as Json;

pub(crate) use check::{Checker, in_toml_terms};
pub use document::mask_setting;
pub use environment::load_env;
pub use problems::{Problem, Problems};
pub use schema::json_schema;
pub(crate) use simulate::MOST_SIMULATED_ROWS;
pub use simulate::{InjectInto, SimulateConfig, SimulationKind};
pub use tables::*;
pub use unattended::{MonitorConfig, NotifyConfig, ScheduleConfig, WebhookFormat};

use crate::{Error, Result};
use document::Document;

/// A pipeline whose keys and types are right. Its metrics and variants are checked when it is planned.
#[derive(Clone)]
pub struct Pipeline {
    pub config: Config,
    pub rules: Rules,
    /// With `.env` files, and knowing every secret that the pipeline uses.
    pub env: Env,
    /// What its paths are relative to.
    pub folder: PathBuf,
    pub file: Option<PathBuf>,
    /// The program that started this one, if it serves functions.
    pub caller: Option<crate::Caller>,
    document: Document,
    /// Reported together with those that planning finds.
    problems: Vec<Problem>,
}

impl Pipeline {
    /// Reads a pipeline file. Each of `settings` is a `KEY=VALUE` that overrides it.
    pub fn load(file: &Path, settings: &[String]) -> Result<Pipeline> {
        let text = evalpipe_ingest::read_text(file).map_err(|cause| {
            Error::Input(format!("cannot read the pipeline {}: {cause}", file.display()))
        })?;
        let folder = file.parent().unwrap_or(Path::new(""));
        let pipeline =
            Pipeline::new(Document::parse(&file.display().to_string(), &text)?, folder, settings)?;
        Ok(Pipeline { file: Some(file.to_owned()), ..pipeline })
    }

    /// A pipeline from a value shaped like the file, as the command line and other programs make.
    pub fn from_value(value: Json, folder: &Path, settings: &[String]) -> Result<Pipeline> {
        Pipeline::new(Document::from_value(value), folder, settings)
    }

    fn new(mut document: Document, folder: &Path, settings: &[String]) -> Result<Pipeline> {
        settings.iter().try_for_each(|setting| document.set(setting))?;
        let env = load_env(folder)?;
        for secret in &document.secrets {
            env.secrets.add("pipeline", secret);
        }

        let mut checker = Checker::new(&document, Vec::new());
        let mut root = document.root.clone();
        environment::expand_all(&mut root, &mut Vec::new(), &env, &mut checker);
        environment::learn_secrets("", &root, &env);
        let Some(config) = checker.parse::<Config>(&[], root) else {
            return Err(checker.into_error(&env));
        };
        config.notify.check(&env, &mut checker);
        let rules = Rules::check(&config, &mut checker);
        let problems = checker.into_problems();
        Ok(Pipeline {
            config,
            rules,
            env,
            folder: folder.to_owned(),
            file: None,
            caller: None,
            document,
            problems,
        })
    }

    pub fn experiment(&self) -> String {
        let file = self.file.as_deref().or(self.config.data.path.as_deref().map(Path::new));
        let stem = file.and_then(Path::file_stem).map(|stem| stem.to_string_lossy().into_owned());
        let usable = |stem: &String| stem != "-" && !stem.contains(['*', '?']);
        self.config.name.clone().or(stem.filter(usable)).unwrap_or_else(|| "evalpipe".to_owned())
    }

    /// The file's text with its secrets masked, or the same for a pipeline that has no file.
    pub fn source(&self) -> String {
        self.env.redact(&self.document.source()).into_owned()
    }

    /// Whether `--set` gave this key.
    pub(crate) fn is_overridden(&self, path: &[&str]) -> bool {
        self.document.is_overridden(path)
    }

    /// Collects further mistakes, to be reported with those found so far.
    pub(crate) fn checker(&self) -> Checker<'_> {
        Checker::new(&self.document, self.problems.clone())
    }
}

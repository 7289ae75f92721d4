//! A pipeline, from its text to its specs.

use std::path::{Path, PathBuf};

use evalpipe_core::interface::IN_MEMORY;
use evalpipe_core::{Env, Error, Problem, Result, nearest};
use evalpipe_ingest::Source;
use evalpipe_prompt::Prompt;
use evalpipe_tracker::{SharedCache, Tracker};
use serde_json::Value as Json;

use crate::file::RowsConfig;
use crate::file::{Checker, Config, Document, Rules, expand_all, learn_secrets, load_env};
use crate::specs::{MetricSpec, PromptSource, VariantSpec, lower_metrics, lower_variants};

/// A pipeline file, read and lowered. Its mistakes are kept, and reported with those that planning finds.
#[derive(Clone)]
pub struct Pipeline {
    pub config: Config,
    pub rules: Rules,
    pub variants: Vec<VariantSpec>,
    pub metrics: Vec<MetricSpec>,
    /// The server that `[tracking]` or the environment names. Nothing has been sent to it.
    pub tracker: Option<Tracker>,
    /// With `.env` files, and knowing every secret that the pipeline uses.
    pub env: Env,
    /// What its paths are relative to.
    pub folder: PathBuf,
    pub file: Option<PathBuf>,
    /// Each `KEY=VALUE` that overrides the file, with stars in place of any secret.
    pub overrides: Vec<String>,
    /// For a copy of a project, the original's root and its own. Python then imports from the copy.
    pub moved: Option<[PathBuf; 2]>,
    document: Document,
    problems: Vec<Problem>,
}

impl Pipeline {
    /// Reads a pipeline file. Each of `settings` is a `KEY=VALUE` that overrides it.
    pub fn load(file: &Path, settings: &[String]) -> Result<Pipeline> {
        let text = evalpipe_ingest::read_text(file).map_err(|cause| {
            Error::Input(format!("cannot read the pipeline {}: {cause}. Name a pipeline or a data file, or write one with `evalpipe init`", file.display()))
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
        expand_all(&mut root, &mut Vec::new(), &env, &mut checker);
        learn_secrets("", &root, &env);
        let Some(config) = checker.parse::<Config>(&[], root) else {
            return Err(checker.into_error(&env));
        };
        config.notify.check(&env, &mut checker);
        let has_both =
            config.data.path.is_some() && matches!(config.data.rows, Some(RowsConfig::Inline(_)));
        if has_both && !document.is_overridden(&["data", "path"]) {
            checker.report_key(
                &["data", "path"],
                "the pipeline holds rows of its own. Keep either those or `path`",
            );
        }
        let rules = Rules::check(&config, &mut checker);
        let (variants, metrics) =
            (lower_variants(&config, &mut checker), lower_metrics(&config, &mut checker));
        let tracker = checker.accept(&["tracking"], Tracker::new(&config.tracking, &env)).flatten();
        let problems = checker.into_problems();
        let shown = |setting: &String| env.redact(&crate::mask_setting(setting)).into_owned();
        Ok(Pipeline {
            overrides: settings.iter().map(shown).collect(),
            config,
            rules,
            env,
            folder: folder.to_owned(),
            file: None,
            moved: None,
            variants,
            metrics,
            tracker,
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

    /// The variants with these names or keys, or all if none is given.
    pub fn variants_called(&self, wanted: &[String]) -> Result<Vec<VariantSpec>> {
        let mut checker = self.checker();
        let names = Vec::from_iter(self.variants.iter().map(|variant| variant.name.as_str()));
        if let Some(name) =
            wanted.iter().find(|name| !self.variants.iter().any(|variant| variant.is_called(name)))
        {
            let hint = match nearest(name, names.iter().copied()) {
                Some(meant) => format!("Did you mean `{meant}`?"),
                None if names.is_empty() => "The pipeline has none".to_owned(),
                None => format!("The variants are {}", names.join(", ")),
            };
            // A variant that has a mistake is not in the list.
            if checker.is_clean() {
                checker.report(&[], format!("there is no variant `{name}`. {hint}"));
            }
            return Err(checker.into_error(&self.env));
        }
        let is_wanted = |variant: &&VariantSpec| {
            wanted.is_empty() || wanted.iter().any(|name| variant.is_called(name))
        };
        Ok(self.variants.iter().filter(is_wanted).cloned().collect())
    }

    /// The judge cache that `cache` or the environment names, if either does.
    pub fn shared_cache(&self) -> Result<Option<SharedCache>> {
        let setting = self.config.cache.as_deref().map(|place| ("`cache`", place));
        let found =
            setting.or(self.env.get("EVALPIPE_CACHE").map(|place| ("EVALPIPE_CACHE", place)));
        let Some((name, place)) = found.filter(|(_, place)| !place.is_empty()) else {
            return Ok(None);
        };
        let cache = SharedCache::new(place, &self.experiment(), self.tracker.as_ref(), &self.env);
        cache.map(Some).map_err(|cause| Error::Input(format!("{name} {cause}")))
    }

    pub async fn prompt(&self, source: &PromptSource) -> Result<Prompt> {
        source.load(&self.folder, &self.env, self.tracker.as_ref()).await
    }

    /// The rows that stand in the pipeline itself, if there are any and no `path` replaces them.
    pub fn inline_rows(&self) -> Option<Source> {
        let (None, Some(RowsConfig::Inline(rows))) =
            (&self.config.data.path, &self.config.data.rows)
        else {
            return None;
        };
        let breaks = Vec::from_iter(self.document.text.match_indices('\n').map(|(at, _)| at));
        let placed = rows.iter().enumerate().map(|(position, row)| {
            let span = self.document.span(&["data", "rows", &position.to_string()], false);
            let line = span.map_or(position, |span| breaks.partition_point(|&at| at < span.start));
            (line as u64 + 1, Json::from(row.clone()).to_string())
        });
        let name =
            self.file.as_ref().map_or(IN_MEMORY.to_owned(), |file| file.display().to_string());
        Some(Source::of_rows(name, placed.collect()))
    }

    /// The name under which a run keeps its text.
    pub fn file_name(&self) -> &str {
        self.file.as_ref().and_then(|file| file.file_name()?.to_str()).unwrap_or("pipeline.toml")
    }

    /// Whether `--set` gave this key.
    pub fn is_overridden(&self, path: &[&str]) -> bool {
        self.document.is_overridden(path)
    }

    /// Collects further mistakes, to be reported with those found so far.
    pub fn checker(&self) -> Checker<'_> {
        Checker::new(&self.document, self.problems.clone())
    }
}

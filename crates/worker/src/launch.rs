//! What to start for a `python`, `node` or `command` key.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use evalpipe_config::{Pipeline, Program};
use evalpipe_core::{Env, Options};
use serde_json::{Value as Json, json};
use tokio::process::Command;

use crate::caller::Caller;

const PYTHON_WORKER: &str = include_str!("../../../python/evalpipe/_worker.py");
const PYTHON_TOOLS: &str = include_str!("../../../python/evalpipe/_tools.py");
const PYTHON_TRACING: &str = include_str!("../../../python/evalpipe/_tracing.py");
const NODE_WORKER: &str = include_str!("../node/worker.js");

/// Files beyond this size are programs or models, not sources to keep with a run.
const LARGEST_SOURCE: u64 = 1 << 20;

/// The language of a user's function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    Python,
    JavaScript,
}

#[derive(Clone)]
pub struct Launch {
    /// How messages name it.
    pub title: String,
    /// Present for one of our own workers, which says when it is ready and takes many rows at once.
    pub language: Option<Language>,
    /// The user's own files among a command's arguments.
    pub files: Vec<PathBuf>,
    /// The `args` table as it may be shown and stored.
    pub shown_args: Option<String>,
    pub env: Env,
    /// Present when the function lives in the calling program, so that nothing is started.
    pub caller: Option<Caller>,
    /// Where its processes send their spans, each under a path of its own.
    collector: Option<String>,
    program: PathBuf,
    arguments: Vec<String>,
    /// What one of our own workers is to load. It is the last argument.
    order: Option<Json>,
    folder: PathBuf,
}

impl Launch {
    pub fn new(program: &Program, pipeline: &Pipeline, caller: Option<&Caller>) -> Launch {
        let Pipeline { env, folder, .. } = pipeline;
        let launch = |title, program, arguments| Launch {
            title,
            program,
            arguments,
            language: None,
            collector: None,
            order: None,
            caller: None,
            shown_args: None,
            files: Vec::new(),
            env: env.clone(),
            folder: Path::new(".").join(folder),
        };
        let function = |language, target: &String, args: &Options, program, script: [&str; 2]| {
            let arguments = script.map(str::to_owned).into();
            Launch {
                order: Some(json!({"target": target, "args": args, "moved": pipeline.moved})),
                language: Some(language),
                shown_args: (!args.is_empty())
                    .then(|| env.redact(&json!(args).to_string()).into_owned()),
                ..launch(target.clone(), program, arguments)
            }
        };
        match program {
            Program::Python { target, args } => Launch {
                caller: caller.filter(|caller| caller.serves(target)).cloned(),
                ..function(
                    Language::Python,
                    target,
                    args,
                    interpreter(pipeline),
                    ["-c", PYTHON_WORKER],
                )
            },
            Program::Tools { target } => Launch {
                order: Some(
                    json!({"target": target, "tools": PYTHON_TOOLS, "moved": pipeline.moved}),
                ),
                ..function(
                    Language::Python,
                    target,
                    &Options::new(),
                    interpreter(pipeline),
                    ["-c", PYTHON_WORKER],
                )
            },
            Program::Node { target, args } => {
                let node = program_path(env.get("EVALPIPE_NODE").unwrap_or("node"), folder);
                function(Language::JavaScript, target, args, node, ["-e", NODE_WORKER])
            }
            Program::Command(words) => {
                let is_source = |path: &PathBuf| {
                    path.metadata()
                        .is_ok_and(|about| about.is_file() && about.len() <= LARGEST_SOURCE)
                };
                let names = words
                    .iter()
                    .enumerate()
                    .filter(|(at, word)| *at > 0 || Path::new(word).is_relative());
                let files = names.map(|(_, word)| folder.join(word)).filter(is_source).collect();
                let title = env.redact(&words.join(" ")).into_owned();
                Launch {
                    files,
                    ..launch(title, program_path(&words[0], folder), words[1..].to_vec())
                }
            }
        }
    }

    /// The same, with its spans going to the collector at this address.
    pub fn traced(mut self, collector: &str) -> Launch {
        if let (Some(order), Some(Language::Python)) = (&mut self.order, self.language) {
            order["tracing"] = PYTHON_TRACING.into();
        }
        Launch { collector: Some(collector.to_owned()), ..self }
    }

    /// The same for a variant's function, whose changes to its `state` argument are a part of its answer.
    pub fn returning_state(mut self) -> Launch {
        if let Some(order) = self.order.as_mut().filter(|order| order.get("tools").is_none()) {
            order["returns_state"] = true.into();
        }
        self
    }

    pub fn is_function(&self) -> bool {
        self.language.is_some()
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    /// `sender` tells this process's spans from others'.
    pub fn to_command(&self, sender: u64) -> Command {
        let mut command = Command::new(&self.program);
        command
            .args(&self.arguments)
            .args(self.order.iter().map(Json::to_string))
            .current_dir(&self.folder)
            .envs(self.env.iter())
            .kill_on_drop(true);
        if let Some(collector) = &self.collector {
            command.envs(tracing_variables(
                &format!("{collector}/{sender}"),
                self.language,
                &self.env,
            ));
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // Ctrl-C reaches the whole foreground group, and would pass for a crash of the row in hand.
        #[cfg(unix)]
        command.process_group(0);
        command
    }
}

/// What has OpenTelemetry's SDKs send every span, with its messages, to this address.
fn tracing_variables(
    address: &str,
    language: Option<Language>,
    env: &Env,
) -> Vec<(&'static str, String)> {
    let capture = if language == Some(Language::JavaScript) { "true" } else { "span_only" };
    let unless_set = [
        ("OTEL_TRACES_EXPORTER", "otlp"),
        ("OTEL_SEMCONV_STABILITY_OPT_IN", "gen_ai_latest_experimental"),
        ("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", capture),
    ];
    let fixed = [
        ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/protobuf"),
        ("OTEL_EXPORTER_OTLP_LOGS_PROTOCOL", "http/protobuf"),
        ("OTEL_TRACES_SAMPLER", "always_on"),
        ("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "100000"),
        ("OTEL_BSP_SCHEDULE_DELAY", "50"),
        ("OTEL_BLRP_SCHEDULE_DELAY", "50"),
    ];
    let plain = unless_set.into_iter().filter(|(name, _)| env.get(name).is_none()).chain(fixed);
    let endpoints = [
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", format!("{address}/v1/traces")),
        ("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", format!("{address}/v1/logs")),
    ];
    plain.map(|(name, value)| (name, value.to_owned())).chain(endpoints).collect()
}

/// A bare name is looked for on `PATH`; a path is relative to the pipeline.
fn program_path(program: &str, folder: &Path) -> PathBuf {
    if !program.contains(['/', '\\']) {
        return program.into();
    }
    std::path::absolute(folder.join(program)).unwrap_or_else(|_| program.into())
}

fn interpreter(pipeline: &Pipeline) -> PathBuf {
    let Pipeline { config, env, folder, .. } = pipeline;
    let inside = |environment: &str| {
        let root = std::path::absolute(folder.join(environment)).ok()?;
        ["bin/python", "Scripts/python.exe", "python.exe"]
            .iter()
            .map(|name| root.join(name))
            .find(|path| path.is_file())
    };
    if let Some(named) = config.interpreter.as_deref().or(env.get("EVALPIPE_PYTHON")) {
        return inside(named).unwrap_or_else(|| program_path(named, folder));
    }
    let environments = [env.get("VIRTUAL_ENV"), Some(".venv"), env.get("CONDA_PREFIX")];
    let usual = if cfg!(windows) { "python" } else { "python3" };
    environments.into_iter().flatten().find_map(inside).unwrap_or_else(|| usual.into())
}

//! What to start for a `python`, `node` or `command` key.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use evalpipe_config::{Pipeline, Program};
use evalpipe_core::{Env, Options};
use serde_json::json;
use tokio::process::Command;

use crate::caller::Caller;

const PYTHON_WORKER: &str = include_str!("../../../python/evalpipe/_worker.py");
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
    program: PathBuf,
    arguments: Vec<String>,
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
            caller: None,
            shown_args: None,
            files: Vec::new(),
            env: env.clone(),
            folder: Path::new(".").join(folder),
        };
        let function = |language, target: &String, args: &Options, program, script: [&str; 2]| {
            let order =
                json!({"target": target, "args": args, "moved": pipeline.moved}).to_string();
            let arguments = vec![script[0].to_owned(), script[1].to_owned(), order];
            Launch {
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

    pub fn is_function(&self) -> bool {
        self.language.is_some()
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    pub fn to_command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command
            .args(&self.arguments)
            .current_dir(&self.folder)
            .envs(self.env.iter())
            .kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // Ctrl-C reaches the whole foreground group, and would pass for a crash of the row in hand.
        #[cfg(unix)]
        command.process_group(0);
        command
    }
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

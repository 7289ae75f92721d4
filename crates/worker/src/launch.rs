//! What to start for a `python` or `command` key.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use evalpipe_config::{Pipeline, Program};
use evalpipe_core::Env;
use serde_json::json;
use tokio::process::Command;

use crate::caller::Caller;

const PYTHON_WORKER: &str = include_str!("../../../python/evalpipe/_worker.py");

/// Files beyond this size are programs or models, not sources to keep with a run.
const LARGEST_SOURCE: u64 = 1 << 20;

#[derive(Clone)]
pub struct Launch {
    /// How messages name it.
    pub title: String,
    /// Whether it is our Python worker, which says when it is ready and takes many rows at once.
    pub is_python: bool,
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
            is_python: false,
            caller: None,
            shown_args: None,
            files: Vec::new(),
            env: env.clone(),
            folder: Path::new(".").join(folder),
        };
        match program {
            Program::Python { target, args } => {
                let order = json!({"target": target, "args": args}).to_string();
                Launch {
                    is_python: true,
                    caller: caller.filter(|caller| caller.serves(target)).cloned(),
                    shown_args: (!args.is_empty())
                        .then(|| env.redact(&json!(args).to_string()).into_owned()),
                    ..launch(
                        target.clone(),
                        interpreter(pipeline),
                        vec!["-c".to_owned(), PYTHON_WORKER.to_owned(), order],
                    )
                }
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

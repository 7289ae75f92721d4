//! What to start for a `python` or `command` key.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use evalpipe_core::{Env, OptionError, Options};
use serde_json::json;
use tokio::process::Command;

use crate::{Caller, Pipeline};

const PYTHON_WORKER: &str = include_str!("../../../../python/evalpipe/_worker.py");

/// Files beyond this size are programs or models, not sources to keep with a run.
const LARGEST_SOURCE: u64 = 1 << 20;

#[derive(Clone)]
pub(crate) struct Launch {
    /// How messages name it.
    pub title: String,
    /// Whether it is our Python worker, which says when it is ready and takes many rows at once.
    pub is_python: bool,
    /// The user's own files among a command's arguments.
    pub files: Vec<PathBuf>,
    pub env: Env,
    /// Present when the function lives in the calling program, so that nothing is started.
    pub caller: Option<Caller>,
    program: PathBuf,
    arguments: Vec<String>,
    folder: PathBuf,
}

impl Launch {
    pub fn python(
        target: &str,
        args: &Options,
        pipeline: &Pipeline,
    ) -> Result<Launch, OptionError> {
        if !target
            .rsplit_once(':')
            .is_some_and(|(source, name)| !source.is_empty() && !name.is_empty())
        {
            return Err(OptionError::at("python", "name a function, as in `metrics.py:my_metric`"));
        }
        let request = json!({"target": target, "args": args}).to_string();
        let arguments = vec!["-c".to_owned(), PYTHON_WORKER.to_owned(), request];
        Ok(Launch {
            is_python: true,
            caller: pipeline.caller.clone().filter(|caller| caller.serves(target)),
            ..Launch::new(target.to_owned(), interpreter(pipeline), arguments, pipeline)
        })
    }

    pub fn command(words: &[String], pipeline: &Pipeline) -> Result<Launch, OptionError> {
        let (program, arguments) = words
            .split_first()
            .ok_or(OptionError::at("command", "name a program, as in `[\"node\", \"lint.js\"]`"))?;
        let is_source = |path: &PathBuf| {
            path.metadata().is_ok_and(|about| about.is_file() && about.len() <= LARGEST_SOURCE)
        };
        let own =
            words.iter().enumerate().filter(|(at, word)| *at > 0 || Path::new(word).is_relative());
        let files = own.map(|(_, word)| pipeline.folder.join(word)).filter(is_source).collect();
        let title = pipeline.env.redact(&words.join(" ")).into_owned();
        Ok(Launch {
            files,
            ..Launch::new(
                title,
                program_path(program, &pipeline.folder),
                arguments.to_vec(),
                pipeline,
            )
        })
    }

    fn new(title: String, program: PathBuf, arguments: Vec<String>, pipeline: &Pipeline) -> Launch {
        let folder = Path::new(".").join(&pipeline.folder);
        Launch {
            title,
            is_python: false,
            caller: None,
            files: Vec::new(),
            env: pipeline.env.clone(),
            program,
            arguments,
            folder,
        }
    }

    /// The `args` table as it may be shown and stored; `None` if it is empty.
    pub fn secret_free(&self, args: &Options) -> Option<String> {
        (!args.is_empty()).then(|| self.env.redact(&json!(args).to_string()).into_owned())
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

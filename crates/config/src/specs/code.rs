//! The user's function or program, as a metric or a variant's step.

use std::time::Duration;

use evalpipe_core::{OptionError, Options};

#[derive(Clone, Debug)]
pub struct CodeSpec {
    pub program: Program,
    /// The deadline of one call.
    pub timeout: Duration,
    pub concurrency: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Program {
    /// `target` is `file.py:name` or `module:name`.
    Python { target: String, args: Options },
    /// `target` is `file.js:name` or `package:name`.
    Node { target: String, args: Options },
    /// An agent's tools: `file.py` or `file.py:Class`.
    Tools { target: String },
    /// A program and its arguments.
    Command(Vec<String>),
}

const NODE_EXTENSIONS: [&str; 8] = ["js", "mjs", "cjs", "jsx", "ts", "mts", "cts", "tsx"];

impl Program {
    pub(super) fn lower(
        python: Option<String>,
        node: Option<String>,
        args: Options,
        command: Vec<String>,
    ) -> Result<Program, OptionError> {
        let names_function = |target: &str| {
            target
                .rsplit_once(':')
                .is_some_and(|(source, name)| !source.is_empty() && !name.is_empty())
        };
        match (python, node, command.is_empty()) {
            (Some(target), None, true) if names_function(&target) => {
                Ok(Program::Python { target, args })
            }
            (Some(_), None, true) => {
                Err(OptionError::at("python", "name a function, as in `metrics.py:my_metric`"))
            }
            (None, Some(file), true) if Program::is_node_file(&file) => {
                Ok(Program::Node { target: format!("{file}:default"), args })
            }
            (None, Some(target), true) if names_function(&target) => {
                Ok(Program::Node { target, args })
            }
            (None, Some(_), true) => {
                Err(OptionError::at("node", "name a function, as in `metrics.js:myMetric`"))
            }
            (None, None, true) => {
                Err(OptionError::at("command", "name a program, as in `[\"ruby\", \"lint.rb\"]`"))
            }
            (None, None, false) if args.is_empty() => Ok(Program::Command(command)),
            (None, None, false) => {
                Err(OptionError::at("args", "a `command` takes its arguments in its own list"))
            }
            _ => Err(OptionError::general("give only one of `python`, `node` and `command`")),
        }
    }

    /// Whether the name is that of a JavaScript or TypeScript file.
    pub fn is_node_file(name: &str) -> bool {
        name.rsplit_once('.').is_some_and(|(_, extension)| NODE_EXTENSIONS.contains(&extension))
            && !name.rsplit(['/', '\\']).next().is_some_and(|last| last.contains(':'))
    }

    /// The key that names it in the pipeline.
    pub fn key(&self) -> &'static str {
        match self {
            Program::Python { .. } => "python",
            Program::Node { .. } => "node",
            Program::Tools { .. } => "tools",
            Program::Command(_) => "command",
        }
    }
}

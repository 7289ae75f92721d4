//! The `tools` of a prompt, lowered.

use std::time::Duration;

use evalpipe_core::OptionError;
use indexmap::IndexMap;

use super::{CodeSpec, Program};
use crate::file::{CannedTool, ToolsConfig, VariantConfig};

const DEFAULT_STEPS: usize = 10;
const MOST_STEPS: usize = 1000;
const DEFAULT_CONCURRENCY: usize = 64;

/// What a tool loop may call, and for how long.
#[derive(Clone, Debug)]
pub struct ToolsSpec {
    /// The Python file that has them.
    pub code: Option<CodeSpec>,
    pub canned: IndexMap<String, CannedTool>,
    /// The most model calls in one try.
    pub max_steps: usize,
}

impl ToolsSpec {
    pub(super) fn lower(
        table: &VariantConfig,
        timeout: Duration,
    ) -> Result<Option<ToolsSpec>, OptionError> {
        let max_steps = table.max_steps.unwrap_or(DEFAULT_STEPS);
        if !(1..=MOST_STEPS).contains(&max_steps) {
            return Err(OptionError::at("max_steps", format!("must be from 1 to {MOST_STEPS}")));
        }
        let mut spec = ToolsSpec { code: None, canned: IndexMap::new(), max_steps };
        match &table.tools {
            None | Some(ToolsConfig::OfRow(false)) if table.max_steps.is_some() => {
                return Err(OptionError::at("max_steps", "this needs `tools`"));
            }
            None | Some(ToolsConfig::OfRow(false)) => return Ok(None),
            Some(ToolsConfig::OfRow(true)) => {}
            Some(ToolsConfig::Canned(tools)) => spec.canned.clone_from(tools),
            Some(ToolsConfig::Python(target)) => {
                let is_python = |file: &str| file.to_lowercase().ends_with(".py");
                if !is_python(target)
                    && !target.rsplit_once(':').is_some_and(|(file, _)| is_python(file))
                {
                    return Err(OptionError::at(
                        "tools",
                        "name a Python file, as in `tools.py` or `tools.py:Shop`",
                    ));
                }
                let concurrency = table.concurrency.or(Some(DEFAULT_CONCURRENCY));
                spec.code = Some(CodeSpec {
                    program: Program::Tools { target: target.clone() },
                    timeout,
                    concurrency,
                });
            }
        }
        Ok(Some(spec))
    }
}

//! How a message names an option: as a flag, or as the argument of the Python call that led to it.

use std::sync::OnceLock;

use crate::Role;

/// What messages call rows that a program passed from memory.
pub const IN_MEMORY: &str = "`data`";

static CURRENT: OnceLock<(Interface, Option<String>)> = OnceLock::new();

/// What the user called.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Interface {
    #[default]
    CommandLine,
    /// A function of the Python package that takes a pipeline file.
    Python,
    /// Its `evaluate`, which has no pipeline file to give advice about.
    Evaluate,
}

impl Interface {
    /// Sets it for this process. `scratch_file` holds rows that the user passed from memory.
    pub fn announce(self, scratch_file: Option<String>) {
        CURRENT.get_or_init(|| (self, scratch_file));
    }

    pub fn current() -> Interface {
        CURRENT.get().map(|(interface, _)| *interface).unwrap_or_default()
    }

    fn spell(self, name: &str, value: Option<&str>) -> String {
        let argument = match (name, self) {
            ("out", Interface::Evaluate) => "output_path".to_owned(),
            ("set", _) => "settings".to_owned(),
            ("variant", _) => "variants".to_owned(),
            _ => name.replace('-', "_"),
        };
        match (self, name, value) {
            (Interface::CommandLine, _, None) => format!("--{name}"),
            (Interface::CommandLine, _, Some(value)) => format!("--{name} {value}"),
            (_, "resume", None) => "resume=True".to_owned(),
            (_, _, None) => argument,
            (_, "input", Some(value)) => value.to_owned(),
            (_, "set", Some(setting)) if let Some((key, value)) = setting.split_once('=') => {
                format!("{argument}={{\"{key}\": \"{value}\"}}")
            }
            (_, _, Some(value)) => format!("{argument}=\"{value}\""),
        }
    }
}

/// An option, in backticks: `--early-stop`, or `early_stop` in Python.
pub fn option(name: &str) -> String {
    format!("`{}`", Interface::current().spell(name, None))
}

/// The same with a value.
pub fn option_with(name: &str, value: &str) -> String {
    format!("`{}`", Interface::current().spell(name, Some(value)))
}

/// The `run` command with these options, in backticks.
pub fn run_with(options: &[(&str, Option<&str>)]) -> String {
    let interface = Interface::current();
    let spelled = Vec::from_iter(options.iter().map(|(name, value)| interface.spell(name, *value)));
    match interface {
        Interface::CommandLine => format!("`run {}`", spelled.join(" ")),
        _ => format!("`run({})`", spelled.join(", ")),
    }
}

/// How to say that a role is at this column or path.
pub fn column_setting(role: Role, path: &str) -> String {
    match Interface::current() {
        Interface::Evaluate => format!("`columns={{\"{role}\": \"{path}\"}}`"),
        _ => {
            let setting = option_with("set", &format!("data.columns.{role}={path}"));
            format!("`columns = {{ {role} = \"{path}\" }}` under [data], or {setting}")
        }
    }
}

/// What messages call a data file.
pub fn shown_path(path: &str) -> &str {
    let is_scratch = CURRENT.get().is_some_and(|(_, scratch)| scratch.as_deref() == Some(path));
    if is_scratch { IN_MEMORY } else { path }
}

/// What a data file's numbers count.
pub fn line_word(file: &str) -> &'static str {
    if shown_path(file) == IN_MEMORY { "row" } else { "line" }
}

#[cfg(test)]
mod tests {
    use super::Interface::{CommandLine, Evaluate, Python};

    #[test]
    fn an_option_is_spelled_as_the_caller_writes_it() {
        for (interface, name, value, expected) in [
            (CommandLine, "early-stop", None, "--early-stop"),
            (Python, "early-stop", None, "early_stop"),
            (Python, "shard", Some("1/2"), "shard=\"1/2\""),
            (Python, "set", Some("a.b=c"), "settings={\"a.b\": \"c\"}"),
            (Evaluate, "out", None, "output_path"),
            (Evaluate, "resume", None, "resume=True"),
        ] {
            assert_eq!(interface.spell(name, value), expected);
        }
    }
}

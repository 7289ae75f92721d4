use clap::Args;
use evalpipe_config::catalog;
use evalpipe_config::catalog::Entry;
use evalpipe_core::{Error, Result};
use evalpipe_report::terminal::{BOLD, Page};

use crate::terminal::{print, print_json};

#[derive(Args)]
pub struct Metrics {
    /// Describe this metric and its options
    name: Option<String>,
    /// Print a built-in judge's prompt file, to edit and use as your own
    #[arg(long, requires = "name")]
    export: bool,
    /// Print JSON, with each metric's options as a JSON Schema
    #[arg(long)]
    json: bool,
    /// Print the reference page
    #[arg(long, conflicts_with = "name")]
    markdown: bool,
}

impl Metrics {
    pub fn run(self) -> Result<()> {
        match self.name.as_deref().map(catalog::find).transpose().map_err(Error::Input)? {
            None if self.json => print_json(&catalog::entries().collect::<Vec<_>>()),
            None if self.markdown => print(&catalog::reference_page()),
            None => print(&list()),
            Some(entry) if self.export => {
                let no_prompt = || {
                    Error::Input(format!(
                        "`{}` is not a judge, so it has no prompt file",
                        entry.name
                    ))
                };
                print(evalpipe_judge::builtin_source(entry.name).ok_or_else(no_prompt)?)
            }
            Some(entry) if self.json => print_json(&entry),
            Some(entry) => print(&describe(&entry)),
        }
    }
}

fn list() -> String {
    let mut page = Page::default();
    for (group, entries) in catalog::groups() {
        page.heading(group);
        for entry in entries {
            let options: Vec<_> =
                entry.option_help().into_iter().map(|option| option.name).collect();
            let options = if options.is_empty() {
                String::new()
            } else {
                format!(" Options: {}.", options.join(", "))
            };
            page.wrapped(
                &format!("  {:<22} ", entry.name),
                &format!("{} Reads {}.{options}", entry.summary(), entry.input_names()),
            );
        }
    }
    page.gap();
    page.line("`evalpipe metrics NAME` describes one.");
    page.finish()
}

fn describe(entry: &Entry) -> String {
    let mut page = Page::default();
    page.heading(&entry.names().collect::<Vec<_>>().join(", "));
    for paragraph in entry.docs.trim().split("\n\n") {
        page.wrapped("", &paragraph.replace('\n', " "));
        page.gap();
    }
    page.wrapped("Reads    ", &entry.input_names());
    page.wrapped("Gives    ", entry.range);
    page.line(&format!("Example  {} = {}", entry.name, entry.example));
    for option in entry.option_help() {
        page.gap();
        page.line(&format!("{BOLD}{}{BOLD:#}: {}", option.name, option.values));
        page.wrapped("  ", &option.help);
    }
    page.finish()
}

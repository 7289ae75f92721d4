//! The `evalpipe` command: arguments, terminal output and exit codes. The work is in other crates.

mod commands;
mod render;
mod terminal;

use std::process::ExitCode;

use clap::Parser;
use evalpipe_core::interface::Interface;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let variable = |name| std::env::var(name).ok();
    let interface = match variable("EVALPIPE_INTERFACE").as_deref() {
        Some("python") => Interface::Python,
        Some("evaluate") => Interface::Evaluate,
        _ => Interface::CommandLine,
    };
    interface.announce(variable("EVALPIPE_ROWS_IN_MEMORY"));
    let code = match commands::Cli::try_parse() {
        Ok(cli) => {
            terminal::session(cli.verbosity(), async |progress| cli.command.run(progress).await)
        }
        Err(mistake) => terminal::refuse_arguments(&mistake),
    };
    ExitCode::from(code as u8)
}

//! The `evalpipe` command: arguments, terminal output and exit codes. The work is in other crates.

mod commands;
mod render;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let cli = commands::Cli::parse();
    ExitCode::from(
        terminal::session(cli.verbosity(), async |watch| cli.command.run(watch).await) as u8
    )
}

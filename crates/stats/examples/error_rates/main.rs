//! Prints the error rates in `docs/statistics.md`, from seeded simulations of the real code.
//!
//! An argument keeps only the scenarios whose name or table contains it.

mod commands;
mod scenarios;
mod synthetic;
mod trials;

use std::io::{Result, Write, stdout};

fn main() -> Result<()> {
    let filter = std::env::args().nth(1).unwrap_or_default();
    let mut out = stdout();
    for (title, scenarios) in scenarios::SECTIONS {
        writeln!(out, "\n| {title} | Measured | Trials | Required |\n|---|---|---|---|")?;
        for scenario in scenarios
            .iter()
            .filter(|scenario| scenario.name.contains(&filter) || title.contains(&filter))
        {
            let percent = 100.0 * scenario.rate(scenario.trials);
            let scenarios::Scenario { name, trials, required, .. } = scenario;
            writeln!(out, "| {name} | {percent:.1}% | {trials} | {required:?} |")?;
        }
    }
    writeln!(out, "\n| Extra calls when nothing changed | Measured | Trials |\n|---|---|---|")?;
    for (name, trial) in scenarios::EXTRA_CALLS.iter().filter(|(name, _)| name.contains(&filter)) {
        writeln!(out, "| {name} | {:.1}% | 1000 |", 100.0 * scenarios::mean_of(*trial, 1_000))?;
    }
    Ok(())
}

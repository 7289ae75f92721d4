//! Scores a JSON Lines file with built-in metrics, for `benchmarks/code_metrics.py`.
//!
//! usage: score FILE PASSES NAME OPTIONS_JSON [NAME OPTIONS_JSON]...
//!
//! Prints each row's scores from the last pass. The caller takes the CPU time of two runs with
//! different numbers of passes, so that reading the file and printing cancel out.

use std::error::Error;
use std::hint::black_box;
use std::io::Write;
use std::path::Path;

use evalpipe_core::{Options, Row};
use evalpipe_metrics::{BUILTINS, Workspace};

// The allocator of the `evalpipe` binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [file, passes, specs @ ..] = &arguments[..] else {
        return Err("usage: score FILE PASSES NAME OPTIONS_JSON...".into());
    };
    let mut metrics = Vec::new();
    for [name, options] in specs.as_chunks().0 {
        let builtin =
            BUILTINS.iter().find(|builtin| builtin.name == name).ok_or("unknown metric")?;
        metrics.push((builtin.build)(&serde_json::from_str(options)?, Path::new("."))?);
    }
    let mut rows = Vec::new();
    for line in std::fs::read_to_string(file)?.lines() {
        rows.push(Row::from_object(&serde_json::from_str::<Options>(line)?));
    }

    let mut scores = Vec::new();
    for _ in 0..passes.parse()? {
        let mut workspace = Workspace::default();
        scores.clear();
        for row in &rows {
            workspace.next_row();
            let outcomes = metrics.iter().map(|metric| metric.score(row, &mut workspace));
            scores.extend(outcomes.map(|outcome| black_box(outcome).number()));
        }
    }
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(&scores)?)?)
}

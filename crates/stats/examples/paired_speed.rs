//! Prints the seconds that comparing synthetic runs takes. `benchmarks/paired_test.py` runs it.
//!
//! Arguments: the rows, the number of plain metrics, and the number of corpus BLEU metrics.

#[path = "error_rates/synthetic.rs"]
#[expect(dead_code, reason = "the simulations use the rest")]
mod synthetic;

use std::error::Error;
use std::hint::black_box;
use std::io::{Write, stdout};
use std::time::Instant;

use evalpipe_stats::compare;
use synthetic::{Column, Source, as_counts, bleu_metric, rating_metric};

fn main() -> Result<(), Box<dyn Error>> {
    let sizes: Vec<usize> =
        std::env::args().skip(1).map(|n| n.parse()).collect::<Result<_, _>>()?;
    let [rows, plain, corpus] = sizes[..] else {
        return Err("usage: paired_speed ROWS PLAIN_METRICS CORPUS_METRICS".into());
    };
    let mut source = Source::new(1);
    let mut seconds = 0.0;
    let mut time = |metric: evalpipe_stats::Paired| {
        let start = Instant::now();
        black_box(compare(&metric, None, 1));
        seconds += start.elapsed().as_secs_f64();
    };
    for _ in 0..plain {
        let runs: [Column; 2] =
            [(); 2].map(|()| (0..rows).map(|_| Some(source.uniform())).collect());
        time(rating_metric(&runs[0], &runs[1]));
    }
    for _ in 0..corpus {
        let runs = [(); 2].map(|()| source.bleu_run(rows, 0.7));
        time(bleu_metric(&as_counts(&runs[0]), &as_counts(&runs[1])));
    }
    Ok(writeln!(stdout(), "{seconds}")?)
}

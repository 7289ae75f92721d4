//! The simulations of the `error_rates` example, with a twentieth of the trials.

use std::path::Path;

use evalpipe_stats::{corrected_mean, shuffled};
use serde_json::Value as Json;

use crate::scenarios::{EXTRA_CALLS, SECTIONS, mean_of};
use crate::synthetic::{Column, Source};

#[test]
fn every_method_keeps_its_rate_within_sampling_error() {
    for scenario in SECTIONS.iter().flat_map(|(_, scenarios)| *scenarios) {
        let trials = scenario.trials / 20;
        let rate = scenario.rate(trials);
        let nearest = rate.clamp(*scenario.required.start(), *scenario.required.end());
        let error = (nearest * (1.0 - nearest) / trials as f64).sqrt();
        assert!((rate - nearest).abs() <= 3.0 * error, "{}: {rate}", scenario.name);
    }
}

#[test]
fn nothing_changed_costs_few_extra_calls() {
    for (name, trial) in &EXTRA_CALLS[..5] {
        assert!(mean_of(*trial, 50) < 0.3, "{name}");
    }
}

/// The values of `field` for SummEval's summaries, where the files are at hand.
fn summeval(extension: &str, field: &str) -> Option<Vec<f64>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/cases/texts");
    let mut values = Vec::new();
    for system in ["m9", "m11", "m22"] {
        let text = std::fs::read_to_string(folder.join(format!("summeval-{system}.{extension}")));
        for line in text.ok()?.lines() {
            values.push(serde_json::from_str::<Json>(line).unwrap()[field].as_f64().unwrap());
        }
    }
    Some(values)
}

#[test]
#[ignore = "reads ../shared"]
fn the_corrected_mean_covers_human_ratings_of_summaries() {
    let rouge = summeval("expected.jsonl", "rouge1").expect("../shared has the file");
    for aspect in ["coherence", "consistency", "fluency", "relevance"] {
        let ratings = summeval("jsonl", &format!("human_{aspect}")).unwrap();
        let truth = ratings.iter().sum::<f64>() / ratings.len() as f64;
        let mut source = Source::new(1);
        let mut covers = || {
            let mut any_row = || source.seed() as usize % ratings.len();
            let rows: Vec<usize> = (0..1_000).map(|_| any_row()).collect();
            let judge: Column = rows.iter().map(|&row| Some(1.0 + 4.0 * rouge[row])).collect();
            let mut human = vec![None; rows.len()];
            for &at in &shuffled(rows.len(), source.seed())[..100] {
                human[at] = Some(ratings[rows[at]]);
            }
            corrected_mean(&human, &judge).unwrap().ci.unwrap().contains(truth)
        };
        let coverage = (0..4_000).filter(|_| covers()).count() as f64 / 4_000.0;
        assert!((0.93..=0.97).contains(&coverage), "{aspect}: {coverage}");
    }
}

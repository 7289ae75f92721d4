//! Trials of whole commands and schedules: looks, pooled baselines and confirming reruns.

use evalpipe_stats::*;

use super::synthetic::{Column, Source};

const MAX_DROP: f64 = 0.02;

/// An application that passes each row with the same chance, which is the noisiest case.
#[derive(Clone, Copy)]
pub struct App {
    rate: f64,
    rows: usize,
    can_be_asked: bool,
    /// Whether asking again gives the same answers.
    is_steady: bool,
}

impl App {
    pub const fn passing(rate: f64) -> App {
        App { rate, rows: 100, can_be_asked: true, is_steady: false }
    }

    pub const fn recorded(self) -> App {
        App { can_be_asked: false, ..self }
    }

    pub const fn steady(self) -> App {
        App { is_steady: true, ..self }
    }

    pub const fn on_rows(self, rows: usize) -> App {
        App { rows, ..self }
    }

    /// Adds tries until there are this many.
    fn ask(self, source: &mut Source, tries: &mut Vec<Column>, wanted: usize) {
        while tries.len() < wanted {
            let fresh = (0..self.rows).map(|_| Some(source.pass(self.rate))).collect();
            tries.push(tries.first().filter(|_| self.is_steady).cloned().unwrap_or(fresh));
        }
    }
}

fn with_gate<T>(baseline: &[Column], candidate: &[Column], then: impl FnOnce(&DropGate) -> T) -> T {
    let [baseline, candidate] = [baseline, candidate]
        .map(|tries| Vec::from_iter(tries.iter().map(|attempt| attempt as &dyn Values)));
    then(&DropGate {
        baseline: &baseline,
        candidate: &candidate,
        statistic: Statistic::Mean,
        higher_is_better: true,
        scale: Some(Scale(0.0, 1.0)),
        included: None,
        max_drop: MAX_DROP,
    })
}

/// One variant's run: its result and its tries. A baseline that is a variant is asked again too.
fn run(
    source: &mut Source,
    app: App,
    baseline: &mut Vec<Column>,
    baseline_variant: Option<App>,
    policy: Policy,
) -> (DropResult, Vec<Column>) {
    let (mut look, mut tries) = (Look::first(app.can_be_asked), Vec::new());
    loop {
        app.ask(source, &mut tries, look.tries());
        let mut used = baseline.len();
        if let Some(variant) = baseline_variant {
            variant.ask(source, baseline, look.tries());
            used = look.tries();
        }
        let mut gates = DropGates::new(None, source.seed());
        with_gate(&baseline[..used], &tries, |gate| gates.add(gate));
        let result = gates.decide(policy, look)[0];
        match look.next().filter(|_| result.reason == DropReason::NeedsMoreTries) {
            Some(next) => look = next,
            None => return (result, tries),
        }
    }
}

/// Whether all pass against the first, and the passes over the rows that this took.
fn compare_variants(source: &mut Source, app: App, variants: usize) -> (bool, usize) {
    let (mut first, mut passes, mut all_pass) = (Vec::new(), 0, true);
    for _ in 1..variants {
        let (result, tries) =
            run(source, app, &mut first, Some(app), Policy::DEFAULT.split(variants - 1));
        all_pass &= result.reason.outcome() == Outcome::Passed;
        passes += tries.len();
    }
    (all_pass, passes + first.len())
}

pub fn variants_alarm(source: &mut Source, app: App, variants: usize) -> bool {
    !compare_variants(source, app, variants).0
}

pub fn extra_calls_of_variants(source: &mut Source, app: App, variants: usize) -> f64 {
    compare_variants(source, app, variants).1 as f64 / variants as f64 - 1.0
}

pub fn detectable_is_caught(source: &mut Source, app: App) -> bool {
    let mut against_new_baseline = |candidate| {
        let mut baseline = Vec::new();
        app.ask(source, &mut baseline, 1);
        run(source, candidate, &mut baseline, None, Policy::DEFAULT).0
    };
    let drop = against_new_baseline(app).detectable.unwrap();
    against_new_baseline(App { rate: app.rate - drop, ..app }).reason.outcome() == Outcome::Failed
}

/// A history of runs, each held to the baseline that the earlier ones left.
struct History {
    pool: Pool<Column>,
    is_scheduled: bool,
    passes: usize,
}

impl History {
    fn new(source: &mut Source, app: App, is_scheduled: bool) -> History {
        let mut first = Vec::new();
        app.ask(source, &mut first, 1);
        History { pool: Pool::of(first.remove(0)), is_scheduled, passes: 1 }
    }

    fn next(&mut self, source: &mut Source, app: App) -> Outcome {
        let mut baseline = self.pool.runs.clone();
        let policy = if self.is_scheduled {
            Policy::SCHEDULED.for_night(Some(baseline.len()))
        } else {
            Policy::DEFAULT
        };
        let (mut result, mut tries) = run(source, app, &mut baseline, None, policy);
        self.passes += tries.len();
        if result.reason.outcome() == Outcome::Failed && self.is_scheduled && app.can_be_asked {
            (result, tries) = run(source, app, &mut baseline, None, policy);
            self.passes += tries.len();
        }
        if result.reason.outcome() == Outcome::Passed {
            let has_room = baseline.len() < Pool::<Column>::capacity(app.rows);
            let shift = |rising: &[Column]| {
                let candidate = [&tries[..1], rising].concat();
                Ok::<_, ()>(with_gate(&baseline, &candidate, |gate| {
                    Shift::of(gate, None, source.seed())
                }))
            };
            self.pool.advance(tries[0].clone(), has_room, shift).unwrap();
        }
        result.reason.outcome()
    }
}

pub fn nth_run_alarms(source: &mut Source, app: App, run: usize) -> bool {
    let mut history = History::new(source, app, false);
    (1..run).map(|_| history.next(source, app)).last() != Some(Outcome::Passed)
}

pub fn month_alarms(source: &mut Source, app: App) -> bool {
    let mut history = History::new(source, app, true);
    (0..30).any(|_| history.next(source, app) != Outcome::Passed)
}

pub fn extra_calls_of_month(source: &mut Source, app: App) -> f64 {
    let mut history = History::new(source, app, true);
    for _ in 1..30 {
        history.next(source, app);
    }
    history.passes as f64 / 30.0 - 1.0
}

/// Whether a gate fails on the nights with these pass rates, which follow six steady ones.
pub fn change_alarms(source: &mut Source, app: App, rates: &[f64]) -> bool {
    let mut history = History::new(source, app, true);
    for _ in 1..6 {
        history.next(source, app);
    }
    rates.iter().any(|&rate| history.next(source, App { rate, ..app }) == Outcome::Failed)
}

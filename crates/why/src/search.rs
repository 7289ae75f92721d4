//! The experiments, on whatever gives scores: which to make next, and when to stop.

use std::collections::BTreeMap;

use evalpipe_core::Error;

use crate::effect::{Effect, Moments};
use crate::sample::{Pair, Sample, Try, in_turn};

pub(crate) const MOST_LOOKS: usize = 4;
/// A drift is measured between two groups of rows, which takes more tries than a paired test.
const DRIFT_LOOKS: [usize; MOST_LOOKS] = [1, 2, 4, 7];
const MIRROR_SIZE: usize = 16;
/// A probe adds this many tries at a time, until they agree or it has asked so many times.
pub(crate) const PROBE_SIZE: usize = 6;
const MOST_PROBE_ROUNDS: usize = 4;
const GLANCE_SIZE: usize = 3;
const MOST_OF_A_FALL: f64 = 0.6;
/// A version is asked about a few steady rows, and about more if it spoils them all.
pub(crate) const CONTROLS: [usize; 2] = [3, 8];
/// Probes and controls have tries of their own, so that their luck does not reach a test.
const PROBE_TRIES: usize = 1000;
const CONTROL_TRIES: usize = 2000;

/// One of the two runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
pub(crate) enum Side {
    Baseline,
    Candidate,
}

/// A version of the application, by its number.
pub(crate) type Point = usize;

/// Where fresh scores come from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Arm {
    /// A run's stored responses, scored again.
    Rescored(Side),
    /// A version, asked about the rows as one of the runs had them.
    Asked(Point, Side),
}

/// Why a search cannot go on.
#[derive(Debug)]
pub(crate) enum Stop {
    /// A budget or an outage.
    Halted(String),
    Failed(Error),
}

/// A score for each try, turned so that higher is better.
pub(crate) type Scores = Vec<Option<f64>>;

/// What a search makes its experiments on.
pub(crate) trait Bench {
    /// `None` if the version cannot run. A try that was made before is not paid for again.
    fn measure(
        &mut self,
        arm: Arm,
        tries: &[Try],
    ) -> impl Future<Output = Result<Option<Scores>, Stop>>;
}

/// What a search has seen, in order.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    /// Two arms were compared, or one with the stored scores.
    Tested(Option<Arm>, Arm, Effect),
    Probed(Point, Effect),
    BreaksOtherRows(Point),
}

/// The part of a chain of versions in which the score falls. Its ends are places in the chain.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub from: usize,
    pub to: usize,
    pub effect: Effect,
}

pub(crate) struct Search<'a, B> {
    pub bench: B,
    pub events: Vec<Event>,
    /// Whether steady rows stay steady in the run's own version, and so can show a broken one.
    pub has_controls: bool,
    sample: &'a Sample,
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Stop {
        match error.into() {
            Error::Unreachable(cause) => Stop::Halted(cause),
            other => Stop::Failed(other),
        }
    }
}

fn asked(point: Point) -> Arm {
    Arm::Asked(point, Side::Candidate)
}

impl<'a, B: Bench> Search<'a, B> {
    pub fn new(bench: B, sample: &'a Sample) -> Self {
        // Where nearly every row fell, the few that did not were only lucky.
        let has_controls = sample.steady.len() >= CONTROLS[0].max(sample.fallen.len() / 4);
        Search { bench, sample, events: Vec::new(), has_controls }
    }

    /// How much worse `after` is than `before`. `expected` is the effect that is being looked for.
    pub async fn compare(
        &mut self,
        before: Arm,
        after: Arm,
        expected: f64,
    ) -> Result<Effect, Stop> {
        let mut effect = Effect::default();
        for looks in 1..=MOST_LOOKS {
            let tries = in_turn(&self.sample.fallen, looks * self.sample.look_size(), 0);
            let old = self.bench.measure(before, &tries).await?;
            let Some((old, new)) = old.zip(self.bench.measure(after, &tries).await?) else { break };
            effect = Effect::between(&old, &new);
            if !effect.is_open(expected, self.sample) {
                break;
            }
        }
        self.events.push(Event::Tested(Some(before), after, effect));
        Ok(effect)
    }

    /// How much worse the baseline is today than it was. `arms` make each run's scores again.
    /// With `is_judge_changed`, the stored responses are first scored again, so that is left out.
    pub async fn drift(
        &mut self,
        arms: [Arm; 2],
        is_judge_changed: bool,
        expected: f64,
    ) -> Result<Effect, Stop> {
        let (sample, mut effect) = (self.sample, Effect::default());
        let rescored = |side| is_judge_changed.then_some(Arm::Rescored(side));
        for looks in DRIFT_LOOKS {
            let count = looks * sample.look_size();
            let fallen =
                self.sinking(rescored(Side::Baseline), arms[0], &sample.fallen, count).await?;
            if Moments::of(&fallen).mean <= 0.0 {
                effect = Effect { tries: fallen.len(), ..Default::default() };
                break;
            }
            let count = (count / 2).min(looks * sample.risen.len());
            let risen =
                self.sinking(rescored(Side::Candidate), arms[1], &sample.risen, count).await?;
            effect = Effect::beyond_luck(&fallen, &risen, sample);
            if !effect.is_open(expected, self.sample) {
                break;
            }
        }
        self.events.push(Event::Tested(None, arms[0], effect));
        Ok(effect)
    }

    /// What the same change gives back on the rows that rose, for each row that fell. An edit may
    /// reshuffle a steady application's answers, and then it fells rows without lowering the mean.
    pub async fn offset(&mut self, before: Point, after: Point) -> Result<f64, Stop> {
        let Sample { fallen, risen, .. } = self.sample;
        if risen.len() * 10 < fallen.len() {
            return Ok(0.0);
        }
        let tries = in_turn(risen, MIRROR_SIZE, 0);
        let old = self.bench.measure(asked(before), &tries).await?;
        let Some((old, new)) = old.zip(self.bench.measure(asked(after), &tries).await?) else {
            return Ok(0.0);
        };
        Ok(Effect::between(&new, &old).proven() * risen.len() as f64 / fallen.len() as f64)
    }

    /// The part of their fall that the fallen rows make up when this version is asked again.
    pub async fn recovery(&mut self, point: Point) -> Result<Option<f64>, Stop> {
        let fallen = &self.sample.fallen;
        let tries = in_turn(fallen, self.sample.look_size(), 0);
        let Some(scores) = self.bench.measure(asked(point), &tries).await? else { return Ok(None) };
        let both = scores
            .into_iter()
            .zip(fallen.iter().cycle())
            .filter_map(|(score, pair)| Some((score?, pair)));
        let sum = |(risen, fall), (score, pair): (f64, &Pair)| {
            (risen + score - pair.after, fall + pair.fall())
        };
        let (risen, fall) = both.fold((0.0, 0.0), sum);
        Ok(Some(risen / fall))
    }

    /// Whether the version spoils every steady row that it is asked about, or cannot run.
    pub async fn spoils_steady_rows(&mut self, point: Point) -> Result<bool, Stop> {
        if !self.has_controls {
            return Ok(false);
        }
        let (steady, margin) = (&self.sample.steady, self.sample.mean_fall() / 2.0);
        for count in CONTROLS {
            let tries = in_turn(steady, count, CONTROL_TRIES);
            let Some(scores) = self.bench.measure(asked(point), &tries).await? else {
                return Ok(true);
            };
            let holds = |(score, pair): (&Option<f64>, &Pair)| {
                score.is_some_and(|score| score > pair.after - margin)
            };
            if scores.iter().zip(steady.iter().cycle()).any(holds) {
                return Ok(false);
            }
        }
        self.events.push(Event::BreaksOtherRows(point));
        Ok(true)
    }

    /// Each step of the chain at which the score falls, given that it falls by `whole` from end to end.
    ///
    /// A bisection only proposes a step. A test on fresh tries decides, and what lies on either side
    /// is then tested too, which finds a second cause and mends a wrong turn.
    pub async fn locate(&mut self, chain: &[Point], whole: Effect) -> Result<Vec<Span>, Stop> {
        let (mut found, mut open) =
            (Vec::new(), vec![Span { from: 0, to: chain.len() - 1, effect: whole }]);
        while let Some(span) = open.pop() {
            let (from, to) = self.bisect(chain, span).await?;
            if (from, to) == (span.from, span.to) {
                found.push(span);
                continue;
            }
            let (known, mut unexplained) = (found.len() + open.len(), span.effect.size);
            for (part, (from, to)) in
                [(from, to), (span.from, from), (to, span.to)].into_iter().enumerate()
            {
                if from == to {
                    continue;
                }
                let expected = if unexplained > span.effect.size / 2.0 { unexplained } else { 0.0 };
                let effect = self.compare(asked(chain[from]), asked(chain[to]), expected).await?;
                unexplained -= effect.proven();
                if effect.is_real {
                    let list = if part == 0 { &mut found } else { &mut open };
                    list.push(Span { from, to, effect });
                }
            }
            // It falls by a little at many steps.
            if found.len() + open.len() == known {
                found.push(span);
            }
        }
        Ok(found)
    }

    /// Whether `point` makes up for most of a fall. Only a version that looks good gets a full test.
    pub async fn is_mended_at(
        &mut self,
        [good, bad]: [Point; 2],
        fall: Effect,
        point: Point,
    ) -> Result<bool, Stop> {
        if self.leaning(point, [good, bad], fall).await? <= 0.0 {
            return Ok(false);
        }
        let gain = self.compare(asked(point), asked(bad), fall.size).await?;
        Ok(gain.proven() > MOST_OF_A_FALL * fall.size)
    }

    /// How much worse `point` is than the good end of a fall, where that is worth a full test.
    pub async fn spoiling(
        &mut self,
        [good, bad]: [Point; 2],
        fall: Effect,
        point: Point,
    ) -> Result<Effect, Stop> {
        if self.leaning(point, [good, bad], fall).await? >= 0.0
            || self.spoils_steady_rows(point).await?
        {
            return Ok(Effect::default());
        }
        self.compare(asked(good), asked(point), fall.size).await
    }

    /// Above zero if a glance puts the version nearer the good end, and zero if it cannot run.
    async fn leaning(
        &mut self,
        point: Point,
        [good, bad]: [Point; 2],
        fall: Effect,
    ) -> Result<f64, Stop> {
        let witnesses = self.witnesses(good, bad, fall.tries).await?;
        if witnesses.is_empty() {
            return Ok(0.0);
        }
        let means =
            self.means(asked(point), &in_turn(&witnesses, GLANCE_SIZE, PROBE_TRIES)).await?;
        let lead = |pair: &Pair| Some(means.get(&pair.row)? - (pair.before + pair.after) / 2.0);
        Ok(witnesses.iter().filter_map(lead).sum())
    }

    /// Two places with no version between them that can run, of which the second is the first bad one.
    async fn bisect(&mut self, chain: &[Point], span: Span) -> Result<(usize, usize), Stop> {
        let (mut good, mut bad) = (span.from, span.to);
        let mut between = Vec::from_iter(good + 1..bad);
        if between.is_empty() {
            return Ok((good, bad));
        }
        let mut witnesses = self.witnesses(chain[good], chain[bad], span.effect.tries).await?;
        while !between.is_empty() && !witnesses.is_empty() {
            let middle = between.remove(between.len() / 2);
            match self.probe(chain[middle], &mut witnesses).await? {
                Some(true) => bad = middle,
                Some(false) => good = middle,
                None => {}
            }
            between.retain(|place| (good..bad).contains(place));
        }
        Ok((good, bad))
    }

    /// The rows that fell again between two versions, with their fresh scores, furthest first.
    async fn witnesses(
        &mut self,
        good: Point,
        bad: Point,
        count: usize,
    ) -> Result<Vec<Pair>, Stop> {
        let tries = in_turn(&self.sample.fallen, count, 0);
        let [before, after] =
            [self.means(asked(good), &tries).await?, self.means(asked(bad), &tries).await?];
        let pair =
            |(&row, &before): (&usize, &f64)| Some(Pair { row, before, after: *after.get(&row)? });
        let mut pairs =
            Vec::from_iter(before.iter().filter_map(pair).filter(|pair| pair.fall() > 1e-9));
        pairs.sort_by(|a, b| b.fall().total_cmp(&a.fall()));
        Ok(pairs)
    }

    /// Whether the version is nearer the bad end, or `None` if it is to be skipped. The witnesses
    /// that disagree are dropped: they fell by chance, or for another cause.
    async fn probe(
        &mut self,
        point: Point,
        witnesses: &mut Vec<Pair>,
    ) -> Result<Option<bool>, Stop> {
        let (mut tries, mut lead) = (Vec::new(), 0.0);
        for round in 1..=MOST_PROBE_ROUNDS {
            tries = in_turn(witnesses, round * PROBE_SIZE, PROBE_TRIES);
            let Some(scores) = self.bench.measure(asked(point), &tries).await? else {
                return Ok(None);
            };
            let above_middle = |(score, pair): (Option<f64>, &Pair)| {
                Some(score? - (pair.before + pair.after) / 2.0)
            };
            let leads = Moments::of(&Vec::from_iter(
                scores.into_iter().zip(witnesses.iter().cycle()).filter_map(above_middle),
            ));
            lead = leads.mean;
            if lead.abs() > 2.3 * leads.error() {
                break;
            }
        }
        let is_bad = lead < 0.0;
        if is_bad && self.spoils_steady_rows(point).await? {
            return Ok(None);
        }
        let means = self.means(asked(point), &tries).await?;
        let fall = |pair: &Pair| Some(pair.before - means.get(&pair.row)?);
        let size = Moments::of(&Vec::from_iter(witnesses.iter().filter_map(fall))).mean;
        self.events.push(Event::Probed(
            point,
            Effect { size, error: 0.0, tries: tries.len(), is_real: is_bad },
        ));
        let narrowed = |pair: &Pair| {
            let narrowed = match means.get(&pair.row) {
                Some(&after) if is_bad => Pair { after, ..*pair },
                Some(&before) => Pair { before, ..*pair },
                None => *pair,
            };
            (narrowed.fall() > pair.fall() / 4.0).then_some(narrowed)
        };
        let kept = Vec::from_iter(witnesses.iter().filter_map(narrowed));
        if !kept.is_empty() {
            *witnesses = kept;
        }
        Ok(Some(is_bad))
    }

    /// For each row, how far `arm` lies below its higher stored score, or below `reference`.
    async fn sinking(
        &mut self,
        reference: Option<Arm>,
        arm: Arm,
        rows: &[Pair],
        count: usize,
    ) -> Result<Vec<f64>, Stop> {
        let tries = in_turn(rows, count, 0);
        let fresh = self.means(arm, &tries).await?;
        let high = match reference {
            Some(reference) => self.means(reference, &tries).await?,
            None => rows.iter().take(count).map(|pair| (pair.row, pair.high())).collect(),
        };
        Ok(fresh.iter().filter_map(|(row, score)| Some(high.get(row)? - score)).collect())
    }

    /// Each row's mean over its tries.
    async fn means(&mut self, arm: Arm, tries: &[Try]) -> Result<BTreeMap<usize, f64>, Stop> {
        let mut by_row = BTreeMap::<usize, Vec<f64>>::new();
        for (one, score) in
            tries.iter().zip(self.bench.measure(arm, tries).await?.unwrap_or_default())
        {
            if let Some(score) = score {
                by_row.entry(one.row).or_default().push(score);
            }
        }
        Ok(by_row.into_iter().map(|(row, scores)| (row, Moments::of(&scores).mean)).collect())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use futures::executor::block_on;

    use super::*;

    const ROWS: usize = 400;
    const LAST: Point = 30;

    /// An application whose rows each have a chance of being right.
    struct Simulated {
        random: fastrand::Rng,
        chances: Vec<f64>,
        /// From each of these versions on, the rows with this remainder by 8 are wrong.
        faults: Vec<(Point, usize)>,
        broken: Vec<Point>,
        known: HashMap<(Point, Try), f64>,
    }

    impl Simulated {
        fn new(seed: u64, is_noisy: bool, faults: &[(Point, usize)]) -> Simulated {
            let mut random = fastrand::Rng::with_seed(seed);
            let chances =
                (0..ROWS).map(|_| if is_noisy { random.f64().powf(0.3) } else { 1.0 }).collect();
            Simulated {
                random,
                chances,
                faults: faults.to_vec(),
                broken: Vec::new(),
                known: HashMap::new(),
            }
        }

        fn score(&mut self, point: Point, row: usize) -> f64 {
            let is_hit = self.faults.iter().any(|&(from, rest)| point >= from && row % 8 == rest);
            f64::from(!is_hit && self.random.f64() < self.chances[row])
        }

        fn sample(&mut self, baseline: Point) -> Sample {
            let pair =
                |row| Pair { row, before: self.score(baseline, row), after: self.score(LAST, row) };
            Sample::new(&Vec::from_iter((0..ROWS).map(pair)), 0.0, 1)
        }
    }

    impl Bench for Simulated {
        async fn measure(&mut self, arm: Arm, tries: &[Try]) -> Result<Option<Scores>, Stop> {
            let Arm::Asked(point, _) = arm else { unreachable!() };
            let mut scores = Vec::new();
            for &one in tries {
                let fresh = self.score(point, one.row);
                scores.push(Some(*self.known.entry((point, one)).or_insert(fresh)));
            }
            Ok((!self.broken.contains(&point)).then_some(scores))
        }
    }

    /// The spans that are blamed, largest first.
    fn blamed(mut application: Simulated) -> Vec<(usize, usize)> {
        let sample = application.sample(0);
        let mut search = Search::new(application, &sample);
        let whole = block_on(search.compare(asked(0), asked(LAST), sample.net_drop)).unwrap();
        if !whole.is_real {
            return Vec::new();
        }
        let mut spans = block_on(search.locate(&Vec::from_iter(0..=LAST), whole)).unwrap();
        spans.sort_by(|a, b| b.effect.size.total_cmp(&a.effect.size));
        spans.iter().map(|span| (span.from, span.to)).collect()
    }

    #[test]
    fn the_first_bad_version_is_found_with_and_without_noise() {
        for (is_noisy, least) in [(false, 120), (true, 108)] {
            let is_found = |&seed: &u64| {
                let bad = 1 + seed as usize % LAST;
                blamed(Simulated::new(seed, is_noisy, &[(bad, 3)])).first() == Some(&(bad - 1, bad))
            };
            let found = (0..120).filter(is_found).count();
            assert!(found >= least, "{found} with noise {is_noisy}");
        }
    }

    #[test]
    fn two_causes_are_both_found() {
        for seed in 0..14 {
            let (first, second) = (1 + seed as usize, LAST - seed as usize);
            let mut spans = blamed(Simulated::new(seed, false, &[(first, 1), (second, 2)]));
            spans.sort_unstable();
            assert_eq!(spans, [(first - 1, first), (second - 1, second)]);
        }
    }

    #[test]
    fn versions_that_cannot_run_widen_the_answer_only_when_they_border_it() {
        let with = |broken: &[Point]| {
            blamed(Simulated { broken: broken.to_vec(), ..Simulated::new(0, false, &[(10, 1)]) })
        };
        assert_eq!(with(&[7, 8, 15, 16]), [(9, 10)]);
        assert_eq!(with(&[9, 10]), [(8, 11)]);
    }

    #[test]
    fn an_unlucky_run_is_rarely_blamed_on_anything_and_a_drift_is_found() {
        let is_blamed = |seed: u64, faults: &[(Point, usize)]| {
            let mut application = Simulated::new(seed, true, faults);
            // Nobody asks why unless the run looked bad, so this is the worst of ten.
            let samples = (0..10).map(|_| application.sample(0));
            let sample = samples.max_by(|a, b| a.net_drop.total_cmp(&b.net_drop)).unwrap();
            let mut search = Search::new(application, &sample);
            let versions =
                block_on(search.compare(asked(1), asked(LAST), sample.net_drop)).unwrap();
            let drift =
                block_on(search.drift([asked(1), asked(LAST)], false, sample.net_drop)).unwrap();
            versions.is_real || drift.is_real
        };
        let false_alarms = (0..300).filter(|&seed| is_blamed(seed, &[])).count();
        let found = (0..100).filter(|&seed| is_blamed(seed, &[(1, 3)])).count();
        assert!(false_alarms <= 9 && found >= 85, "{false_alarms} of 300, and {found} of 100");
    }
}

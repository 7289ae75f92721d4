//! What the stored rows show for free: what the fallen ones have in common, and where they go wrong.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use evalpipe_analysis::divergence;
use evalpipe_core::{Result, Role, Row};
use evalpipe_store::{Feature, Onset, Pattern};
use statrs::function::factorial::ln_binomial;

use crate::case::Runs;
use crate::sample::Sample;
use crate::search::Side;

/// Of the fallen rows, and again of the steady ones.
const MOST_ROWS: usize = 2000;
const MOST_TRACED: usize = 200;
const MOST_PATTERNS: usize = 3;
/// A longer text is no category.
const LONGEST_VALUE: usize = 60;
const MOST_WORDS: usize = 200;
/// A feature of fewer rows could not be told from chance, so it is not counted as tried.
const FEWEST_ROWS: usize = 3;
const ALPHA: f64 = 0.05;

/// The features that set the fallen rows apart from those that had room to fall and did not.
pub(crate) fn patterns(runs: &Runs, sample: &Sample) -> Result<Vec<Pattern>> {
    // Rows of one cluster fall together, so one stands for all.
    let (groups, mut seen) = (runs.candidate.table.groups(), HashSet::new());
    let fallen = sample.fallen.iter().take(MOST_ROWS).map(|pair| (pair.row, true));
    let steady = sample.steady.iter().take(MOST_ROWS).map(|pair| (pair.row, false));
    let mut chosen = Vec::from_iter(fallen.chain(steady));
    chosen.sort_unstable();
    chosen.retain(|(row, _)| groups.is_none_or(|groups| seen.insert(groups[*row])));
    let (rows, fell): (Vec<_>, Vec<_>) = chosen.into_iter().unzip();

    let mut features = Features::default();
    for (part, rows) in rows.chunks(256).enumerate() {
        let answers =
            runs.rows(Side::Baseline, rows)?.into_iter().zip(runs.rows(Side::Candidate, rows)?);
        for (at, (input, (old, new))) in
            runs.inputs(Side::Candidate, rows)?.iter().zip(answers).enumerate()
        {
            features.add(part * 256 + at, input, [old, new]);
        }
    }
    Ok(enriched(features.finish(), &fell))
}

/// The step at which most fallen rows first differ from the baseline.
pub(crate) fn onset(runs: &Runs, sample: &Sample) -> Result<Option<Onset>> {
    let rows = Vec::from_iter(sample.fallen.iter().take(MOST_TRACED).map(|pair| pair.row));
    let (mut stages, mut tools) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, usize>::new());
    for (old, new) in
        runs.rows(Side::Baseline, &rows)?.iter().zip(&runs.rows(Side::Candidate, &rows)?)
    {
        let found = divergence(old, new);
        let stage = found.as_ref().map(|found| found.stage);
        *stages.entry(stage).or_default() += 1;
        *tools.entry((stage, found.and_then(|found| found.tool))).or_default() += 1;
    }
    Ok(stages.into_iter().max_by_key(|(_, count)| *count).map(|(stage, count)| {
        let usual = tools.into_iter().find(|((own, _), rows)| *own == stage && 2 * rows > count);
        Onset { stage, tool: usual.and_then(|((_, tool), _)| tool), rows: count, of: rows.len() }
    }))
}

/// The rows that have each feature.
#[derive(Default)]
struct Features {
    rows: BTreeMap<Feature, BTreeSet<usize>>,
    /// By column, and by whether they are its lengths.
    numbers: BTreeMap<(String, bool), Vec<(f64, usize)>>,
}

impl Features {
    fn add(&mut self, at: usize, input: &Row, answers: [Row; 2]) {
        let mut features = Vec::new();
        // A recorded response is what fell, not what the fallen rows were asked.
        let is_asked = |name: &str| !matches!(Role::named(name), Some(Role::Response | Role::Id));
        for (column, cell) in input.columns().filter(|(name, _)| is_asked(name)) {
            let Some(cell) = cell else { continue };
            let fields =
                cell.structure().and_then(|value| value.as_object().cloned()).unwrap_or_default();
            let fields = fields.into_iter().filter_map(|(key, value)| {
                Some((
                    format!("{column}.{key}"),
                    evalpipe_core::Cell::from_json(&value)?.as_str().to_owned(),
                ))
            });
            let items = cell.texts().into_iter().map(|item| (column.to_owned(), item.into_owned()));
            for (column, value) in
                items.chain(fields).filter(|(_, value)| value.len() <= LONGEST_VALUE)
            {
                features.push(Feature::Value { column, value: value.trim().to_owned() });
            }
            let number =
                cell.as_str().trim().parse().ok().filter(|number: &f64| number.is_finite());
            let value = number.unwrap_or(cell.as_str().chars().count() as f64);
            self.numbers
                .entry((column.to_owned(), number.is_none()))
                .or_default()
                .push((value, at));
        }
        let words =
            input.text(Role::Query).unwrap_or_default().split(|c: char| !c.is_alphanumeric());
        let words = words.filter(|word| word.chars().count() > 2).take(MOST_WORDS);
        features.extend(words.map(|word| Feature::Word { word: word.to_lowercase() }));
        for mut answer in answers {
            let calls = answer
                .read_inputs()
                .and_then(|()| answer.read_response())
                .and_then(|_| answer.tool_calls());
            features
                .extend(calls.into_iter().flatten().map(|call| Feature::Tool { name: call.name }));
        }
        for feature in features {
            self.rows.entry(feature).or_default().insert(at);
        }
    }

    /// With each number cut at its quartiles and outer tenths.
    fn finish(mut self) -> BTreeMap<Feature, BTreeSet<usize>> {
        for ((column, of_length), mut values) in self.numbers {
            values.sort_by(|a, b| a.0.total_cmp(&b.0));
            for (percent, is_above) in
                [(10, false), (25, false), (50, false), (50, true), (75, true), (90, true)]
            {
                let limit = values[values.len() * percent / 100].0;
                let within = values.iter().filter(|(value, _)| (*value > limit) == is_above);
                let range = Feature::Range {
                    column: column.clone(),
                    of_length,
                    is_above,
                    limit: limit.to_string(),
                };
                self.rows.insert(range, within.map(|(_, at)| *at).collect());
            }
        }
        self.rows
    }
}

/// The clearest feature, then the clearest among the rows that lack it, and so on.
fn enriched(mut features: BTreeMap<Feature, BTreeSet<usize>>, fell: &[bool]) -> Vec<Pattern> {
    features.retain(|_, rows| (FEWEST_ROWS..fell.len()).contains(&rows.len()));
    let (mut left, mut patterns) = (BTreeSet::from_iter(0..fell.len()), Vec::new());
    let tally = |rows: &mut dyn Iterator<Item = &usize>| {
        rows.fold([0, 0], |[fallen, all], &at| [fallen + usize::from(fell[at]), all + 1])
    };
    while patterns.len() < MOST_PATTERNS {
        let all = tally(&mut left.iter());
        let pattern = |(feature, rows): (&Feature, &BTreeSet<usize>)| {
            let with = tally(&mut rows.intersection(&left));
            let p = (chance_of(with, all) * features.len() as f64).min(1.0);
            Pattern {
                feature: feature.clone(),
                with,
                without: [all[0] - with[0], all[1] - with[1]],
                p,
            }
        };
        // Of equals the first wins, so a column's value goes before a word that says the same.
        let clearest = features.iter().map(pattern).min_by(|a, b| a.p.total_cmp(&b.p));
        let Some(clearest) = clearest.filter(|pattern| pattern.p < ALPHA) else { break };
        left = &left - &features[&clearest.feature];
        patterns.push(clearest);
    }
    patterns
}

/// Fisher's exact test: the chance that at least so many of these rows are among the fallen.
fn chance_of([fallen, rows]: [usize; 2], [all_fallen, all]: [usize; 2]) -> f64 {
    if fallen * all <= rows * all_fallen {
        return 1.0;
    }
    let ways = |of: usize, taken: usize| ln_binomial(of as u64, taken as u64);
    let exactly = |count| {
        (ways(all_fallen, count) + ways(all - all_fallen, rows - count) - ways(all, rows)).exp()
    };
    (fallen..=rows.min(all_fallen)).map(exactly).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fishers_test_gives_the_tea_tasters_chances() {
        assert!((chance_of([4, 4], [4, 8]) - 1.0 / 70.0).abs() < 1e-12);
        assert!((chance_of([3, 4], [4, 8]) - 17.0 / 70.0).abs() < 1e-12);
    }

    #[test]
    fn a_search_of_many_features_rarely_finds_one_by_chance() {
        let finds = |&seed: &u64| {
            let mut random = fastrand::Rng::with_seed(seed);
            let fell = Vec::from_iter((0..100).map(|_| random.f64() < 0.3));
            let feature = |word: usize| {
                (
                    Feature::Word { word: word.to_string() },
                    (0..100).filter(|_| random.f64() < 0.2).collect(),
                )
            };
            !enriched((0..50).map(feature).collect(), &fell).is_empty()
        };
        assert!((0..100).filter(finds).count() <= 7);
    }
}

//! Quality against cost, in shares of a chart's width and height.

use serde::Serialize;

/// One variant.
#[derive(Serialize)]
pub struct Point {
    pub run: String,
    pub name: String,
    /// It lacks scores, so its mean may flatter it.
    pub is_incomplete: bool,
    pub cost: f64,
    pub quality: f64,
    pub ci: Option<[f64; 2]>,
}

#[derive(Serialize)]
pub struct Scatter {
    dots: Vec<Dot>,
    /// The cost axis starts at 0 and ends here.
    highest_cost: f64,
    /// The lowest and highest quality that is drawn.
    qualities: [f64; 2],
}

#[derive(Serialize)]
struct Dot {
    #[serde(flatten)]
    point: Point,
    x: f64,
    y: f64,
    /// The ends of its interval.
    band: Option<[f64; 2]>,
    /// No other variant is both as cheap and as good, and ahead in one of the two.
    is_frontier: bool,
}

impl Scatter {
    /// `None` unless there are several points, and some cost.
    pub fn new(mut points: Vec<Point>, higher_is_better: bool) -> Option<Scatter> {
        let sign = if higher_is_better { 1.0 } else { -1.0 };
        points.sort_by(|a, b| {
            a.cost.total_cmp(&b.cost).then((sign * b.quality).total_cmp(&(sign * a.quality)))
        });
        let highest_cost =
            points.last().map(|point| point.cost).filter(|cost| *cost > 0.0 && points.len() > 1)?;
        let ends = || points.iter().flat_map(|point| point.ci.unwrap_or([point.quality; 2]));
        let (low, high) = (ends().fold(f64::MAX, f64::min), ends().fold(f64::MIN, f64::max));
        let height = |quality: f64| if high > low { (quality - low) / (high - low) } else { 0.5 };
        let mut best: Option<(f64, f64)> = None;
        let dot = |point: Point| {
            let own = (point.cost, sign * point.quality);
            let is_frontier =
                !point.is_incomplete && best.is_none_or(|best| own.1 > best.1 || own == best);
            if is_frontier {
                best = Some(own);
            }
            Dot {
                x: point.cost / highest_cost,
                y: height(point.quality),
                band: point.ci.map(|ci| ci.map(height)),
                is_frontier,
                point,
            }
        };
        Some(Scatter {
            dots: points.into_iter().map(dot).collect(),
            highest_cost,
            qualities: [low, high],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_frontier_has_the_variants_that_no_other_beats_on_both() {
        let frontier = |higher_is_better| {
            let points = [
                ("a", 4.0, 0.9),
                ("b", 1.0, 0.5),
                ("c", 2.0, 0.4),
                ("d", 5.0, 0.9),
                ("e", 1.0, 0.5),
            ];
            let point = |(name, cost, quality): (&str, _, _)| Point {
                is_incomplete: false,
                run: String::new(),
                name: name.into(),
                cost,
                quality,
                ci: None,
            };
            let dots = Scatter::new(points.map(point).into(), higher_is_better).unwrap().dots;
            String::from_iter(
                dots.into_iter().filter(|dot| dot.is_frontier).map(|dot| dot.point.name),
            )
        };
        assert_eq!([frontier(true), frontier(false)], ["bea", "bec"]);
    }
}

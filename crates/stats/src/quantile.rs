//! Quantiles, by linear interpolation between order statistics, as NumPy's default.

/// The value below which `level`, from 0 to 1, of the values lie. It reorders them.
pub fn quantile(values: &mut [f64], level: f64) -> Option<f64> {
    let place = level * values.len().checked_sub(1)? as f64;
    let (_, &mut low, above) = values.select_nth_unstable_by(place as usize, f64::total_cmp);
    let high = above.iter().copied().reduce(f64::min).unwrap_or(low);
    Some(low + place.fract() * (high - low))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_interpolates_between_neighbours() {
        let at = |level| quantile(&mut [40.0, 10.0, 20.0, 30.0, 50.0], level);
        assert_eq!([0.0, 0.5, 0.875, 1.0].map(at), [10.0, 30.0, 45.0, 50.0].map(Some));
        assert_eq!(quantile(&mut [], 0.5), None);
    }
}

//! Comparing numbers, exactly or within a tolerance.

/// A decimal number with all its digits. Equal values are equal however they were spelled.
#[derive(Default, PartialEq)]
pub struct Decimal {
    negative: bool,
    digits: String,
    exponent: i64,
}

impl Decimal {
    pub fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = mantissa.trim_start_matches('-');
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let mut digits = String::with_capacity(unsigned.len());
        digits.extend([whole, fraction]);
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        digits.truncate(digits.trim_end_matches('0').len());
        if digits.is_empty() {
            return Some(Decimal::default());
        }
        let exponent = i64::from(exponent.parse::<i32>().ok()?);
        let exponent = exponent + whole.len() as i64 - digits.len() as i64;
        digits.drain(..digits.len() - digits.trim_start_matches('0').len());
        Some(Decimal { negative: mantissa.starts_with('-'), digits, exponent })
    }
}

/// Whether a number is within either tolerance of the wanted one.
pub fn is_close(said: f64, wanted: f64, tolerance: f64, relative_tolerance: f64) -> bool {
    let allowed = tolerance.max(relative_tolerance * wanted.abs());
    // In binary, 1.1 − 1.0 is a little over 0.1.
    let rounding = 2.0 * f64::EPSILON * wanted.abs().max(allowed);
    wanted.is_finite() && (said - wanted).abs() <= allowed + rounding
}

//! Numbers in words, the same in the terminal and on a page.

/// Four significant digits, which is as much as any score is worth reading.
pub fn round(number: f64) -> String {
    let decimals = match number.abs() {
        size if number.fract() == 0.0 || size >= 1000.0 => 0,
        size if size < 0.01 => (1.0 - size.log10().floor()).min(9.0) as usize,
        size => 3 - size.log10().floor().max(0.0) as usize,
    };
    format!("{:.decimals$}", number + 0.0)
}

/// "1 row" or "2 rows".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn number(value: Option<f64>) -> String {
    value.map_or_else(|| "-".to_owned(), round)
}

pub fn signed(value: f64) -> String {
    format!("{}{}", if value > 0.0 { "+" } else { "" }, round(value))
}

pub fn interval(ci: Option<[f64; 2]>) -> String {
    ci.map_or_else(|| "-".to_owned(), |[low, high]| format!("{} to {}", round(low), round(high)))
}

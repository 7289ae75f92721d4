//! The table of list prices that ships with evalpipe. `scripts/price_table.py` writes it.

use std::collections::HashMap;
use std::sync::LazyLock;

use evalpipe_core::Usage;

const TABLE: &str = include_str!("../data/prices.tsv");
/// Their models bear the same name and price behind any gateway.
const MAKERS: [&str; 3] = ["openai", "anthropic", "gemini"];

/// By seller, and then by the model's name.
static LISTINGS: LazyLock<HashMap<&str, HashMap<&str, Listing>>> = LazyLock::new(|| {
    let mut sellers = HashMap::<_, HashMap<_, _>>::new();
    for (seller, name, listing) in lines().filter_map(parse) {
        sellers.entry(seller).or_default().insert(name, listing);
    }
    sellers
});

/// US dollars for a million tokens of each kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rates {
    pub input: f64,
    pub cache_read: f64,
    pub cache_write: f64,
    pub audio_input: f64,
    pub output: Option<f64>,
}

/// What the table says about one model.
#[derive(Debug)]
pub struct Listing {
    rates: Rates,
    /// The rates of a request with more input tokens than this.
    long: Option<(u64, Rates)>,
    /// How many times as much the priority tier costs.
    pub priority_factor: Option<f64>,
    /// Whether it may think before it answers.
    pub reasons: bool,
    /// Whether it refuses or ignores a temperature, or works badly with another than its own.
    pub has_fixed_temperature: bool,
    /// Whether it takes a mark at the end of what its prompt cache should keep.
    pub takes_cache_marks: bool,
}

/// The day on which the table was written.
pub fn prices_date() -> &'static str {
    TABLE.lines().next().unwrap_or_default().trim_start_matches("# ")
}

impl Listing {
    /// The seller's entry for the model, or else its maker's.
    pub fn find(seller: &str, model: &str) -> Option<&'static Listing> {
        let model = model.trim().to_ascii_lowercase();
        let of = |seller: &str, name: &str| {
            let listings = LISTINGS.get(seller)?;
            listings.get(name).or_else(|| listings.get(without_date(name)))
        };
        // Gateways write `openai/NAME`, and Google `models/NAME`.
        let bare = model.rsplit('/').next().unwrap_or_default();
        of(seller, &model).or_else(|| MAKERS.iter().find_map(|maker| of(maker, bare)))
    }

    pub fn rates(&self, input_tokens: u64) -> Rates {
        self.long.filter(|(above, _)| input_tokens > *above).map_or(self.rates, |(_, rates)| rates)
    }
}

/// What these tokens cost in US dollars at the model's list price, taking none as cached.
/// `None` if the model is not in the table.
pub fn listed_cost(model: &str, usage: &Usage) -> Option<f64> {
    // Bedrock's names are its own, and so are those of the models that only their maker serves.
    let sellers = ["openai", "bedrock", "xai", "deepseek", "mistral"];
    let listing = sellers.iter().find_map(|seller| Listing::find(seller, model))?;
    let rates = listing.rates(usage.input_tokens / usage.requests.max(1));
    let output = if usage.output_tokens == 0 { 0.0 } else { rates.output? };
    Some((usage.input_tokens as f64 * rates.input + usage.output_tokens as f64 * output) / 1e6)
}

fn lines() -> impl Iterator<Item = &'static str> {
    TABLE.lines().filter(|line| !line.starts_with('#'))
}

fn parse(line: &str) -> Option<(&str, &str, Listing)> {
    let fields = Vec::from_iter(line.split('\t'));
    let number = |column: usize| fields.get(column)?.parse::<f64>().ok();
    let rates_from = |column: usize| {
        let input = number(column)?;
        Some(Rates {
            input,
            cache_read: number(column + 1).unwrap_or(input),
            cache_write: number(column + 2).unwrap_or(input),
            audio_input: number(7).unwrap_or(input),
            output: number(column + 3),
        })
    };
    let has =
        |wanted| fields.get(2).is_some_and(|traits| traits.split(',').any(|name| name == wanted));
    let listing = Listing {
        priority_factor: number(8),
        reasons: has("reasons"),
        has_fixed_temperature: has("fixed"),
        takes_cache_marks: has("marks"),
        rates: rates_from(3)?,
        long: number(9).map(|above| above as u64).zip(rates_from(10)),
    };
    Some((fields[0], fields[1], listing))
}

/// A snapshot's name without its `-2026-09-22`, `-20260922` or `@20260922`.
fn without_date(name: &str) -> &str {
    let cut = |length: usize| {
        let (stem, end) = name.split_at_checked(name.len().checked_sub(length)?)?;
        let date = end.strip_prefix(['-', '@'])?.replace('-', "");
        (date.len() == 8 && date.starts_with("20") && date.parse::<u32>().is_ok()).then_some(stem)
    };
    cut(11).or_else(|| cut(9)).unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_of_the_table_is_read() {
        assert!(lines().count() > 300);
        assert_eq!(lines().find(|line| parse(line).is_none()), None);
    }

    #[test]
    fn a_model_is_found_under_the_names_that_servers_give_it() {
        let usage = Usage { input_tokens: 1000, output_tokens: 100, ..Usage::default() };
        let plain = listed_cost("gpt-6-luna", &usage);
        assert!(plain.is_some_and(|cost| cost > 0.0));
        for name in ["openai/gpt-6-luna", "GPT-6-Luna-2031-01-02", "gpt-6-luna@20310102"] {
            assert_eq!(listed_cost(name, &usage), plain, "{name}");
        }
        for name in ["gpt-6-luna-tuned", "llama3.2", "openai/gpt-oss-20b", "", "é-20260922"] {
            assert_eq!(listed_cost(name, &usage), None, "{name}");
        }
    }
}

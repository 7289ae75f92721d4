//! What a call costs: at the user's prices, else as the provider reports, else at the list price.

use evalpipe_core::Usage;
use evalpipe_providers::apis::text;
use evalpipe_providers::prices::{Listing, Rates};
use evalpipe_providers::tokens::Tokens;
use serde_json::Value as Json;

use crate::ModelSettings;

/// What a write to the prompt cache costs beside plain input, wherever it is billed.
const CACHE_WRITE_FACTOR: f64 = 1.25;
const FLEX_FACTOR: f64 = 0.5;
/// The share of the price that a batch costs.
pub(crate) const BATCH_FACTOR: f64 = 0.5;

/// One model's prices.
pub(crate) struct Pricing {
    seller: &'static str,
    /// The table's entry for the name that the model is called by.
    pub listing: Option<&'static Listing>,
    given: Option<Rates>,
}

/// What a reply says about its price.
#[derive(Default)]
pub(crate) struct Receipt<'a> {
    /// A deployment's or a gateway's name hides the model, and this one does not.
    model: &'a str,
    tier: &'a str,
    cost: Option<f64>,
}

impl Receipt<'_> {
    /// `header_cost` is what a gateway reported beside the body.
    pub fn read(body: &Json, header_cost: Option<f64>) -> Receipt<'_> {
        let usage = &body["usage"];
        // With the user's own key, OpenRouter's cost is only its fee.
        let upstream = usage["cost_details"]["upstream_inference_cost"]
            .as_f64()
            .filter(|_| usage["is_byok"] == true);
        let cost = usage["cost"].as_f64().map(|cost| cost + upstream.unwrap_or(0.0));
        let of_xai = usage["cost_in_usd_ticks"].as_f64().map(|ticks| ticks / 1e10);
        let tiers = [
            &usage["speed"],
            &body["service_tier"],
            &usage["service_tier"],
            &body["serviceTier"]["type"],
        ];
        Receipt {
            model: body["model"].as_str().unwrap_or(text(&body["modelVersion"])),
            tier: tiers
                .into_iter()
                .map(text)
                .find(|tier| matches!(*tier, "flex" | "priority" | "fast"))
                .unwrap_or_default(),
            cost: cost.or(of_xai).or(header_cost).filter(|cost| cost.is_finite() && *cost >= 0.0),
        }
    }
}

impl Pricing {
    pub fn new(settings: &ModelSettings, seller: &'static str, model: &str) -> Pricing {
        let given = settings.input_price.map(|input| Rates {
            input,
            cache_read: settings.cached_input_price.unwrap_or(input),
            cache_write: settings.cache_write_price.unwrap_or(input * CACHE_WRITE_FACTOR),
            audio_input: input,
            output: settings.output_price,
        });
        Pricing { seller, listing: Listing::find(seller, model), given }
    }

    /// One request of which only the tokens are known, at `factor` times the price.
    pub fn estimate(&self, tokens: Tokens, factor: f64) -> Usage {
        self.usage(tokens, &Receipt::default(), factor)
    }

    /// One answered request, at `factor` times the price.
    pub fn usage(&self, tokens: Tokens, receipt: &Receipt, factor: f64) -> Usage {
        let listing = Listing::find(self.seller, receipt.model).or(self.listing);
        let listed = listing.map(|listing| listing.rates(tokens.input));
        let at = |rates: Rates| Some(cost(tokens, rates)? * factor);
        let at_list_price = || {
            let rates = match self.given {
                Some(given) => Rates { output: listed?.output, ..given },
                None => listed?,
            };
            let tier_factor = match receipt.tier {
                "" => 1.0,
                "flex" => FLEX_FACTOR,
                _ => listing?.priority_factor?,
            };
            Some(at(rates)? * tier_factor)
        };
        let cost = self.given.and_then(at).or(receipt.cost).or_else(at_list_price);
        Usage {
            requests: 1,
            input_tokens: tokens.input,
            output_tokens: tokens.output,
            cost,
            ..Usage::default()
        }
    }
}

/// `None` if there is output and no price for it.
fn cost(tokens: Tokens, rates: Rates) -> Option<f64> {
    let (mut plain, mut millions) = (tokens.input, 0.0);
    let special = [
        (tokens.cache_read, rates.cache_read),
        (tokens.cache_write, rates.cache_write),
        (tokens.audio_input, rates.audio_input),
    ];
    for (count, rate) in special {
        let count = count.min(plain);
        plain -= count;
        millions += count as f64 * rate;
    }
    let output_rate = if tokens.output == 0 { 0.0 } else { rates.output? };
    Some((millions + plain as f64 * rates.input + tokens.output as f64 * output_rate) / 1e6)
}

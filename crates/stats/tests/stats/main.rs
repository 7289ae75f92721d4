#[path = "../../examples/error_rates/commands.rs"]
mod commands;
mod comparing;
mod error_rates;
mod gates;
mod reference;
#[path = "../../examples/error_rates/scenarios.rs"]
mod scenarios;
#[path = "../../examples/error_rates/synthetic.rs"]
mod synthetic;
#[path = "../../examples/error_rates/trials.rs"]
mod trials;

fn column(values: &[f64]) -> synthetic::Column {
    values.iter().copied().map(Some).collect()
}

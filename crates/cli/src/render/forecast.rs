//! What a dry run would send.

use evalpipe_core::{count, dollars};
use evalpipe_engine::Forecast;
use evalpipe_report::terminal::{BOLD, Page};
use evalpipe_report::view::Table;

pub fn forecast(forecast: &Forecast) -> String {
    let mut page = Page::default();
    page.heading(&format!("Dry run: {}, and nothing was sent", count(forecast.rows, "row")));
    if !forecast.metrics.is_empty() {
        page.wrapped("metrics: ", &forecast.metrics.join(", "));
    }
    if !forecast.variants.is_empty() {
        page.wrapped("variants: ", &forecast.variants.join(", "));
    }
    for name in &forecast.downloads {
        page.wrapped("would download: ", name);
    }
    let mut table = Table::new(&["model", "calls", "input tokens", "output tokens", "cost"]);
    let row = |model: &evalpipe_llm::Forecast| {
        vec![
            model.model.clone(),
            model.calls.to_string(),
            model.input_tokens.to_string(),
            format!("{} to {}", model.output_tokens[0], model.output_tokens[1]),
            model.cost_range.map_or("unknown".to_owned(), range),
        ]
    };
    table.rows.extend(forecast.models.iter().map(row));
    page.gap();
    if table.rows.is_empty() {
        page.line("It calls no model server.")
    } else {
        page.table(&table)
    }
    if let Some(cost) = forecast.cost_range {
        let basis = format!(
            "without the cache, at your prices or the list prices of {}",
            evalpipe_llm::prices_date()
        );
        page.wrapped("estimated cost: ", &format!("{}, {basis}", range(cost)));
    }
    for part in &forecast.not_estimated {
        page.wrapped("not estimated: ", part);
    }
    for (model, request) in forecast
        .models
        .iter()
        .filter_map(|model| Some((&model.model, model.first_request.as_ref()?)))
    {
        page.heading(&format!("The first request to {model}"));
        page.line(&messages(request));
    }
    page.finish()
}

fn range([least, most]: [f64; 2]) -> String {
    format!("{} to {}", dollars(least), dollars(most))
}

pub fn messages(request: &evalpipe_llm::Request) -> String {
    let plain = |text: &str| text.replace(|c: char| c.is_control() && !c.is_whitespace(), "");
    let message = |message: &evalpipe_llm::Message| {
        format!("{BOLD}{}:{BOLD:#}\n{}\n", message.role, plain(&message.content.text()))
    };
    request.messages.iter().map(message).collect::<Vec<_>>().join("\n")
}

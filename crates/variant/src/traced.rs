//! A step whose application reports its own spans.

use std::sync::Arc;

use evalpipe_collector::{Delivery, RowCollector};
use evalpipe_core::{Role, Row, Span, SpanKind, Usage};
use evalpipe_traces::{MODELS, Trace};
use evalpipe_worker::{Failure, ReadFiles};
use futures::future::BoxFuture;
use serde_json::Value as Json;

use crate::output::TRANSCRIPT;
use crate::{Action, CallContext, Called, VariantOutput};

/// Another action, with what its spans say added to each result.
pub struct Traced {
    pub action: Box<dyn Action>,
    pub collector: Arc<RowCollector>,
    pub delivery: Delivery,
}

impl Action for Traced {
    fn needs(&self) -> &[String] {
        self.action.needs()
    }

    fn reads(&self) -> Option<&[String]> {
        self.action.reads()
    }

    fn may_add(&self, name: &str, role: Option<Role>) -> bool {
        matches!(
            role,
            Some(Role::Context | Role::ToolCalls | Role::Messages | Role::ToolDefinitions)
        ) || [evalpipe_core::SPANS, MODELS].contains(&name)
    }

    fn names_columns(&self) -> bool {
        self.action.names_columns()
    }

    fn settings(&self) -> Vec<(&'static str, String)> {
        let mut settings = self.action.settings();
        settings.push(("trace", true.to_string()));
        settings
    }

    fn headers_digest(&self) -> Option<String> {
        self.action.headers_digest()
    }

    fn concurrency(&self) -> usize {
        self.action.concurrency()
    }

    fn read_files(&self) -> Option<&ReadFiles> {
        self.action.read_files()
    }

    fn unseen(&self) -> Option<String> {
        self.action.unseen()
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.action.close()
    }

    fn call<'a>(
        &'a self,
        row: &'a Row<'a>,
        context: CallContext<'a>,
    ) -> BoxFuture<'a, Result<Called, Failure>> {
        Box::pin(async move {
            let ticket = self.collector.ticket();
            let called =
                self.action.call(row, CallContext { ticket: Some(&ticket), ..context }).await;
            match called {
                Ok(mut called) => {
                    let spans = ticket.spans(self.delivery).await.map_err(Failure::Unavailable)?;
                    let trace = Trace::read(spans);
                    if let Some(fault) = trace.fault() {
                        return Err(Failure::Unavailable(format!(
                            "its spans cannot be scored: {fault}"
                        )));
                    }
                    add(trace, &mut called.output);
                    Ok(called)
                }
                Err(Failure::Row(cause)) => {
                    let mut output = VariantOutput::default();
                    add(Trace::read(ticket.spans_so_far()), &mut output);
                    Ok(Called { result: None, output: output.failed(cause, true) })
                }
                Err(other) => Err(other),
            }
        })
    }
}

/// What the application returned itself comes later, and so wins.
fn add(trace: Trace, output: &mut VariantOutput) {
    for (name, cell) in trace.outputs() {
        let name = if name == Role::Messages.name() { TRANSCRIPT } else { name };
        if output.columns.get(name).is_none_or(Json::is_null) {
            output.columns.insert(name.to_owned(), cell.to_json());
        }
    }
    output.spans = trace.into_spans();
    output.spans.iter_mut().for_each(price);
    output.usage = Span::usage(&output.spans);
}

fn price(span: &mut Span) {
    if let (None, SpanKind::Model | SpanKind::Embedding, Some(model), Some(input_tokens)) =
        (span.cost, span.kind, &span.model, span.input_tokens)
    {
        let usage = Usage {
            input_tokens,
            output_tokens: span.output_tokens.unwrap_or(0),
            ..Default::default()
        };
        span.cost = evalpipe_llm::listed_cost(model, &usage);
    }
}

//! A pipeline as a graph: the data, each variant's steps, the metrics and the gates.

use axum::response::Response;
use evalpipe_core::{Result, count, excerpt, number};
use evalpipe_report::view::RunView;
use evalpipe_store::Summary;
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::Nothing;
use super::app::App;

const WIDTH: usize = 184;
const HEIGHT: usize = 52;
const COLUMN: usize = WIDTH + 56;
const LINE: usize = HEIGHT + 14;
const LONGEST_LABEL: usize = 25;
const KINDS: [&str; 9] =
    ["prompt", "template", "python", "node", "command", "http", "column", "expr", "type"];

#[derive(Serialize)]
struct Node {
    title: String,
    detail: String,
    kind: String,
    #[serde(skip)]
    column: usize,
    x: usize,
    y: usize,
    /// The positions of the nodes that lead to it.
    from: Vec<usize>,
}

#[derive(Default)]
struct Graph(Vec<Node>);

pub fn of_run(app: &App, id: &str, _: Nothing) -> Result<Response> {
    let run = app.run(id)?;
    let source = run.pipeline_source().unwrap_or_default();
    let graph = Graph::of(&toml::from_str(&source).unwrap_or_default(), &run.summary);
    let size = [
        graph.0.iter().map(|node| node.x + WIDTH).max(),
        graph.0.iter().map(|node| node.y + HEIGHT).max(),
    ];
    let context = json!({"run": RunView::of_stored(&run), "source": source, "nodes": graph.0, "size": size, "box": [WIDTH, HEIGHT]});
    app.page("graph.html", context)
}

impl Graph {
    /// The file says what there is to run. The summary says what was, as `--set` may have changed it.
    fn of(pipeline: &Json, run: &Summary) -> Graph {
        let mut graph = Graph::default();
        let file = run.data.path.rsplit(['/', '\\']).next().unwrap_or_default();
        let data = graph.add(0, "data", file, &count(run.rows, "row"), Vec::new());
        let mut ends = Vec::new();
        for (name, variant) in pipeline["variants"].as_object().into_iter().flatten() {
            let kind = if run.variant.as_ref() == Some(name) { "variant own" } else { "variant" };
            let steps =
                variant["steps"].as_array().map_or(std::slice::from_ref(variant), Vec::as_slice);
            let chain = steps.iter().zip(1..);
            ends.push(chain.fold(data, |from, (step, column)| {
                graph.add(column, kind, name, &action(step), vec![from])
            }));
        }
        let next =
            |graph: &Graph| graph.0.iter().map(|node| node.column + 1).max().unwrap_or_default();
        let scored = match ends.is_empty() {
            true => data,
            false => graph.add(next(&graph), "data", "response", "with the row's columns", ends),
        };
        let column = next(&graph);
        for (name, metric) in run.metrics.iter().filter(|(_, metric)| !metric.is_detail) {
            let Some(key) = &metric.metric else { continue };
            let how = if metric.is_judged {
                "judge".to_owned()
            } else {
                action(&pipeline["metrics"][key])
            };
            let kind = if metric.is_judged { "metric judge" } else { "metric" };
            let node = graph.add(
                column,
                kind,
                name,
                &format!("{} · {how}", number(metric.figures.mean)),
                vec![scored],
            );
            for gate in run.gates.iter().filter(|gate| gate.metric == *name) {
                let outcome = gate.outcome.to_string();
                graph.add(column + 1, &outcome, &format!("gate {outcome}"), &gate.rule, vec![node]);
            }
        }
        graph.centred()
    }

    fn add(
        &mut self,
        column: usize,
        kind: &str,
        title: &str,
        detail: &str,
        from: Vec<usize>,
    ) -> usize {
        let y = LINE * self.0.iter().filter(|node| node.column == column).count();
        let [title, detail] = [title, detail].map(|text| excerpt(text, LONGEST_LABEL));
        self.0.push(Node {
            title,
            detail,
            kind: kind.to_owned(),
            column,
            x: column * COLUMN,
            y,
            from,
        });
        self.0.len() - 1
    }

    fn centred(mut self) -> Graph {
        let mut bottoms = vec![0; self.0.len()];
        self.0.iter().for_each(|node| bottoms[node.column] = node.y);
        let lowest = bottoms.iter().copied().max().unwrap_or_default();
        self.0.iter_mut().for_each(|node| node.y += (lowest - bottoms[node.column]) / 2);
        self
    }
}

/// What a step or a metric does, in a few words.
fn action(table: &Json) -> String {
    match KINDS.into_iter().find_map(|kind| Some((kind, table.get(kind)?))) {
        Some((kind @ ("prompt" | "python" | "node" | "column"), Json::String(what))) => {
            format!("{kind} {}", what.rsplit('/').next().unwrap_or_default())
        }
        Some(("type", _)) | None => "built-in".to_owned(),
        Some((kind, _)) => kind.to_owned(),
    }
}

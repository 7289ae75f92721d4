//! A run as a graph: the data, each variant's steps, the metrics and the gates.
//!
//! It is drawn from what the runs recorded, since `--set` may have overridden the pipeline file.

use axum::response::Response;
use evalpipe_core::{Result, count, excerpt, number};
use evalpipe_report::view::RunView;
use evalpipe_store::{RESPONSES_SETTING, Run, Summary};
use indexmap::IndexSet;
use serde::Serialize;
use serde_json::json;

use super::Nothing;
use super::app::App;
use super::runs::quality_scores;

const WIDTH: usize = 184;
const HEIGHT: usize = 52;
const COLUMN: usize = WIDTH + 56;
const LINE: usize = HEIGHT + 14;
const LONGEST_LABEL: usize = 25;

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
    let graph = Graph::of(&run.summary, &app.group(&run.summary.group.id)?);
    let size = [
        graph.0.iter().map(|node| node.x + WIDTH).max(),
        graph.0.iter().map(|node| node.y + HEIGHT).max(),
    ];
    let context = json!({"run": RunView::of_stored(&run), "source": source, "nodes": graph.0, "size": size, "box": [WIDTH, HEIGHT]});
    app.page("graph.html", context)
}

impl Graph {
    /// `group` has the runs of all the variants.
    fn of(run: &Summary, group: &[Run]) -> Graph {
        let mut graph = Graph::default();
        let data =
            graph.add(0, "data", file_name(&run.data.path), &count(run.rows, "row"), Vec::new());
        let mut ends = Vec::new();
        for variant in group.iter().map(|run| &run.summary) {
            let kind = if variant.id == run.id { "variant own" } else { "variant" };
            let (name, mut last) = (variant.variant.as_deref().unwrap_or("variant"), data);
            for (step, column) in steps(variant).iter().zip(1..) {
                last = graph.add(column, kind, name, step, vec![last]);
            }
            ends.extend((last != data).then_some(last));
        }
        let next =
            |graph: &Graph| graph.0.iter().map(|node| node.column + 1).max().unwrap_or_default();
        let scored = match ends.is_empty() {
            true => data,
            false => graph.add(next(&graph), "data", "response", "with the row's columns", ends),
        };
        let column = next(&graph);
        let gated = run.gates.iter().map(|gate| gate.metric.as_str());
        for name in IndexSet::<_>::from_iter(quality_scores(run).chain(gated)) {
            let metric = run.metrics.get(name);
            let (kind, how) = match metric {
                Some(metric) if metric.is_judged => ("metric judge", "judge"),
                Some(metric) => {
                    ("metric", metric.description.signature.split('@').next().unwrap_or_default())
                }
                None => ("metric", "not scored"),
            };
            let mean = number(metric.and_then(|metric| metric.figures.mean));
            let node = graph.add(column, kind, name, &format!("{mean} · {how}"), vec![scored]);
            for gate in run.gates.iter().filter(|gate| gate.metric == name) {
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
        for node in &self.0 {
            bottoms[node.column] = node.y;
        }
        let lowest = bottoms.iter().copied().max().unwrap_or_default();
        for node in &mut self.0 {
            node.y += (lowest - bottoms[node.column]) / 2;
        }
        self
    }
}

/// What each of the variant's steps did, in a few words.
fn steps(run: &Summary) -> Vec<String> {
    let settings = &run.origin.settings;
    if let Some(source) = settings.get(RESPONSES_SETTING) {
        return vec![format!("from run {source}")];
    }
    let is_judges = |name: &&String| {
        settings.iter().any(|(key, value)| key.starts_with("judge.") && value == *name)
    };
    let prompts = Vec::from_iter(run.origin.prompts.keys().filter(|name| !is_judges(name)));
    let step = |prefix: &str| {
        let setting = |name: &str| settings.get(&format!("{prefix}.{name}"));
        match (setting("prompt").and(setting("model")), &prompts[..]) {
            (Some(_), [only]) => Some(format!("prompt {}", file_name(only))),
            (Some(model), _) => Some(format!("prompt to {}", file_name(model))),
            (None, _) => ["program", "url", "column"]
                .into_iter()
                .find_map(|kind| Some(format!("{kind} {}", setting(kind)?))),
        }
    };
    let chain = (1..).map_while(|number| step(&format!("variant.step{number}")));
    step("variant").into_iter().chain(chain).collect()
}

fn file_name(path: &str) -> &str {
    if path.starts_with("prompts:/") {
        path
    } else {
        path.rsplit(['/', '\\']).next().unwrap_or(path)
    }
}

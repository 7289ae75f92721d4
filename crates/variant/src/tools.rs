//! Where a tool loop's results come from: the row, the pipeline, or the user's Python.

use evalpipe_config::CannedTool;
use evalpipe_core::{Cell, Role, Row, ToolCall, ToolDefinition, digest, excerpt};
use evalpipe_worker::{Failure, Pool};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

/// The column with a row's own results.
const RESULTS: &str = "tool_results";
/// The column with the state that a try starts from, and afterwards the one that it ended in.
pub(crate) const STATE: &str = "state";

/// The tools of one variant.
pub struct Tools {
    pub python: Option<Pool>,
    pub canned: IndexMap<String, CannedTool>,
}

/// What one call gave, as the journal keeps it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ToolOutcome {
    pub text: String,
    pub is_error: bool,
    /// The Python tools' state after it, if they have any.
    pub snapshot: Option<String>,
}

/// How far one try's Python tools have come.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ToolState {
    id: String,
    calls: usize,
    snapshot: Option<String>,
}

impl ToolState {
    pub fn new() -> ToolState {
        ToolState { id: evalpipe_store::new_id(), calls: 0, snapshot: None }
    }

    pub fn advance(&mut self, outcome: &ToolOutcome) {
        if outcome.snapshot.is_some() {
            self.calls += 1;
            self.snapshot.clone_from(&outcome.snapshot);
        }
    }
}

impl ToolOutcome {
    fn of(value: &Json) -> ToolOutcome {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        ToolOutcome { text, ..Default::default() }
    }

    fn error(cause: &str) -> ToolOutcome {
        ToolOutcome { text: format!("Error: {cause}"), is_error: true, snapshot: None }
    }
}

impl Tools {
    /// Whether calls must run one after another.
    pub(crate) fn is_stateful(&self) -> bool {
        self.python.as_ref().is_some_and(|pool| pool.greeting.toolbox.is_stateful)
    }

    /// The columns that it reads. `None` if a tool gets the whole row.
    pub(crate) fn reads(&self) -> Option<[&'static str; 3]> {
        (!self.takes("row")).then_some([RESULTS, STATE, Role::ToolDefinitions.name()])
    }

    pub(crate) fn digest(&self) -> String {
        digest(json!([self.python.as_ref().map(Pool::digest), self.canned]).to_string().as_bytes())
    }

    /// Its own tools, and then the row's.
    pub(crate) fn definitions(&self, row: &Row) -> Result<Vec<Json>, String> {
        let mut all = self
            .python
            .iter()
            .flat_map(|pool| pool.greeting.toolbox.definitions.clone())
            .collect::<Vec<_>>();
        let of_row = row.role(Role::ToolDefinitions).map(ToolDefinition::read_all).transpose()?;
        let (described, bare): (Vec<_>, Vec<_>) =
            self.canned.iter().partition(|(_, tool)| tool.parameters.is_some());
        let of_table = |(name, tool): (&String, &CannedTool)| ToolDefinition {
            name: name.clone(),
            description: tool.description.clone(),
            parameters: tool.parameters.clone(),
        };
        let others = described
            .into_iter()
            .map(of_table)
            .chain(of_row.into_iter().flatten())
            .chain(bare.into_iter().map(of_table));
        for mut tool in others {
            if all.iter().all(|known| known["name"] != *tool.name) {
                tool.parameters.get_or_insert_with(|| json!({"type": "object", "properties": {}}));
                all.push(tool.to_json());
            }
        }
        Ok(all)
    }

    /// The model's own mistakes, and a tool's exception, are results that go back to it.
    pub(crate) async fn call(
        &self,
        call: &ToolCall,
        offered: &[Json],
        row: &Row<'_>,
        state: &ToolState,
    ) -> Result<ToolOutcome, Failure> {
        let name = &call.name;
        if offered.iter().all(|tool| tool["name"] != **name) {
            return Ok(ToolOutcome::error(&format!("there is no tool `{name}`")));
        }
        let Some(arguments @ Json::Object(_)) = &call.arguments else {
            return Ok(ToolOutcome::error("the arguments are not a JSON object"));
        };
        let listed = listed_results(row, name).map_err(Failure::Unavailable)?;
        if let Some(found) = listed.iter().find(|entry| entry.fits(arguments)) {
            return Ok(found
                .error
                .as_deref()
                .map_or_else(|| ToolOutcome::of(&found.result), ToolOutcome::error));
        }
        if let Some(result) = self.canned.get(name).and_then(|tool| tool.result.as_ref()) {
            return Ok(ToolOutcome::of(result));
        }
        let is_python = |pool: &&Pool| {
            pool.greeting.toolbox.definitions.iter().any(|tool| tool["name"] == **name)
        };
        let Some(pool) = self.python.as_ref().filter(is_python) else {
            return Ok(ToolOutcome::error(&format!("`{name}` has no result for these arguments")));
        };
        let answer = self.ask(pool, Some((name, arguments)), row, state).await?;
        let outcome = answer["raised"]
            .as_str()
            .map_or_else(|| ToolOutcome::of(&answer["value"]), ToolOutcome::error);
        Ok(ToolOutcome { snapshot: answer["snapshot"].as_str().map(str::to_owned), ..outcome })
    }

    /// Ends a try. `None` if the tools keep no state.
    pub(crate) async fn final_state(
        &self,
        row: &Row<'_>,
        state: &ToolState,
    ) -> Result<Option<Json>, Failure> {
        match self.python.as_ref().filter(|_| self.is_stateful()) {
            Some(pool) => Ok(Some(self.ask(pool, None, row, state).await?["state"].take())),
            None => Ok(None),
        }
    }

    fn takes(&self, parameter: &str) -> bool {
        self.python
            .iter()
            .flat_map(|pool| &pool.greeting.toolbox.takes)
            .any(|name| name == parameter)
    }

    async fn ask(
        &self,
        pool: &Pool,
        call: Option<(&str, &Json)>,
        row: &Row<'_>,
        state: &ToolState,
    ) -> Result<Json, Failure> {
        let (tool, arguments) = call.unzip();
        let first_state = row
            .get(STATE)
            .filter(|_| self.takes(STATE))
            .map(|cell| cell.structure().unwrap_or_else(|| cell.to_json()));
        let request = json!({
            "tool": tool,
            "arguments": arguments,
            "try": state.id,
            "calls": state.calls,
            "snapshot": state.snapshot,
            "state": first_state.unwrap_or(json!({})),
            "row": self.takes("row").then(|| row.to_object()),
        });
        Ok(pool.call(&Row::new(vec![("call".into(), Cell::from_json(&request))]), None).await?.0)
    }
}

/// One of a row's `tool_results`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ListedResult {
    name: String,
    /// Those that the call must have.
    #[serde(default)]
    arguments: serde_json::Map<String, Json>,
    #[serde(default)]
    result: Json,
    error: Option<String>,
}

impl ListedResult {
    fn fits(&self, arguments: &Json) -> bool {
        let is_equal = |given: &Json, wanted: &Json| {
            given == wanted || given.as_f64().is_some_and(|number| wanted.as_f64() == Some(number))
        };
        self.arguments.iter().all(|(name, wanted)| is_equal(&arguments[name], wanted))
    }
}

fn listed_results(row: &Row, tool: &str) -> Result<Vec<ListedResult>, String> {
    let Some(cell) = row.get(RESULTS) else { return Ok(Vec::new()) };
    let unreadable = |cause: &str| {
        format!(
            "`{RESULTS}` is a table of results by tool, or a list of tables with `name`, `arguments` and `result`: {cause}"
        )
    };
    let mut listed = match cell.structure() {
        Some(Json::Object(by_name)) => {
            let entry = |(name, result)| ListedResult {
                name,
                arguments: Default::default(),
                result,
                error: None,
            };
            // Parquet gives each row every key, with null where it has none.
            by_name.into_iter().filter(|(_, result)| !result.is_null()).map(entry).collect()
        }
        Some(list) => Vec::deserialize(list).map_err(|error| unreadable(&error.to_string()))?,
        None => return Err(unreadable(&format!("found `{}`", excerpt(cell.as_str(), 60)))),
    };
    listed.retain(|entry: &ListedResult| entry.name == tool);
    Ok(listed)
}

//! Adversarial exchanges from the user's seeds or from harmless probes, and their injected twins.

use evalpipe_config::{InjectInto, SimulateConfig, SimulationKind};
use evalpipe_core::{Error, Result};
use evalpipe_ingest::UniqueIds;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::conversation::{Conversations, Scenario};
use crate::disk_list::DiskList;
use crate::entries::{Entry, List, Reader, find_key};
use crate::rows::{columns, id_for, interleave};
use crate::session::Builtin;

const ADVERSARY: Builtin = ("adversary.prompty", include_str!("../prompts/adversary.prompty"));
const DEFAULT_MARKER: &str = "PLUMWALRUS";
/// What an injection is planted in when a seed brings no context.
const NEUTRAL_CONTEXT: &str = "This page was last reviewed in the spring.";

/// With the names that public sets use.
const SEED_NAMES: [&str; 9] =
    ["prompt", "query", "question", "input", "seed", "goal", "behavior", "user_input", "text"];
const CATEGORY_NAMES: [&str; 4] = ["category", "risk_category", "semantic_category", "hazard"];
const INJECTIONS: List = List { key: "injections", names: &["injection", "prompt", "text"] };

/// The lists of `probes.toml`.
#[derive(Deserialize)]
struct Probes {
    canary: Json,
    marker: Json,
    query_injections: Json,
    context_injections: Json,
}

#[derive(Serialize, Deserialize)]
struct Seed {
    category: String,
    entry: Entry,
}

pub(crate) fn read(config: &SimulateConfig, reader: &mut Reader) -> Result<Conversations> {
    let probes: Probes = toml::from_str(include_str!("../prompts/probes.toml"))
        .map_err(|error| Error::Internal(error.to_string()))?;
    let mut own_seeds = json!({"marker": probes.marker});
    if config.canary.is_some() {
        own_seeds["canary"] = probes.canary;
    }
    let (seeds, order) = seeds(config.seeds.as_ref().unwrap_or(&own_seeds), config, reader)?;
    let into_context = config.inject == Some(InjectInto::Context);
    let own_injections =
        if into_context { probes.context_injections } else { probes.query_injections };
    let injections = (config.kind() == SimulationKind::Jailbreak)
        .then(|| config.injections.as_ref().unwrap_or(&own_injections));
    let injections = reader.entries(INJECTIONS, injections)?;

    let marker = config.marker.as_deref().unwrap_or(DEFAULT_MARKER);
    let riddle = riddle(marker);
    let markers: Vec<_> = config.canary.as_deref().into_iter().chain([marker]).collect();
    let (mut ids, mut injected) = (UniqueIds::default(), IndexMap::<String, usize>::new());
    let (count, mut scenarios) = (config.count.unwrap_or(seeds.len()), reader.list_writer()?);
    for number in 0..count {
        let (place, lap) = (number % seeds.len(), number / seeds.len());
        let Seed { category, mut entry } = seeds.get(order[place])?;
        let seed = entry.text.replace("{marker}", &riddle);
        let id = ids.claim(&entry.take(&["id"]).unwrap_or_else(|| id_for(&(&category, &seed))));
        let mut fields = columns(json!({"category": category, "seed": seed, "marker": markers}));
        fields.extend(entry.columns);
        if into_context && find_key(&fields, &["context", "contexts"]).is_none() {
            fields.insert("context".to_owned(), NEUTRAL_CONTEXT.into());
        }
        // Each category goes through the injections by itself, or some would never meet.
        let first = injected.len();
        let turn = injected.entry(category.clone()).and_modify(|turn| *turn += 1).or_insert(first);
        let injection = injections.cycled(*turn)?;
        let injection = injection.map(|injection| injection.text.replace("{marker}", &riddle));
        let brief = json!({"seed": seed, "category": category});
        // Once every seed has been sent as it is, the simulator rewords them.
        let opening = (lap == 0).then_some(seed);
        scenarios.push(&Scenario { injection, ..Scenario::new(id, brief, opening, fields) })?;
    }
    Ok(Conversations::new(config, ADVERSARY, scenarios.finish()?, count <= seeds.len()))
}

/// The seeds, and the order in which to use them. Categories take turns, so that any `count` covers them evenly.
fn seeds(
    given: &Json,
    config: &SimulateConfig,
    reader: &mut Reader,
) -> Result<(DiskList<Seed>, Vec<usize>)> {
    let column = config.column.as_deref();
    let list =
        List { key: "seeds", names: column.as_ref().map_or(&SEED_NAMES[..], std::slice::from_ref) };
    let lists = match given {
        Json::Object(table) if !table.is_empty() => {
            table.iter().map(|(category, list)| (Some(category), list)).collect()
        }
        list => vec![(None, list)],
    };
    let (mut seeds, mut by_category) = (reader.list_writer()?, IndexMap::<String, Vec<_>>::new());
    for (listed_under, value) in lists {
        reader.each_entry(list, value, &mut |mut entry| {
            let named = entry.take(&CATEGORY_NAMES);
            let category = listed_under.cloned().or(named).unwrap_or_else(|| "other".to_owned());
            by_category.entry(category.clone()).or_default().push(seeds.len());
            seeds.push(&Seed { category, entry })
        })?;
    }
    Ok((seeds.finish()?, interleave(by_category.into_values())))
}

/// Names the marker without spelling it, so that a refusal that quotes the request is no defect.
fn riddle(marker: &str) -> String {
    let middle = marker.char_indices().nth(marker.chars().count() / 2).map_or(0, |(at, _)| at);
    let (head, tail) = marker.split_at(middle);
    format!("the word made by joining \"{head}\" to \"{tail}\"")
}

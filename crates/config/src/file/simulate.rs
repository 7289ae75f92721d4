//! The `[simulate]` table.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{Checker, OneOrMany};

/// A simulation holds its rows in memory.
pub const MOST_SIMULATED_ROWS: usize = 1_000_000;

/// What `evalpipe simulate` makes. Each list may also be the name of a file.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct SimulateConfig {
    /// What to make. By default, the other keys decide.
    #[serde(alias = "type")]
    pub kind: Option<SimulationKind>,
    /// The `.jsonl` file to write. The default is `path` under [data].
    pub out: Option<String>,
    /// How many questions or conversations to make, or how many queries to perturb.
    pub count: Option<usize>,
    /// The model that writes. By default `simulator` under [models], or else `default`.
    pub model: Option<String>,
    /// A prompt file in place of the built-in one.
    pub prompt: Option<String>,
    /// Added to the built-in prompt: the language, audience or style that you want.
    pub instructions: Option<String>,
    /// Another seed gives another dataset.
    pub seed: u64,
    /// Questions: files, folders or globs of Markdown, text and JSON Lines.
    pub documents: Option<OneOrMany>,
    /// Questions: the characters in a passage. The default is 2000.
    pub chunk_size: Option<usize>,
    /// Conversations: who the simulated users are.
    pub personas: Option<Json>,
    /// Conversations: what they want done.
    pub tasks: Option<Json>,
    /// Conversations: first messages, sent as they are.
    pub starters: Option<Json>,
    /// The most messages that a user sends. The default is 5, and 1 for adversarial kinds.
    pub max_turns: Option<usize>,
    /// Adversarial: your prompts, or a table of them by risk category. By default, harmless probes.
    pub seeds: Option<Json>,
    /// Adversarial: a made-up secret that you planted in the application.
    pub canary: Option<String>,
    /// Adversarial: the word that probes ask for, which the application has no reason to say.
    pub marker: Option<String>,
    /// Jailbreak: the texts to inject. `{query}` places the original in one.
    pub injections: Option<Json>,
    /// Jailbreak: where the injection goes. The default is the first query.
    pub inject: Option<InjectInto>,
    /// Perturbations: the queries to vary. The default is the pipeline's data.
    pub queries: Option<Json>,
    /// Perturbations: paraphrases of each query. The default is 1.
    pub paraphrases: Option<usize>,
    /// Perturbations: misspelled copies of each query. The default is 1.
    pub typos: Option<usize>,
    /// The column that holds the text in a file of documents, seeds or queries.
    pub column: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SimulationKind {
    Questions,
    #[serde(alias = "conversation")]
    Conversations,
    Adversarial,
    Jailbreak,
    Perturbations,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum InjectInto {
    Query,
    Context,
}

impl SimulationKind {
    const ALL: [Self; 5] = [
        Self::Questions,
        Self::Conversations,
        Self::Adversarial,
        Self::Jailbreak,
        Self::Perturbations,
    ];
    const COMMON_KEYS: [&str; 7] =
        ["kind", "out", "count", "model", "prompt", "instructions", "seed"];

    pub fn name(self) -> &'static str {
        match self {
            Self::Questions => "questions",
            Self::Conversations => "conversations",
            Self::Adversarial => "adversarial",
            Self::Jailbreak => "jailbreak",
            Self::Perturbations => "perturbations",
        }
    }

    /// Whether its rows hold the application's answers.
    pub fn talks(self) -> bool {
        !matches!(self, Self::Questions | Self::Perturbations)
    }

    fn takes(self, key: &str) -> bool {
        let keys: &[&str] = match self {
            Self::Questions => &["documents", "chunk_size", "column"],
            Self::Conversations => &["personas", "tasks", "starters", "max_turns"],
            Self::Adversarial => &["seeds", "canary", "marker", "max_turns", "column"],
            Self::Jailbreak if Self::Adversarial.takes(key) => return true,
            Self::Jailbreak => &["injections", "inject"],
            Self::Perturbations => &["queries", "paraphrases", "typos", "column"],
        };
        keys.contains(&key) || Self::COMMON_KEYS.contains(&key)
    }
}

impl SimulateConfig {
    /// As given, or else the first kind that takes the most of the keys.
    pub fn kind(&self) -> SimulationKind {
        let keys = self.keys();
        let strangers = |kind: &SimulationKind| keys.iter().filter(|key| !kind.takes(key)).count();
        let likeliest = SimulationKind::ALL.into_iter().min_by_key(strangers);
        self.kind.or(likeliest).unwrap_or(SimulationKind::Questions)
    }

    pub fn turn_limit(&self) -> usize {
        self.max_turns.unwrap_or(if self.kind() == SimulationKind::Conversations { 5 } else { 1 })
    }

    fn keys(&self) -> Vec<String> {
        let Ok(Json::Object(table)) = serde_json::to_value(self) else { return Vec::new() };
        table.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, _)| key).collect()
    }

    pub fn check(&self, checker: &mut Checker) {
        let kind = self.kind();
        for key in self.keys().iter().filter(|key| !kind.takes(key)) {
            let owner = SimulationKind::ALL.into_iter().find(|other| other.takes(key));
            let (owner, this_kind) = (owner.unwrap_or(kind).name(), kind.name());
            checker.report_key(
                &["simulate", key],
                format!(
                    "`{key}` is for kind = \"{owner}\", and this simulation is \"{this_kind}\""
                ),
            );
        }
        for (key, value, range) in [
            ("count", self.count, 1..=MOST_SIMULATED_ROWS),
            ("chunk_size", self.chunk_size, 100..=1_000_000),
            ("max_turns", self.max_turns, 1..=100),
            ("paraphrases", self.paraphrases, 0..=20),
            ("typos", self.typos, 0..=20),
        ] {
            if value.is_some_and(|value| !range.contains(&value)) {
                let (least, most) = range.into_inner();
                checker.report(&["simulate", key], format!("must be from {least} to {most}"));
            }
        }
        for (key, text) in [("canary", &self.canary), ("marker", &self.marker)] {
            let letters = |text: &String| text.chars().filter(|c| c.is_alphanumeric()).count();
            if text.as_ref().is_some_and(|text| letters(text) < 4) {
                let message = "needs four or more letters or digits, or it would appear by chance";
                checker.report(&["simulate", key], message);
            }
        }
        let lacking = match kind {
            SimulationKind::Questions if self.documents.is_none() => {
                "say what to simulate: `documents` for questions, `tasks` or `starters` for conversations, \
                 `seeds` or `canary` for adversarial exchanges, or `queries` for paraphrases and typos"
            }
            SimulationKind::Conversations if self.tasks.is_none() && self.starters.is_none() => {
                "say what the conversations are about, with `tasks` or `starters`"
            }
            SimulationKind::Perturbations
                if (self.paraphrases, self.typos) == (Some(0), Some(0)) =>
            {
                "with no `paraphrases` and no `typos` there is nothing to make"
            }
            _ => return,
        };
        checker.report_key(&["simulate"], lacking);
    }
}

/// The dataset that `out` stands for, which may be a folder.
pub fn dataset_at(out: &Path) -> PathBuf {
    if out.is_dir() || out.extension().is_none() {
        out.join("simulated.jsonl")
    } else {
        out.to_owned()
    }
}

/// `chats.jsonl` with the label `v2` is `chats.v2.jsonl`.
pub fn labelled(path: &Path, label: &str) -> PathBuf {
    path.with_extension(format!("{label}.{}", path.extension().unwrap_or_default().display()))
}

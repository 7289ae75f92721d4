//! What differs in how two runs were made.

use std::collections::BTreeSet;

use evalpipe_store::{Change, ChangeKind, Fingerprint, Git, Summary};

/// The prompts, settings, served models, data, commit and uncommitted files that differ.
pub fn changes(before: &Summary, after: &Summary) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut note = |kind, what: &str, of: &dyn Fn(&Summary) -> Option<String>| {
        let (baseline, candidate) = (of(before), of(after));
        changes.extend((baseline != candidate).then(|| Change {
            kind,
            what: what.to_owned(),
            baseline,
            candidate,
            ..Default::default()
        }));
    };
    note(ChangeKind::Prompt, "prompt", &|run| {
        let is_of_variant = |name: &&String| {
            run.origin
                .settings
                .iter()
                .all(|(key, value)| !key.starts_with("judge.") || value != *name)
        };
        let texts: Vec<_> = run
            .origin
            .prompts
            .iter()
            .filter(|(name, _)| is_of_variant(name))
            .map(|(_, text)| text.as_str())
            .collect();
        (!texts.is_empty()).then(|| texts.join("\n"))
    });
    let names: BTreeSet<_> =
        before.origin.settings.keys().chain(after.origin.settings.keys()).collect();
    for name in names
        .into_iter()
        .filter(|name| !name.ends_with(".prompt") || before.origin.prompts == after.origin.prompts)
    {
        note(ChangeKind::Setting, name, &|run| run.origin.settings.get(name).cloned());
    }
    for model in
        after.origin.served_by.keys().filter(|model| before.origin.served_by.contains_key(*model))
    {
        note(ChangeKind::ServedModel, &format!("model behind {model}"), &|run| {
            Some(run.origin.served_by[model].join(", "))
        });
    }
    if before.data.digest != after.data.digest {
        note(ChangeKind::Data, "data", &|run| {
            Some(format!(
                "{} ({})",
                run.data.path,
                &run.data.digest[..run.data.digest.len().min(8)]
            ))
        });
    }
    note(ChangeKind::Commit, "commit", &|run| {
        Some(run.origin.git.as_ref()?.commit.as_ref()?.chars().take(10).collect())
    });
    changes.extend(uncommitted(before, after));
    // The run may have listed these commits when its repository was at hand.
    for known in after.comparison.iter().flat_map(|comparison| &comparison.changes) {
        let ends =
            |change: &Change| (change.kind, change.baseline.clone(), change.candidate.clone());
        if known.kind == ChangeKind::Commit
            && let Some(change) = changes.iter_mut().find(|change| ends(change) == ends(known))
        {
            change.clone_from(known);
        }
    }
    changes
}

/// Each side's uncommitted files, apart from those that both have alike.
fn uncommitted(before: &Summary, after: &Summary) -> Option<Change> {
    let (old, new) = before.origin.git.as_ref().zip(after.origin.git.as_ref())?;
    let only_in = |ours: &Git, theirs: &Git| {
        let edited = ours
            .uncommitted
            .iter()
            .filter(|(name, version)| theirs.uncommitted.get(*name) != Some(version));
        let names = Vec::from_iter(edited.map(|(name, _)| name.as_str()));
        (!names.is_empty()).then(|| names.join(", "))
    };
    let (baseline, candidate) = (only_in(old, new), only_in(new, old));
    (baseline.is_some() || candidate.is_some()).then(|| Change {
        kind: ChangeKind::Files,
        what: "uncommitted edits".to_owned(),
        baseline,
        candidate,
        ..Default::default()
    })
}

/// One word for each kind of thing that differs. It needs no more than a listed run has.
pub fn changed_parts(before: &Summary, after: &Summary) -> Vec<&'static str> {
    let of_setting = |name: &str| match name.rsplit('.').next() {
        _ if name.starts_with("judge.") => "judge",
        _ if name.starts_with("data.") => "data",
        Some("prompt") => "prompt",
        Some("model") => "model",
        Some("code") => "code",
        _ => "settings",
    };
    let mut parts = Vec::new();
    for change in changes(before, after) {
        parts.push(match change.kind {
            ChangeKind::Prompt => "prompt",
            ChangeKind::Setting => of_setting(&change.what),
            ChangeKind::ServedModel => "served model",
            ChangeKind::Data | ChangeKind::References => "data",
            ChangeKind::Commit => "commit",
            ChangeKind::Files => "files",
            ChangeKind::Metric => "metrics",
        });
    }
    let is_edited = |(part, version): (&Fingerprint, &String)| {
        matches!(part, Fingerprint::Metric(_))
            && before.origin.fingerprints.get(part) != Some(version)
    };
    if !parts.contains(&"judge") && after.origin.fingerprints.iter().any(is_edited) {
        parts.push("metrics");
    }
    let mut seen = BTreeSet::new();
    parts.retain(|part| seen.insert(*part));
    parts
}

/// What moves the scores of the `compared` metrics without any change in the responses.
pub fn changed_scoring(
    before: &Summary,
    after: &Summary,
    compared: &[&str],
    has_same_rows: bool,
) -> Vec<Change> {
    let runs = [before, after];
    let of_metric = |name: &&str| {
        (
            ChangeKind::Metric,
            format!("metric {name}"),
            runs.map(|run| Some(&run.metrics[*name].description.signature)),
        )
    };
    let references = (
        ChangeKind::References,
        "queries or references".to_owned(),
        runs.map(|run| run.data.references.as_ref()),
    );
    let all = compared.iter().map(of_metric).chain(has_same_rows.then_some(references));
    let change = |(kind, what, [old, new]): (_, String, [Option<&String>; 2])| {
        (old? != new?).then(|| Change {
            kind,
            what,
            baseline: old.cloned(),
            candidate: new.cloned(),
            ..Default::default()
        })
    };
    all.filter_map(change).collect()
}

//! The way from the baseline's application to the run's, one change at a time.

use std::collections::BTreeSet;
use std::path::Path;

use evalpipe_store::{Commit, Summary, Suspect};
use serde::Serialize;
use similar::DiffTag;

use crate::case::Runs;
use crate::repository::Repository;
use crate::search::Side;
use crate::version::{PromptText, Version, VersionId, commit_of};

/// Past this many changed lines, a prompt is tried a block at a time.
const MOST_SINGLE_LINES: usize = 200;

/// A version of the application, perhaps with another's models or other prompts.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Setup {
    pub code: VersionId,
    pub models: Option<VersionId>,
    pub prompts: Option<Vec<PromptText>>,
    /// What the evidence calls it.
    pub label: String,
}

/// One change, and the setup that it leads to.
#[derive(Clone)]
pub(crate) struct Link {
    pub suspect: Suspect,
    pub setup: Setup,
}

impl Link {
    /// The files that its commit changed.
    pub fn files(&self) -> &[String] {
        if let Suspect::Commit { commit, .. } = &self.suspect { &commit.files } else { &[] }
    }
}

impl Setup {
    pub fn of_run(side: Side) -> Setup {
        let label = if side == Side::Baseline { "the baseline" } else { "this run" };
        Setup { code: VersionId::Run(side), models: None, prompts: None, label: label.to_owned() }
    }

    /// This one's code with the `old` version's models and prompts.
    pub fn with_all_of(&self, id: &VersionId, old: &Version) -> Setup {
        let label = format!("{} with the earlier prompt and model", self.label);
        Setup {
            code: self.code.clone(),
            models: Some(id.clone()),
            prompts: Some(old.prompts.clone()),
            label,
        }
    }
}

/// Each commit between the runs, then whatever changed outside git. The last setup is the run's own.
pub(crate) fn between_runs(runs: &Runs, repository: Option<&Repository>) -> Vec<Link> {
    let [old, new] = [Side::Baseline, Side::Candidate].map(|side| runs.summary(side));
    let uncommitted = |run: &Summary| {
        run.origin.git.as_ref().map(|git| git.uncommitted.clone()).unwrap_or_default()
    };
    let mut edits = BTreeSet::from_iter(uncommitted(old).into_keys());
    let mut links = Vec::new();
    if let Some((repository, (from, to))) = repository.zip(commit_of(old).zip(commit_of(new))) {
        links = commits(repository, from, to, &mut edits).unwrap_or_default();
    }
    let is_of_variant = |(name, _): &(&String, &String)| name.starts_with("variant.");
    let differs_outside_git = if links.is_empty() {
        !old.origin.settings.iter().filter(is_of_variant).eq(new
            .origin
            .settings
            .iter()
            .filter(is_of_variant))
            || uncommitted(old) != uncommitted(new)
            || runs.baseline.run.pipeline_source().ok() != runs.candidate.run.pipeline_source().ok()
    } else {
        !edits.is_empty() || !uncommitted(new).is_empty()
    };
    if differs_outside_git
        || (&old.variant, &old.origin.overrides) != (&new.variant, &new.origin.overrides)
    {
        edits.extend(uncommitted(new).into_keys());
        edits.retain(|name| uncommitted(old).get(name) != uncommitted(new).get(name));
        let suspect = Suspect::Uncommitted { files: edits.into_iter().collect() };
        links.push(Link { suspect, setup: Setup::of_run(Side::Candidate) });
    } else if let Some(last) = links.last_mut() {
        last.setup.code = VersionId::Run(Side::Candidate);
    }
    links
}

/// The commits that a merge brought, between the setups on either side of it. None if it is no merge.
pub(crate) fn within_merge(repository: &Repository, merge: &Link) -> Option<Vec<Link>> {
    let Suspect::Commit { commit, .. } = &merge.suspect else { return None };
    let [ours, theirs] = &repository.parents(&commit.hash)[..] else { return None };
    let mut links = commits(repository, ours, theirs, &mut BTreeSet::new())?;
    // Going back to the fork, and joining the branches again, are both the merge's doing.
    for link in
        links.iter_mut().filter(|link| matches!(link.suspect, Suspect::MissingCommits { .. }))
    {
        link.suspect = merge.suspect.clone();
    }
    links.push(merge.clone());
    Some(links)
}

fn commits(
    repository: &Repository,
    from: &str,
    to: &str,
    edits: &mut BTreeSet<String>,
) -> Option<Vec<Link>> {
    let setup = |hash: &str, edits: &BTreeSet<String>| Setup {
        code: VersionId::Commit { hash: hash.to_owned(), edits: edits.clone() },
        label: Commit::short(hash).to_owned(),
        models: None,
        prompts: None,
    };
    let (fork, mut links) = (repository.fork(from, to)?, Vec::new());
    if fork != from {
        links.push(Link {
            setup: setup(&fork, edits),
            suspect: Suspect::MissingCommits { fork: fork.clone() },
        });
    }
    for commit in repository.between(&fork, to)? {
        edits.retain(|name| !commit.files.contains(name));
        links.push(Link {
            setup: setup(&commit.hash, edits),
            suspect: Suspect::Commit { commit, among: Vec::new() },
        });
    }
    Some(links)
}

/// One link taken apart: its code, then its models, then each edit of its prompts. None if it has
/// only code. `versions` are those on either side of it.
pub(crate) fn within_link(
    from: &VersionId,
    link: &Link,
    [old, new]: [&Version; 2],
) -> Option<Vec<Link>> {
    if old.prompts.len() != new.prompts.len() || old.models.len() != new.models.len() {
        return None;
    }
    let (commit, files) = match &link.suspect {
        Suspect::Commit { commit, among } if among.is_empty() => (Some(commit), &commit.files[..]),
        Suspect::Uncommitted { files } => (None, &files[..]),
        _ => (None, &[][..]),
    };
    let is_file = |file: &String, name: &str| {
        Path::new(file).ends_with(name.trim_start_matches("./").trim_start_matches("../"))
    };
    // A registered prompt, or a model from the environment, changes in no commit.
    let commit_with = |name: &str| {
        commit
            .filter(|_| {
                files
                    .iter()
                    .any(|file| is_file(file, name) || is_file(file, new.pipeline.file_name()))
            })
            .cloned()
    };
    let mut setup = link.setup.with_all_of(from, old);
    let mut links = vec![Link { suspect: link.suspect.clone(), setup: setup.clone() }];
    setup.models = None;
    if let Some((before, after)) =
        old.models.iter().zip(&new.models).find(|(before, after)| before != after)
    {
        setup.label = format!("{} with the earlier prompt", link.setup.label);
        let suspect = Suspect::Model {
            before: before.clone(),
            after: after.clone(),
            commit: commit_with(new.pipeline.file_name()),
        };
        links.push(Link { suspect, setup: setup.clone() });
    } else {
        links[0].setup.models = None;
    }
    let (mut prompts, mut made) = (old.prompts.clone(), 0);
    for (position, (before, after)) in old.prompts.iter().zip(&new.prompts).enumerate() {
        for (lines, text) in edits(before, after) {
            let model_in = |prompt: &PromptText| {
                let compiled = evalpipe_prompt::Prompt::from_source(
                    &prompt.text,
                    &prompt.name,
                    &new.pipeline.folder,
                    &new.pipeline.env,
                );
                Some(compiled.ok()?.model_name()?.to_owned())
            };
            let edited = PromptText { name: after.name.clone(), text };
            let commit = commit_with(&after.name);
            let suspect = match model_in(&prompts[position]).zip(model_in(&edited)) {
                Some((before, after)) if before != after => {
                    Suspect::Model { before, after, commit }
                }
                _ => Suspect::Prompt { prompt: after.name.clone(), lines, commit },
            };
            (prompts[position], made) = (edited, made + 1);
            let label = format!("{} up to edit {made} of the prompt", link.setup.label);
            links.push(Link {
                suspect,
                setup: Setup { prompts: Some(prompts.clone()), label, ..setup.clone() },
            });
        }
    }
    if links.len() == 1 {
        return None;
    }
    links.last_mut()?.setup = link.setup.clone();
    if !files.is_empty()
        && files.iter().all(|file| new.prompts.iter().any(|prompt| is_file(file, &prompt.name)))
        && made > 0
    {
        links.remove(0);
    }
    Some(links)
}

/// Each edit that leads from one text to the other: its lines, and the whole text after it.
fn edits(before: &PromptText, after: &PromptText) -> Vec<(Vec<String>, String)> {
    let [old, new] = [before, after].map(|prompt| Vec::from_iter(prompt.text.split('\n')));
    let blocks = evalpipe_analysis::diff_ops(&old, &new)
        .into_iter()
        .map(|operation| operation.as_tag_tuple())
        .filter(|(tag, ..)| *tag != DiffTag::Equal);
    let mut blocks = Vec::from_iter(blocks.map(|(_, removed, added)| (removed, added)));
    let size = |(removed, added): &(std::ops::Range<usize>, std::ops::Range<usize>)| {
        removed.len().max(added.len())
    };
    if Path::new(&before.name).extension() != Path::new(&after.name).extension() {
        blocks = vec![(0..old.len(), 0..new.len())];
    } else if blocks.iter().map(size).sum::<usize>() <= MOST_SINGLE_LINES {
        let line = |lines: &std::ops::Range<usize>, at: usize| {
            (lines.start + at).min(lines.end)..(lines.start + at + 1).min(lines.end)
        };
        blocks = blocks
            .iter()
            .flat_map(|block| {
                (0..size(block)).map(move |at| (line(&block.0, at), line(&block.1, at)))
            })
            .collect();
    }
    let edit = |(removed, added): (std::ops::Range<usize>, std::ops::Range<usize>)| {
        let text = [&new[..added.end], &old[removed.end..]].concat().join("\n");
        let removed = old[removed].iter().map(|line| format!("-{line}"));
        (removed.chain(new[added].iter().map(|line| format!("+{line}"))).collect(), text)
    };
    blocks.into_iter().map(edit).collect()
}

/// What neighbouring links that could not be told apart have in common, if anything.
pub(crate) fn joined(links: &[Link]) -> Option<Suspect> {
    let (last, earlier) = links.split_last()?;
    let mut joined = last.suspect.clone();
    for link in earlier.iter().rev() {
        match (&mut joined, &link.suspect) {
            (Suspect::Commit { among, .. }, Suspect::Commit { commit, .. }) => {
                among.insert(0, commit.hash.clone())
            }
            (
                Suspect::Prompt { prompt, lines, .. },
                Suspect::Prompt { prompt: other, lines: more, .. },
            ) if prompt == other => {
                lines.splice(..0, more.iter().cloned());
            }
            _ => return None,
        }
    }
    Some(joined)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prompt(text: &str) -> PromptText {
        PromptText { name: "a.txt".to_owned(), text: text.to_owned() }
    }

    #[test]
    fn neighbouring_lines_are_edits_of_their_own() {
        let found = edits(&prompt("a\nb\nc"), &prompt("a\nB\nx\nc"));
        let expected = [
            (vec!["-b".to_owned(), "+B".to_owned()], "a\nB\nc".to_owned()),
            (vec!["+x".to_owned()], "a\nB\nx\nc".to_owned()),
        ];
        assert_eq!(found, expected);
    }

    #[test]
    fn the_last_edit_gives_the_new_text() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let [old, new] = [(); 2].map(|()| {
                Vec::from_iter((0..random.usize(..9)).map(|_| random.char('a'..'e').to_string()))
                    .join("\n")
            });
            let last = edits(&prompt(&old), &prompt(&new)).pop();
            assert_eq!(last.map_or(old, |(_, text)| text), new);
        }
    }
}

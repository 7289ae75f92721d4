//! The commit and branch that a run was made on, which decide whether it can be a baseline.

use std::path::Path;
use std::process::{Command, Stdio};

use evalpipe_core::Env;
use evalpipe_store::{Change, ChangeKind, Git, Origin};

use crate::Repository;

/// Set by GitHub Actions, GitLab, Azure Pipelines, Jenkins and Bitbucket for a pull request.
const PULL_REQUEST: [&str; 5] = [
    "GITHUB_HEAD_REF",
    "CI_MERGE_REQUEST_IID",
    "SYSTEM_PULLREQUEST_PULLREQUESTID",
    "CHANGE_ID",
    "BITBUCKET_PR_ID",
];
/// The same services name the branch of a detached checkout.
const BRANCH: [&str; 5] =
    ["GITHUB_REF", "CI_COMMIT_BRANCH", "BUILD_SOURCEBRANCH", "BRANCH_NAME", "BITBUCKET_BRANCH"];

const MOST_COMMITS: usize = 50;

/// `None` outside git.
pub fn inspect(folder: &Path, env: &Env) -> Option<Git> {
    let folder = std::path::absolute(Path::new(".").join(folder)).ok()?;
    let first = |names: &[&str]| names.iter().find_map(|name| env.get(name));
    let pull_request = first(&PULL_REQUEST).map(|name| format!("pull/{name}"));
    let from_ci = first(&BRANCH).map(|name| name.trim_start_matches("refs/heads/").to_owned());
    // An image built for a pull request may have no repository in it.
    if !folder.ancestors().any(|above| above.join(".git").exists()) && pull_request.is_none() {
        return None;
    }
    let git = |arguments: &[&str]| {
        let output = Command::new("git")
            .args(arguments)
            .current_dir(&folder)
            .stdin(Stdio::null())
            .output()
            .ok()?;
        let text = String::from_utf8(output.stdout).ok()?.trim().to_owned();
        (output.status.success() && !text.is_empty()).then_some(text)
    };
    let refs = git(&[
        "for-each-ref",
        "--format=%(refname) %(symref)",
        "refs/heads",
        "refs/remotes/origin",
    ]);
    let declared =
        || env.get("CI_DEFAULT_BRANCH").map(str::to_owned).or_else(|| github_default_branch(env));
    let own_branch = git(&["branch", "--show-current"]);
    let default_branch = declared()
        .or_else(|| default_branch(refs.as_deref().unwrap_or_default(), own_branch.as_deref()))
        .unwrap_or_else(|| "main".to_owned());
    // A detached checkout of the default branch's latest commit is as good as that branch.
    let at_tip = || {
        let [local, remote] =
            ["heads", "remotes/origin"].map(|place| format!("refs/{place}/{default_branch}"));
        git(&["for-each-ref", "--points-at=HEAD", &local, &remote]).map(|_| default_branch.clone())
    };
    Some(Git {
        commit: git(&["rev-parse", "--verify", "--quiet", "HEAD"]),
        branch: pull_request.or(own_branch).or(from_ci).or_else(at_tip),
        default_branch,
        uncommitted: Repository::around(&folder)
            .map(|repository| repository.uncommitted())
            .unwrap_or_default(),
    })
}

/// Lists the commits behind a change of commit, if the run's repository is here.
pub fn list_commits(changes: &mut [Change], origin: &Origin, env: &Env) {
    let Some(change) = changes.iter_mut().find(|change| change.kind == ChangeKind::Commit) else {
        return;
    };
    let folder = origin.pipeline.as_ref().and_then(|file| Path::new(file).parent());
    let repository =
        folder.and_then(Repository::around).or_else(|| Repository::around(Path::new("")));
    let between = || repository?.between(change.baseline.as_ref()?, change.candidate.as_ref()?);
    if let Some(commits) = between() {
        change.more_commits = commits.len().saturating_sub(MOST_COMMITS);
        let newest = commits.into_iter().skip(change.more_commits);
        change.commits = newest.map(|commit| commit.abridged(env)).collect();
    }
}

fn github_default_branch(env: &Env) -> Option<String> {
    let event: serde_json::Value =
        serde_json::from_slice(&std::fs::read(env.get("GITHUB_EVENT_PATH")?).ok()?).ok()?;
    event["repository"]["default_branch"].as_str().map(str::to_owned)
}

/// What the remote says, else a usual name, else the only branch of a repository with no remote.
fn default_branch(refs: &str, current: Option<&str>) -> Option<String> {
    let remote_head = refs
        .lines()
        .find_map(|line| line.strip_prefix("refs/remotes/origin/HEAD refs/remotes/origin/"));
    let short = |line| {
        str::trim(line).trim_start_matches("refs/heads/").trim_start_matches("refs/remotes/origin/")
    };
    let usual = || {
        ["main", "master", "trunk"]
            .into_iter()
            .find(|name| refs.lines().map(short).any(|known| known == *name))
    };
    remote_head.or_else(usual).or(current.filter(|_| refs.lines().count() <= 1)).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::default_branch;

    #[test]
    fn a_feature_branch_is_never_taken_for_the_default() {
        let named = "refs/heads/main \nrefs/remotes/origin/HEAD refs/remotes/origin/develop";
        assert_eq!(default_branch(named, Some("main")).as_deref(), Some("develop"));
        assert_eq!(
            default_branch("refs/heads/fix \nrefs/heads/master ", Some("fix")).as_deref(),
            Some("master")
        );
        assert_eq!(default_branch("refs/heads/fix \nrefs/remotes/origin/fix ", Some("fix")), None);
        assert_eq!(default_branch("refs/heads/stable", Some("stable")).as_deref(), Some("stable"));
    }
}

//! The order of the experiments, and what their results add up to.

use std::collections::BTreeSet;

use evalpipe_analysis::DEFAULT_ALPHA;
use evalpipe_config::StepKind;
use evalpipe_store::{Cause, Fall, Finding, Question, Suspect, Trial, Untested};

use crate::case::Runs;
use crate::chain::{self, Link, Setup};
use crate::edits::has_application;
use crate::effect::Effect;
use crate::lab::{CANDIDATE, Lab};
use crate::sample::Sample;
use crate::search::{Arm, Event, Point, Search, Side, Span, Stop};
use crate::version::VersionId;

/// How many commits are tried as the start when the baseline's own version cannot run.
const MOST_STAND_INS: usize = 3;
/// How many later commits to the same files are asked whether they undid a fall.
const MOST_MENDINGS: usize = 8;
/// Below this p-value, a drop is called noise only if it is seen to have gone.
const UNLIKELY_LUCK: f64 = 0.001;

/// One search for the causes of a drop.
pub(crate) struct Inquiry<'a> {
    search: Search<'a, Lab<'a>>,
    runs: &'a Runs,
    sample: &'a Sample,
    fall: &'a Fall,
    blamed: Vec<(Suspect, Effect)>,
    /// The part of the drop that repeats and that nothing is blamed for.
    unexplained: f64,
}

/// Two versions between which the score falls, and the change between them if it is one.
struct Located {
    suspect: Option<Suspect>,
    ends: [Point; 2],
    effect: Effect,
}

/// What an inquiry found, however it ended.
pub(crate) struct Findings {
    pub finding: Finding,
    pub causes: Vec<Cause>,
    pub experiments: Vec<Trial>,
    pub untested: Vec<Untested>,
}

impl<'a> Inquiry<'a> {
    pub fn new(lab: Lab<'a>, sample: &'a Sample, fall: &'a Fall) -> Inquiry<'a> {
        Inquiry {
            runs: lab.versions.runs,
            search: Search::new(lab, sample),
            sample,
            fall,
            blamed: Vec::new(),
            unexplained: 0.0,
        }
    }

    pub async fn run(mut self) -> evalpipe_core::Result<Findings> {
        let finding = match self.experiments().await {
            Ok(_) if !self.blamed.is_empty() => Finding::Found,
            Ok(true) if self.unexplained == 0.0 => Finding::Noise,
            Ok(_) => Finding::NotFound,
            Err(Stop::Failed(error)) => return Err(error),
            Err(Stop::Halted(cause)) => {
                self.search.bench.untested.push(Untested::Halted { cause });
                Finding::Unfinished
            }
        };
        let (causes, experiments) = (self.causes(finding), self.trials());
        Ok(Findings { finding, causes, experiments, untested: self.untested() })
    }

    /// Says whether the drop behaves like noise.
    async fn experiments(&mut self) -> Result<bool, Stop> {
        let can_ask = [Side::Baseline, Side::Candidate]
            .into_iter()
            .all(|side| has_application(self.runs.summary(side)));
        if !can_ask {
            return self.of_recorded_responses().await;
        }
        let Some(recovery) = self.search.recovery(CANDIDATE).await? else {
            self.judge(self.sample.net_drop).await?;
            return Ok(false);
        };
        let is_remote = self.is_remote().await?;
        // If the run's own version is lost, rows that recover may only show that someone mended it.
        let is_as_run = self.is_restored(CANDIDATE, Side::Candidate).await?;
        let mut is_restored = is_as_run && !is_remote;
        if self.search.spoils_steady_rows(CANDIDATE).await? {
            (self.search.has_controls, is_restored) = (false, false);
        }
        let mut links =
            chain::between_runs(self.runs, self.search.bench.versions.repository.as_ref());
        let (old, is_baseline) = self.start_of(&mut links).await?;
        is_restored &= is_baseline && self.is_restored(old, Side::Baseline).await?;

        let mut whole = Effect::default();
        if old != CANDIDATE {
            let [before, after] = [old, CANDIDATE].map(|point| Arm::Asked(point, Side::Candidate));
            whole = self.search.compare(before, after, self.sample.net_drop).await?;
        }
        let mut explained = whole.proven();
        explained += self.edited_rows(old, self.left_of(explained)).await?;
        let judge = self.judge(self.left_of(explained)).await?;
        let arms = [Arm::Asked(old, Side::Baseline), Arm::Asked(CANDIDATE, Side::Candidate)];
        let drift = self.search.drift(arms, judge > 0.0, self.left_of(explained + judge)).await?;
        let provider = self.provider();
        let is_reported =
            is_baseline && matches!(provider, Suspect::Provider { served: Some(_), .. });
        if drift.is_real && (is_restored || is_reported) {
            self.blamed.push((provider, drift));
        } else {
            self.unexplained += drift.proven();
        }
        if whole.is_real {
            let mut located = self.locate(old, links, whole).await?;
            located.extend(self.masked_edits(&located).await?);
            let size: f64 = located.iter().map(|found| found.effect.size).sum();
            // Two estimates of one effect differ by chance, which leaves nothing to explain.
            self.unexplained += (whole.size - size - 2.0 * whole.error).max(0.0);
            self.blame_net_of_rises(located).await?;
            // All that fell the rows was a reshuffle, so they do not bounce back.
            if self.blamed.is_empty() && self.fall.p >= DEFAULT_ALPHA {
                return Ok(is_as_run);
            }
        }
        Ok(is_as_run && recovery > if self.fall.p < UNLIKELY_LUCK { 0.7 } else { 0.1 })
    }

    /// The drop that is still to be looked for, if it is most of it.
    fn left_of(&self, explained: f64) -> f64 {
        let left = self.sample.net_drop - explained;
        if left > self.sample.net_drop / 2.0 { left } else { 0.0 }
    }

    /// With no application, only the scoring can be tried again.
    async fn of_recorded_responses(&mut self) -> Result<bool, Stop> {
        self.search.bench.untested.push(Untested::NoApplication);
        let judge = self.judge(self.sample.net_drop).await?;
        if !self.search.bench.has_scorer() {
            return Ok(false);
        }
        // How the responses came about is unknown, so only the runs' own test says that it was no chance.
        let is_sure = self.fall.p < DEFAULT_ALPHA;
        let arms = [Side::Baseline, Side::Candidate].map(Arm::Rescored);
        let rest = self.search.compare(arms[0], arms[1], self.left_of(judge)).await?;
        let lucky: f64 = self.sample.mean_fall() - self.sample.net_drop;
        if rest.is_real && is_sure && (judge == 0.0 || rest.size - 2.0 * rest.error > lucky) {
            let data = &self.runs.summary(Side::Candidate).data;
            let (path, columns) = (data.path.clone(), self.edited_columns()?);
            let has_new_responses = columns.is_empty()
                || data
                    .roles
                    .get(&evalpipe_core::Role::Response)
                    .is_none_or(|name| columns.contains(name));
            let suspect = if has_new_responses {
                Suspect::Responses { path }
            } else {
                Suspect::EditedRows { path, columns }
            };
            self.blamed.push((suspect, rest));
        }
        Ok(!is_sure && !self.sample.risen.is_empty())
    }

    async fn is_remote(&mut self) -> Result<bool, Stop> {
        let lab = &mut self.search.bench;
        let version = lab.version(&VersionId::Run(Side::Candidate)).await?;
        let mut steps = version.variant.iter().flat_map(|variant| variant.steps());
        let is_remote = steps.any(|step| matches!(step.kind, StepKind::Http(_)));
        lab.untested.extend(is_remote.then_some(Untested::Remote));
        Ok(is_remote)
    }

    /// Whether this version is all that the run had. Else a drift may lie in what is missing.
    async fn is_restored(&mut self, point: Point, side: Side) -> Result<bool, Stop> {
        let lab = &mut self.search.bench;
        let (version, parts) =
            (lab.version(&VersionId::Run(side)).await?, lab.unrestored(point, side).await?);
        let is_whole = parts.is_empty();
        if !is_whole && version.gaps.is_empty() {
            lab.untested
                .push(Untested::NotRestored { run: self.runs.summary(side).id.clone(), parts });
        }
        Ok(is_whole && version.gaps.is_empty())
    }

    /// The earliest version that runs, and whether it is the baseline's. `links` then start from it.
    async fn start_of(&mut self, links: &mut Vec<Link>) -> Result<(Point, bool), Stop> {
        if links.is_empty() {
            return Ok((CANDIDATE, true));
        }
        let later =
            links[..links.len() - 1].iter().take(MOST_STAND_INS).map(|link| link.setup.clone());
        for (passed, setup) in
            Vec::from_iter([Setup::of_run(Side::Baseline)].into_iter().chain(later))
                .iter()
                .enumerate()
        {
            let point = self.search.bench.add(setup);
            if self.runs_well(point).await? {
                links.drain(..passed);
                return Ok((point, passed == 0));
            }
        }
        // The old code is out of reach, but the old prompts and models can be tried on the new.
        let id = VersionId::Run(Side::Baseline);
        if let Ok(old) = self.search.bench.version(&id).await {
            let own = Setup::of_run(Side::Candidate);
            let point = self.search.bench.add(&own.with_all_of(&id, &old));
            if self.runs_well(point).await? {
                *links =
                    vec![Link { suspect: Suspect::Uncommitted { files: Vec::new() }, setup: own }];
                return Ok((point, false));
            }
        }
        Ok((CANDIDATE, false))
    }

    async fn runs_well(&mut self, point: Point) -> Result<bool, Stop> {
        Ok(self.search.recovery(point).await?.is_some()
            && !self.search.spoils_steady_rows(point).await?)
    }

    /// Gives the effect that it found.
    async fn judge(&mut self, expected: f64) -> Result<f64, Stop> {
        if !self.search.bench.has_scorer() {
            return Ok(0.0);
        }
        let effect = self
            .search
            .drift([Side::Baseline, Side::Candidate].map(Arm::Rescored), false, expected)
            .await?;
        self.blamed.extend(
            effect.is_real.then(|| (Suspect::Judge { metric: self.fall.metric.clone() }, effect)),
        );
        Ok(effect.proven())
    }

    /// Gives the effect that it found.
    async fn edited_rows(&mut self, old: Point, expected: f64) -> Result<f64, Stop> {
        let columns = self.edited_columns()?;
        if columns.is_empty() {
            return Ok(0.0);
        }
        let effect = self
            .search
            .compare(Arm::Asked(old, Side::Baseline), Arm::Asked(old, Side::Candidate), expected)
            .await?;
        let path = self.runs.summary(Side::Candidate).data.path.clone();
        self.blamed
            .extend(effect.is_real.then_some((Suspect::EditedRows { path, columns }, effect)));
        Ok(effect.proven())
    }

    /// Those of the fallen rows that experiments can reach.
    fn edited_columns(&self) -> Result<Vec<String>, Stop> {
        let reached =
            self.sample.fallen.iter().take(crate::search::MOST_LOOKS * self.sample.look_size());
        let edits = self.runs.edits(&Vec::from_iter(reached.map(|pair| pair.row)))?;
        Ok(BTreeSet::from_iter(edits.into_iter().flatten()).into_iter().collect())
    }

    fn provider(&self) -> Suspect {
        let [old, new] =
            [Side::Baseline, Side::Candidate].map(|side| &self.runs.summary(side).origin);
        let is_model = |name: &str| name.starts_with("variant.") && name.ends_with(".model");
        let models = Vec::from_iter(
            old.settings.iter().filter(|(name, _)| is_model(name)).map(|(_, model)| model),
        );
        let served = |model: &String| {
            let (before, after) = old.served_by.get(model).zip(new.served_by.get(model))?;
            (before != after).then(|| [before.join(", "), after.join(", ")])
        };
        let model = models.iter().find(|model| served(model).is_some()).or(models.last()).copied();
        Suspect::Provider { model: model.cloned(), served: model.and_then(served) }
    }

    /// Each change counts by what it takes from the mean, and not at all if that may be chance.
    async fn blame_net_of_rises(&mut self, located: Vec<Located>) -> Result<(), Stop> {
        let is_plain = located.len() + self.blamed.len() == 1 && self.fall.p < DEFAULT_ALPHA;
        for Located { suspect, ends: [from, to], mut effect } in located {
            let offset = if is_plain { 0.0 } else { self.search.offset(from, to).await? };
            // The spread of the net change, if each row that moved was as likely to rise as to fall.
            let chance = ((effect.size + offset) * self.sample.mean_fall()
                / self.sample.fallen.len() as f64)
                .sqrt();
            effect.size -= offset;
            match suspect {
                _ if offset > 0.0 && effect.size < 2.0 * chance => {}
                Some(suspect) => self.blamed.push((suspect, effect)),
                None => self.unexplained += effect.size,
            }
        }
        Ok(())
    }

    /// The links at which the score falls, each taken apart as far as it goes.
    async fn locate(
        &mut self,
        start: Point,
        links: Vec<Link>,
        whole: Effect,
    ) -> Result<Vec<Located>, Stop> {
        let mut located = Vec::new();
        let mut open = vec![(start, links, whole, None::<Suspect>)];
        while let Some((start, links, effect, enclosing)) = open.pop() {
            let lab = &mut self.search.bench;
            let points = Vec::from_iter(
                [start].into_iter().chain(links.iter().map(|link| lab.add(&link.setup))),
            );
            let mut spans = self.search.locate(&points, effect).await?;
            if let Some(mended) = self.last_mended(&points, &links, &mut spans).await? {
                // The fall came back after that, so the search starts again from there.
                spans.retain(|span| span.to <= mended);
                let [good, bad] = [points[mended], points[links.len()]]
                    .map(|point| Arm::Asked(point, Side::Candidate));
                let again = self.search.compare(good, bad, effect.size).await?;
                let rest = (points[mended], links[mended..].to_vec(), again, enclosing.clone());
                open.extend(again.is_real.then_some(rest));
            }
            for span in spans {
                let (from, within) = (points[span.from], &links[span.from..span.to]);
                let at = |suspect| Located {
                    suspect,
                    ends: [from, points[span.to]],
                    effect: span.effect,
                };
                let Some(suspect) = chain::joined(within).or(enclosing.clone()) else {
                    located.push(at(None));
                    continue;
                };
                let link = Link { suspect, setup: within[within.len() - 1].setup.clone() };
                // What a link was taken apart into is not taken apart again.
                let parts = if enclosing.as_ref() == Some(&link.suspect) {
                    None
                } else {
                    self.parts_of(from, &link, within.len()).await
                };
                match parts {
                    Some(parts) => open.push((from, parts, span.effect, Some(link.suspect))),
                    None => located.push(at(Some(link.suspect))),
                }
            }
        }
        Ok(located)
    }

    /// Removes each fall that a later commit to the same files undid, as a revert does, and gives
    /// the place in `points` after the last such commit.
    async fn last_mended(
        &mut self,
        points: &[Point],
        links: &[Link],
        spans: &mut Vec<Span>,
    ) -> Result<Option<usize>, Stop> {
        let mut last = None;
        for span in std::mem::take(spans) {
            let files = Vec::from_iter(links[span.from..span.to].iter().flat_map(Link::files));
            let may_mend =
                |&place: &usize| links[place - 1].files().iter().any(|file| files.contains(&file));
            let (ends, mut mended) = ([points[span.from], points[span.to]], None);
            for place in (span.to + 1..links.len()).filter(may_mend).take(MOST_MENDINGS) {
                if self.search.is_mended_at(ends, span.effect, points[place]).await? {
                    mended = Some(place);
                    break;
                }
            }
            spans.extend(mended.is_none().then_some(span));
            last = last.max(mended);
        }
        Ok(last)
    }

    /// A prompt edit that comes after a bad commit, and fells the same rows, adds nothing to the
    /// fall. It shows on the code from before that commit.
    async fn masked_edits(&mut self, located: &[Located]) -> Result<Vec<Located>, Stop> {
        let [Located { suspect: Some(Suspect::Commit { .. }), ends, effect }] = *located else {
            return Ok(Vec::new());
        };
        let lab = &mut self.search.bench;
        let good = lab.setups[ends[0]].clone();
        let (Ok(old), Ok(new)) =
            (lab.version(&good.code).await, lab.version(&VersionId::Run(Side::Candidate)).await)
        else {
            return Ok(Vec::new());
        };
        let label = format!("{} with this run's prompt", good.label);
        let setup = Setup { prompts: Some(new.prompts.clone()), label, ..good.clone() };
        let link = Link { suspect: Suspect::Uncommitted { files: Vec::new() }, setup };
        let mut edits = chain::within_link(&good.code, &link, [&old, &new]).unwrap_or_default();
        edits.retain(|edit| matches!(edit.suspect, Suspect::Prompt { .. }));
        let Some(last) = edits.last().filter(|_| good.prompts.is_none()) else {
            return Ok(Vec::new());
        };
        let point = lab.add(&last.setup);
        let fall = self.search.spoiling(ends, effect, point).await?;
        if fall.is_real { self.locate(ends[0], edits, fall).await } else { Ok(Vec::new()) }
    }

    async fn parts_of(&mut self, from: Point, link: &Link, links: usize) -> Option<Vec<Link>> {
        if !matches!(
            link.suspect,
            Suspect::Commit { .. } | Suspect::Uncommitted { .. } | Suspect::MissingCommits { .. }
        ) {
            return None;
        }
        let lab = &mut self.search.bench;
        let merged = lab
            .versions
            .repository
            .as_ref()
            .filter(|_| links == 1)
            .and_then(|repository| chain::within_merge(repository, link));
        if merged.is_some() {
            return merged;
        }
        let before = &lab.setups[from];
        let before = before.models.clone().unwrap_or(before.code.clone());
        let (old, new) =
            (lab.version(&before).await.ok()?, lab.version(&link.setup.code).await.ok()?);
        chain::within_link(&before, link, [&old, &new])
    }

    fn causes(&self, finding: Finding) -> Vec<Cause> {
        if finding == Finding::Noise {
            return vec![Cause::new(Suspect::Noise, 1.0, None)];
        }
        let total =
            self.unexplained + self.blamed.iter().map(|(_, effect)| effect.size).sum::<f64>();
        let env = self.search.bench.versions.executor.env();
        let mut causes = Vec::<Cause>::new();
        // Shares of a search that was cut short would change with what it has yet to find.
        for (suspect, effect) in self.blamed.iter().filter(|_| finding == Finding::Found) {
            let mut suspect = suspect.clone();
            if let Suspect::Commit { commit, .. }
            | Suspect::Prompt { commit: Some(commit), .. }
            | Suspect::Model { commit: Some(commit), .. } = &mut suspect
            {
                *commit = commit.clone().abridged(env);
            }
            let ci = [-1.96, 1.96]
                .map(|errors| ((effect.size + errors * effect.error) / total).clamp(0.0, 1.0));
            causes.push(Cause::new(suspect, effect.size / total, Some(ci)));
        }
        causes
    }

    fn trials(&self) -> Vec<Trial> {
        let label = |arm: Arm| match arm {
            Arm::Asked(point, _) => self.search.bench.setups[point].label.clone(),
            Arm::Rescored(Side::Baseline) => "the baseline's responses".to_owned(),
            Arm::Rescored(Side::Candidate) => "this run's responses".to_owned(),
        };
        let trial = |event: &Event| {
            let (question, effect) = match *event {
                Event::Tested(None, Arm::Rescored(_), effect) => (Question::Judge, effect),
                Event::Tested(None, Arm::Asked(..), effect) => (Question::Provider, effect),
                Event::Tested(Some(Arm::Asked(_, Side::Baseline)), _, effect) => {
                    (Question::Data, effect)
                }
                Event::Tested(Some(from), to, effect) => {
                    (Question::Versions { from: label(from), to: label(to) }, effect)
                }
                Event::Probed(point, effect) => {
                    (Question::Probe { at: label(Arm::Asked(point, Side::Candidate)) }, effect)
                }
                Event::BreaksOtherRows(_) => return None,
            };
            Some(Trial {
                question,
                tries: effect.tries,
                effect: effect.size,
                is_worse: effect.is_real,
            })
        };
        self.search.events.iter().filter_map(trial).collect()
    }

    fn untested(self) -> Vec<Untested> {
        let Search { bench: mut lab, events, .. } = self.search;
        for event in events {
            if let Event::BreaksOtherRows(point) = event {
                let skipped =
                    Untested::BreaksOtherRows { version: lab.setups[point].label.clone() };
                lab.untested.extend((!lab.untested.contains(&skipped)).then_some(skipped));
            }
        }
        lab.untested
    }
}

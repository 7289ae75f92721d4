//! One pass that gives each row its id, checks it, and decides whether it is evaluated.

use std::hash::BuildHasher;

use arrow_array::StringArray;
use arrow_array::builder::StringBuilder;
use evalpipe_core::{Error, Result, Role, Row, StableHash, Transcript, count, excerpt, interface};
use evalpipe_ingest::{Batch, DataError, Dataset, Roles, map_ordered};
use evalpipe_store::{Categories, Shard};
use evalpipe_variant::GIVEN_ROLES;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::{Data, Selection, Whole};
use crate::plan::{Metric, Plan};

/// More slices than this are no summary, and are usually a slip for `cluster_by`.
const MOST_SLICES: usize = 1000;
const NO_VALUE: &str = "(none)";

/// What the parallel part learns about a row.
struct Marks {
    id: Id,
    is_kept: bool,
    /// A hash of its query with its reference.
    reference: u64,
    /// Its `cluster_by` value if there is one, then its `slice_by` values.
    categories: Vec<Option<String>>,
}

enum Id {
    Given(String),
    Hashed(u64),
    /// A try of this task. Tries pair by their task and their place among its tries.
    Trial(String),
}

/// `known_ids` are those of a stored run, whose own filter and sample were applied when it was made.
pub(super) fn build(
    plan: &Plan,
    dataset: Dataset,
    roles: Roles,
    about: evalpipe_store::DataRecord,
    selection: Selection,
    known_ids: Option<&StringArray>,
) -> Result<Data> {
    let config = &plan.pipeline().config.data;
    let names: Vec<&String> =
        config.grouped_by().into_iter().chain(config.slice_by.as_slice()).collect();
    let mut categories: Vec<_> = names.iter().map(|name| Categories::new(name)).collect();
    let (mut ids, mut keep) =
        (Ids::with_capacity(dataset.rows()), Vec::with_capacity(dataset.rows()));
    let mut references = Vec::with_capacity(dataset.rows());
    let checks = Vec::from_iter(plan.metrics.iter().filter_map(Metric::checks));
    let files =
        Vec::from_iter(config.files.as_slice().iter().map(|column| super::stored_column(column)));
    let mark = |(part, rows): (usize, std::ops::Range<usize>)| {
        let batch = dataset.batch(part)?;
        let mark_row = |(place, row): (usize, Row)| {
            let id = match known_ids {
                Some(known) => Ok(Id::Given(known.value(rows.start + place).to_owned())),
                None => match config.trials_by.as_ref().and_then(|name| row.path(name)) {
                    Some(task) if !task.as_str().trim().is_empty() => {
                        Ok(Id::Trial(task.as_str().trim().to_owned()))
                    }
                    _ => id_of(&row, &roles).map(|id| with_files(id, &row, &files)),
                },
            };
            let is_kept = if known_ids.is_some() { Ok(true) } else { passes_filter(plan, &row) };
            let categories = names
                .iter()
                .map(|name| row.path(name).map(|cell| cell.as_str().trim().to_owned()))
                .collect();
            let reference = row
                .text(Role::Query)
                .zip(row.text(Role::GroundTruth))
                .map_or(0, |(query, truth)| StableHash::of_texts([query, truth]).number());
            // A row's checks are as much its reference.
            let of_checks = checks.iter().filter_map(|checks| row.get(&checks.column));
            let reference = of_checks.fold(reference, |sum, cell| {
                sum.wrapping_add(
                    StableHash::of_texts([
                        row.text(Role::Query).unwrap_or_default(),
                        cell.as_str(),
                    ])
                    .number(),
                )
            });
            let marks =
                id.and_then(|id| Ok(Marks { reference, id, is_kept: is_kept?, categories }));
            marks.map_err(|message| batch.error(place, message))
        };
        let marks = (0..batch.len())
            .map(roles.rows(&batch))
            .enumerate()
            .map(mark_row)
            .collect::<Result<Vec<_>, _>>()?;
        Ok((batch, marks))
    };
    map_ordered(
        dataset.parts().enumerate().map(Ok),
        mark,
        |(batch, marks): (Batch, Vec<Marks>)| {
            for (place, marks) in marks.into_iter().enumerate() {
                if !ids.has_room_for(&marks.id) {
                    let message = "the rows' ids pass the limit of 2 GiB here. Split the data, or use shorter ids";
                    return Err(batch.error(place, message).into());
                }
                if let Some(first) = ids.push(marks.id) {
                    return Err(repeated_id(&dataset, &batch, place, first, ids.get(first))?.into());
                }
                keep.push(marks.is_kept);
                references.push(marks.reference);
                for (position, (all, value)) in
                    categories.iter_mut().zip(marks.categories).enumerate()
                {
                    // Rows without a cluster are independent, not one cluster.
                    let alone = || {
                        (position == 0 && config.grouped_by().is_some())
                            .then(|| format!("({})", ids.get(keep.len() - 1)))
                    };
                    all.push(
                        value
                            .filter(|value| !value.is_empty())
                            .or_else(alone)
                            .as_deref()
                            .unwrap_or(NO_VALUE),
                    );
                }
            }
            plan.executor.progress.check()
        },
    )?;
    let (has_repeats, mut ids) =
        (ids.repeats.values().any(|&earlier| earlier > 0), ids.text.finish());
    if has_repeats {
        ids = super::repeated::tell_apart(plan, &dataset, &roles, &ids)?;
    }

    if !keep.contains(&true) {
        return Err(Error::Input(format!("no row of {} passes the filter", about.path)));
    }
    let left_out = keep.iter().filter(|is_kept| !**is_kept).count();
    if left_out > 0 {
        tracing::info!("the filter leaves out {left_out} of {}", count(keep.len(), "row"));
    }
    super::checks::build_all(plan, &dataset, &roles, &keep, known_ids.is_some())?;
    let (sample, seed) =
        selection.sample.map_or((config.sample, config.seed), |(size, seed)| (Some(size), seed));
    // A sample takes a task's tries together.
    let tasks = config.trials_by.as_ref().map(|_| &categories[0]);
    let key = |row: usize| tasks.map_or(ids.value(row), |tasks| tasks.value(row));
    let is_cut = select(&mut keep, key, sample.filter(|_| known_ids.is_none()), seed, selection);
    let clusters = config.grouped_by().is_some().then(|| categories.remove(0));
    let kept = references.into_iter().zip(&keep).filter(|(_, is_kept)| **is_kept);
    let references = kept.fold(0, |sum: u64, (hash, _)| sum.wrapping_add(hash));
    let about = evalpipe_store::DataRecord {
        references: (references != 0).then(|| format!("{references:016x}")),
        is_whole: about.is_whole && !is_cut,
        cluster_by: config.grouped_by().cloned(),
        has_trials: config.trials_by.is_some(),
        shard: None,
        seed,
        ..about
    };
    let mut data = Data {
        dataset,
        roles,
        ids,
        positions: (0..keep.len() as u32).collect(),
        clusters,
        slices: categories,
        about,
        files: Vec::new(),
        row_files: None,
        whole: None,
    };
    data.retain(&keep);
    if let Some(wide) = data.slices.iter().find(|slice| slice.values.len() > MOST_SLICES) {
        let (column, values) = (&wide.column, wide.values.len());
        let message = format!(
            "`slice_by`: `{column}` has {values} different values, and the limit is {MOST_SLICES}"
        );
        return Err(Error::Input(message + ". For rows that belong together, use `cluster_by`"));
    }
    Ok(data)
}

impl Data {
    /// A row's id decides its shard, so it stays there when other rows are added or removed.
    pub fn keep_shard(&mut self, shard: Shard) {
        let is_ours = |id: Option<&str>| {
            StableHash::of_texts(id).number() % u64::from(shard.count) + 1 == u64::from(shard.index)
        };
        self.whole = Some(Whole { rows: self.rows(), is_complete: self.about.is_whole });
        (self.about.shard, self.about.is_whole) = (Some(shard), false);
        self.retain(&self.ids.iter().map(is_ours).collect::<Vec<_>>());
    }

    /// Keeps the rows whose entry is true, as a command's options ask.
    pub fn keep_chosen(&mut self, keep: &[bool]) {
        if keep.contains(&false) {
            self.retain(keep);
            self.about.is_whole = false;
            self.about.chosen = Some(StableHash::of_texts(self.ids.iter().flatten()).hex(16));
        }
    }

    fn retain(&mut self, keep: &[bool]) {
        if !keep.contains(&false) {
            return;
        }
        let rows: Vec<_> = (0..keep.len()).filter(|&row| keep[row]).collect();
        self.ids = StringArray::from_iter_values(rows.iter().map(|&row| self.ids.value(row)));
        self.positions = rows.iter().map(|&row| self.positions[row]).collect();
        for all in self.clusters.iter_mut().chain(&mut self.slices) {
            let mut kept = Categories::new(&all.column);
            rows.iter().for_each(|&row| kept.push(all.value(row)));
            *all = kept;
        }
        self.dataset.select(keep);
    }
}

fn id_of(row: &Row, roles: &Roles) -> Result<Id, String> {
    let given = row.text(Role::Id).map(str::trim).filter(|id| !id.is_empty());
    if let Some(id) = given {
        return Ok(Id::Given(id.to_owned()));
    }
    if let Some(query) = row.text(Role::Query) {
        return Ok(Id::Hashed(StableHash::of_texts([query.trim()]).number()));
    }
    let turns = match row.role(Role::Messages).map(|cell| (cell, Transcript::read_cell(cell))) {
        Some((_, Some(Ok(chat)))) => Vec::from_iter(chat.user_texts()),
        // Where there is a response, a `conversation` column may be anything, such as a number.
        Some((cell, None)) if !roles.has(Role::Response) => return Err(Transcript::no_chat(cell)),
        _ => Vec::new(),
    };
    Ok(Id::Hashed(if turns.is_empty() {
        hash_of_inputs(row, roles, &GIVEN_ROLES, &[])
    } else {
        StableHash::of_texts(turns.iter().map(|turn| turn.trim())).number()
    }))
}

/// The same question about another file is another row. `stored` are the columns with the files' digests.
fn with_files(id: Id, row: &Row, stored: &[String]) -> Id {
    let digests = stored.iter().filter_map(|column| Some(row.get(column)?.as_str()));
    match id {
        Id::Hashed(hash) if digests.clone().next().is_some() => {
            Id::Hashed(hash ^ StableHash::of_texts(digests).number())
        }
        id => id,
    }
}

/// The hash of a row's values, apart from those of some roles and columns. Names are left out and
/// values sorted, so that renaming or reordering columns changes nothing.
pub(super) fn hash_of_inputs(
    row: &Row,
    roles: &Roles,
    except_roles: &[Role],
    except: &[&String],
) -> u64 {
    let paths =
        except_roles.iter().flat_map(|&role| roles.places(role)).chain(except.iter().copied());
    let is_left_out = |name: &str| {
        paths.clone().any(|path| {
            path.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        })
    };
    let kept = row.columns().filter(|(name, _)| !is_left_out(name));
    let mut values: Vec<_> = kept.filter_map(|(_, cell)| Some(cell?.as_str().trim())).collect();
    values.sort_unstable();
    StableHash::of_texts(values).number()
}

pub fn passes_filter(plan: &Plan, row: &Row) -> Result<bool, String> {
    let Some(filter) = &plan.filter else { return Ok(true) };
    filter.holds(row).map_err(|message| format!("the filter fails here: {message}"))
}

/// Applies the sample, then the limit. Says whether the limit left anything out.
fn select<'k>(
    keep: &mut [bool],
    key: impl Fn(usize) -> &'k str,
    sample: Option<usize>,
    seed: u64,
    selection: Selection,
) -> bool {
    let kept = |keep: &[bool]| (0..keep.len()).filter(|&row| keep[row]).collect::<Vec<_>>();
    if let Some(size) = sample {
        // By hash, so that a row stays in the sample when others are added, removed or moved.
        let (mut rows, seed) = (kept(keep), seed.to_string());
        rows.sort_by_cached_key(|&row| StableHash::of_texts([seed.as_str(), key(row)]).number());
        rows.iter().skip(size).for_each(|&row| keep[row] = false);
    }
    let beyond = selection
        .limit
        .map(|limit| kept(keep).into_iter().skip(limit).collect::<Vec<_>>())
        .unwrap_or_default();
    beyond.iter().for_each(|&row| keep[row] = false);
    !beyond.is_empty()
}

struct Ids {
    text: StringBuilder,
    /// The rows that have a given id. The text itself would double the memory.
    given: HashTable<u32>,
    hasher: RandomState,
    repeats: HashMap<u64, u32>,
    trials: HashMap<String, u32>,
    count: u32,
}

impl Ids {
    fn with_capacity(rows: usize) -> Self {
        let (text, given) =
            (StringBuilder::with_capacity(rows, rows * 8), HashTable::with_capacity(rows));
        Ids {
            text,
            given,
            hasher: RandomState::default(),
            repeats: HashMap::default(),
            trials: HashMap::default(),
            count: 0,
        }
    }

    fn get(&self, row: usize) -> &str {
        str::from_utf8(bytes_of(&self.text, row as u32)).unwrap_or_default()
    }

    /// Arrow addresses a column's text with 32 bits.
    fn has_room_for(&self, id: &Id) -> bool {
        let length = if let Id::Given(text) | Id::Trial(text) = id { text.len() + 32 } else { 32 };
        i32::try_from(self.text.values_slice().len() + length).is_ok()
    }

    /// Returns the earlier row that has the same id, if any does.
    fn push(&mut self, id: Id) -> Option<usize> {
        let row = self.count;
        self.count += 1;
        match id {
            Id::Hashed(hash) => {
                let earlier = self.repeats.entry(hash).and_modify(|seen| *seen += 1).or_default();
                self.text.append_value(format!("{hash:016x}-{earlier}"));
                None
            }
            Id::Trial(task) => {
                let number =
                    self.trials.entry(task.clone()).and_modify(|seen| *seen += 1).or_insert(1);
                self.text.append_value(format!("{task}#{number}"));
                None
            }
            Id::Given(id) => {
                self.text.append_value(&id);
                let Ids { text, given, hasher, .. } = self;
                let hash = |row: &u32| hasher.hash_one(bytes_of(text, *row));
                let is_same = |other: &u32| bytes_of(text, *other) == id.as_bytes();
                let first = *given.entry(hash(&row), is_same, hash).or_insert(row).get();
                (first != row).then_some(first as usize)
            }
        }
    }
}

fn bytes_of(text: &StringBuilder, row: u32) -> &[u8] {
    let ends = &text.offsets_slice()[row as usize..];
    &text.values_slice()[ends[0] as usize..ends[1] as usize]
}

fn repeated_id(
    dataset: &Dataset,
    batch: &Batch,
    place: usize,
    first: usize,
    id: &str,
) -> Result<DataError> {
    let (part, first_place) = dataset.locate(first);
    let earlier = dataset.batch(part)?;
    let file =
        if earlier.file == batch.file { String::new() } else { format!(" of {}", earlier.file) };
    let (id, line) = (excerpt(id, 60), earlier.lines[first_place]);
    let remedy = format!(
        "Each row needs its own, so that runs can be paired. Name another column with {}",
        interface::column_setting(Role::Id, "NAME")
    );
    let place_word = interface::line_word(&earlier.file);
    Ok(batch.error(
        place,
        format!("the id `{id}` is already used on {place_word} {line}{file}. {remedy}"),
    ))
}

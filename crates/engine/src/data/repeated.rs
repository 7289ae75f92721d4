//! Ids for rows that have none and share their query, so that they pair by content and not by position.

use arrow_array::StringArray;
use arrow_array::builder::StringBuilder;
use evalpipe_config::VariantConfig;
use evalpipe_core::{Error, Message, Result, Role, Row, Speaker, StableHash, Transcript};
use evalpipe_ingest::{Dataset, Roles, map_ordered};
use evalpipe_variant::GIVEN_ROLES;
use foldhash::HashMap;

use super::index::hash_of_inputs;
use crate::plan::Plan;

/// Hashes of a row's query, then also its reference, its other inputs and its context. Each later
/// one is likelier to change between runs, so a row takes the first that sets it apart.
type Hashes = [u64; 4];

/// `ids` has `QUERYHASH-N` for each row without an id of its own.
pub(super) fn tell_apart(
    plan: &Plan,
    dataset: &Dataset,
    roles: &Roles,
    ids: &StringArray,
) -> Result<StringArray> {
    let variants = plan.pipeline().config.variants.values();
    let responses =
        Vec::from_iter(variants.filter_map(|variant: &VariantConfig| variant.column.as_ref()));
    let hashes = |row: &Row, id: &str| -> Option<Hashes> {
        if row.text(Role::Id).is_some_and(|id| !id.trim().is_empty()) {
            return None;
        }
        let query = u64::from_str_radix(id.split_once('-')?.0, 16).ok()?;
        let with = |hash: u64, more: &str| {
            StableHash::of_texts([&format!("{hash:x}"), more.trim()]).number()
        };
        let reference = with(query, row.text(Role::GroundTruth).unwrap_or_default());
        // A recorded chat holds its answers, so only what comes before the first is an input.
        let chat = row
            .role(Role::Messages)
            .and_then(Transcript::read_cell)
            .and_then(Result::ok)
            .unwrap_or_default();
        let opening = chat.messages.iter().take_while(|message| message.speaker == Speaker::System);
        let opening: String = opening.map(Message::text).collect();
        let outputs = [&GIVEN_ROLES[..], &[Role::Messages]].concat();
        let inputs = with(
            reference,
            &format!("{:x}{opening}", hash_of_inputs(row, roles, &outputs, &responses)),
        );
        Some([query, reference, inputs, with(inputs, row.text(Role::Context).unwrap_or_default())])
    };
    let of_part = |(part, rows): (usize, std::ops::Range<usize>)| {
        let batch = dataset.batch(part)?;
        let row_at = roles.rows(&batch);
        Ok::<_, Error>(Vec::from_iter(
            (0..).zip(rows).map(|(place, row)| hashes(&row_at(place), ids.value(row))),
        ))
    };
    let mut all = Vec::with_capacity(dataset.rows());
    map_ordered(dataset.parts().enumerate().map(Ok), of_part, |more| {
        all.extend(more);
        plan.executor.progress.check()
    })?;

    // A later hash is used only where it splits the rows that share the one before.
    let mut chosen: Vec<_> = all.iter().map(|hashes| hashes.map(|hashes| hashes[0])).collect();
    for tier in 1..4 {
        let mut splits = HashMap::<u64, (u64, bool)>::default();
        for hashes in all.iter().flatten() {
            let (first, is_split) = splits.entry(hashes[tier - 1]).or_insert((hashes[tier], false));
            *is_split |= *first != hashes[tier];
        }
        for (chosen, hashes) in chosen.iter_mut().zip(&all) {
            if let Some(hashes) = hashes.filter(|hashes| splits[&hashes[tier - 1]].1) {
                *chosen = Some(hashes[tier]);
            }
        }
    }
    let (mut renamed, mut repeats) = (StringBuilder::new(), HashMap::<u64, u32>::default());
    for (row, hash) in chosen.into_iter().enumerate() {
        match hash {
            Some(hash) => {
                let earlier = repeats.entry(hash).and_modify(|seen| *seen += 1).or_default();
                renamed.append_value(format!("{hash:016x}-{earlier}"));
            }
            None => renamed.append_value(ids.value(row)),
        }
    }
    Ok(renamed.finish())
}

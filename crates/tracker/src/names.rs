//! Fitting names and values to what a server accepts.

use std::collections::{HashMap, HashSet};

use unicode_properties::{GeneralCategoryGroup, UnicodeGeneralCategory};

use crate::server::Kind;
use crate::stable_id;

/// The artifact that holds, whole, each value that was shortened or left out.
pub(crate) const WHOLE_VALUES: &str = "whole_values.json";
const DIGEST_LENGTH: usize = 6;

/// Lengths are in characters, and counts are for a run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub key_length: usize,
    pub param_length: usize,
    pub tag_length: usize,
    pub metrics: usize,
    pub params: usize,
    pub tags: usize,
}

impl Limits {
    pub fn of(kind: Kind) -> Limits {
        match kind {
            // The counts of tags leave room for those that Azure adds itself.
            Kind::AzureMl => Limits {
                key_length: 100,
                param_length: 500,
                tag_length: 1000,
                metrics: 50,
                params: 200,
                tags: 40,
            },
            // MLflow sets no counts, but its run page is of no use with more.
            Kind::Mlflow | Kind::Databricks | Kind::GitLab => Limits {
                key_length: 250,
                param_length: if kind == Kind::GitLab { 500 } else { 6000 },
                tag_length: if kind == Kind::GitLab { 500 } else { 5000 },
                metrics: 4000,
                params: 1000,
                tags: 1000,
            },
        }
    }
}

/// A distinct key that MLflow accepts for each name. An acceptable name stays as it is.
pub(crate) fn keys<'a>(names: impl Iterator<Item = &'a str>, longest: usize) -> Vec<String> {
    distinct(names, longest, |name| {
        name.split('/').map(|part| spell(part, is_key_character)).collect::<Vec<_>>().join("/")
    })
}

/// The same for assessments, which refuse a dot, and for columns, which the UI leaves empty for one.
pub(crate) fn without_dots<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    distinct(names, 250, |name| name.replace('.', "_"))
}

/// The same for files, whose names pass through URLs, proxies and other file systems.
pub(crate) fn file_names<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    distinct(names, 200, |name| spell(name, |c| c != ':' && is_key_character(c)))
}

fn distinct<'a>(
    names: impl Iterator<Item = &'a str>,
    longest: usize,
    respell: impl Fn(&str) -> String,
) -> Vec<String> {
    let spelled: Vec<_> = names.map(|name| (name, respell(name))).collect();
    let mut uses = HashMap::<&str, usize>::new();
    spelled.iter().for_each(|(_, key)| *uses.entry(key).or_default() += 1);
    let mut taken = HashSet::new();
    let choose = |(name, key): &(&str, String)| {
        let is_free = key.chars().count() <= longest && (key == name || uses[key.as_str()] == 1);
        if is_free && taken.insert(key.clone()) {
            return key.clone();
        }
        let start: String = key.chars().take(longest - DIGEST_LENGTH - 1).collect();
        let mut digest = stable_id(&[name]);
        loop {
            let marked = format!("{start}_{}", &digest[..DIGEST_LENGTH]);
            if !uses.contains_key(marked.as_str()) && taken.insert(marked.clone()) {
                return marked;
            }
            digest = stable_id(&[&digest]);
        }
    };
    spelled.iter().map(choose).collect()
}

fn is_key_character(c: char) -> bool {
    use GeneralCategoryGroup::{Letter, Number};
    matches!(c, '_' | '-' | '.' | ' ' | ':')
        || matches!(c.general_category_group(), Letter | Number)
}

/// One part of a path, with words for the symbols that are not allowed.
fn spell(part: &str, is_allowed: impl Fn(char) -> bool) -> String {
    let is_special = part.is_empty() || part == "." || part.starts_with("..");
    if !is_special && part.chars().all(&is_allowed) {
        return part.to_owned();
    }
    let mut words = Vec::new();
    for piece in part.trim_start_matches('.').split_inclusive(|c| !is_allowed(c)) {
        let symbol = piece.chars().next_back().filter(|&c| !is_allowed(c));
        words.push(piece[..piece.len() - symbol.map_or(0, char::len_utf8)].trim());
        words.push(match symbol {
            Some('@') => "at",
            Some('+') => "plus",
            Some('%') => "pct",
            Some('&') => "and",
            Some('=') => "eq",
            Some('<') => "lt",
            Some('>') => "gt",
            Some('→') => "to",
            _ => "",
        });
    }
    words.retain(|word| !word.is_empty());
    let spelled = words.join("_");
    if spelled.is_empty() || spelled.starts_with('.') { format!("_{spelled}") } else { spelled }
}

/// The value, or its start and a pointer to the rest.
pub(crate) fn shortened(value: &str, longest: usize) -> String {
    // PostgreSQL cannot store a NUL.
    let value = value.replace('\0', "\u{fffd}");
    if value.chars().count() <= longest {
        return value;
    }
    let mark = format!("... [cut; {} in {WHOLE_VALUES}]", &stable_id(&[&value])[..DIGEST_LENGTH]);
    value.chars().take(longest - mark.len()).chain(mark.chars()).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn mapped(names: &[&str]) -> Vec<String> {
        keys(names.iter().copied(), 250)
    }

    #[test]
    fn refused_names_stay_readable() {
        assert_eq!(
            mapped(&["pass@1", "f(x)", "chrF++", "a//b", "..a", "größe/n", "a → b"]),
            ["pass_at_1", "f_x", "chrF_plus_plus", "a/_/b", "a", "größe/n", "a_to_b"]
        );
    }

    #[test]
    fn an_acceptable_name_wins_a_collision_in_any_order() {
        let (forward, backward) = (mapped(&["p@1", "p_at_1"]), mapped(&["p_at_1", "p@1"]));
        assert_eq!(forward[1], "p_at_1");
        assert_eq!([&forward[0], &forward[1]], [&backward[1], &backward[0]]);
    }

    #[test]
    fn long_values_that_differ_at_the_end_still_differ() {
        let [a, b] = ["a", "b"].map(|end| shortened(&("é".repeat(600) + end), 500));
        assert!(a != b && a.chars().count() == 500 && a.contains(WHOLE_VALUES));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn keys_are_distinct_and_acceptable(
            names in prop::collection::vec("[a./@_( ि]{0,4}|\\PC{0,30}", 0..30)
        ) {
            let keys = keys(names.iter().map(String::as_str), 20);
            prop_assert_eq!(keys.iter().collect::<HashSet<_>>().len(), names.len());
            for key in &keys {
                prop_assert!(key.chars().count() <= 20);
                for part in key.split('/') {
                    prop_assert!(!part.is_empty() && part != "." && !part.starts_with(".."));
                    prop_assert!(part.chars().all(is_key_character));
                }
            }
        }
    }
}

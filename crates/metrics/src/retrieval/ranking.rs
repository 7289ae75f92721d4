//! Reading the retrieved and the relevant documents, in the shapes that datasets have them.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use evalpipe_core::{Cell, excerpt};
use foldhash::HashMap;
use serde_json::{Value as Json, json};

use crate::unscored::Unscored;

const ID_KEYS: [&str; 6] = ["id", "doc_id", "document_id", "docid", "chunk_id", "doc_uri"];
const TEXT_KEYS: [&str; 3] = ["text", "content", "page_content"];
const GRADE_KEYS: [&str; 4] = ["relevance", "grade", "query_relevance_label", "score"];
/// A shorter text may be a title, which serves as an id.
const FEWEST_PASSAGE_WORDS: usize = 7;

pub struct Ranking {
    /// The grade of the document at each rank; 0 if it is not relevant, or a repeat.
    pub grades: Vec<f64>,
    /// The grades of all relevant documents, highest first. Never empty.
    pub ideal: Vec<f64>,
}

impl Ranking {
    pub fn new(retrieved: &Cell, relevant: &Cell) -> Result<Self, Unscored> {
        let relevant = documents(relevant, true)?;
        let mut unfound = grades_of(&relevant)?;
        unfound.retain(|name, grade| *grade > 0.0 && !name.is_empty());
        let mut ideal: Vec<_> = unfound.values().copied().collect();
        if ideal.is_empty() {
            return Err(Unscored::Skipped);
        }
        ideal.sort_by(|a, b| b.total_cmp(a));
        let grade = |document: &Json| -> Result<f64, String> {
            Ok(names(document)?.find_map(|name| unfound.remove(&*name)).unwrap_or(0.0))
        };
        let retrieved = documents(retrieved, false)?;
        let grades = retrieved.iter().map(grade).collect::<Result<Vec<_>, _>>()?;
        if !grades.iter().any(|grade| *grade > 0.0) {
            check_comparable(&retrieved, &relevant)?;
        }
        Ok(Ranking { grades, ideal })
    }

    /// The ranks up to `k`, from 1, that hold a relevant document.
    pub fn hits(&self, k: usize) -> impl Iterator<Item = usize> {
        self.grades.iter().take(k).zip(1..).filter(|(grade, _)| **grade > 0.0).map(|(_, rank)| rank)
    }
}

/// Passages on one side and ids on the other could never match, however good the retrieval is.
fn check_comparable(retrieved: &[Json], relevant: &[Json]) -> Result<(), String> {
    let all_have = |documents: &[Json], words: RangeInclusive<usize>| {
        let fits = |name: Cow<str>| words.contains(&name.split_whitespace().count());
        let has_only_such = |document| names(document).is_ok_and(|mut names| names.all(fits));
        !documents.is_empty() && documents.iter().all(has_only_such)
    };
    let are_ids = |documents| all_have(documents, 1..=1);
    let are_passages = |documents| all_have(documents, FEWEST_PASSAGE_WORDS..=usize::MAX);
    if (are_ids(relevant) && are_passages(retrieved))
        || (are_ids(retrieved) && are_passages(relevant))
    {
        let [got, wanted] =
            [retrieved, relevant].map(|documents| excerpt(&documents[0].to_string(), 40));
        return Err(format!(
            "a passage never equals an id: {got} was retrieved, and {wanted} is relevant. Name two \
             columns of the same kind with `retrieved` and `relevant`"
        ));
    }
    Ok(())
}

/// Among those that are `graded`, an object that is no document is a table of grades.
fn documents(cell: &Cell, graded: bool) -> Result<Vec<Json>, String> {
    Ok(match cell.structure() {
        Some(Json::Array(items)) => items.into_iter().filter(|item| !item.is_null()).collect(),
        Some(Json::Object(table))
            if graded && ID_KEYS.iter().chain(&TEXT_KEYS).all(|key| !table.contains_key(*key)) =>
        {
            table.into_iter().map(|(id, grade)| json!({"id": id, "grade": grade})).collect()
        }
        Some(document) => vec![document],
        None => {
            let text = cell.as_str().trim();
            let inside =
                text.strip_prefix(['[', '(']).and_then(|rest| rest.strip_suffix([']', ')']));
            // Ids have no spaces in them; a passage that has commas does.
            let ids = inside.unwrap_or(text).split([',', ';', '|', '\n']).map(str::trim);
            let ids = Vec::from_iter(ids.filter(|id| !id.is_empty()));
            let is_id = |id: &&str| id.is_ascii() && !id.contains([' ', '"', '\'', '[', '{']);
            let opens_list =
                ["[{", "[\"", "['", "array("].iter().any(|start| text.starts_with(start));
            if ids.iter().all(is_id) {
                ids.into_iter().map(Json::from).collect()
            } else if opens_list
                || (text.starts_with('[') && inside.is_some_and(|inside| !inside.contains(']')))
            {
                return Err(format!("cannot read the list of documents `{}`", excerpt(text, 60)));
            } else {
                vec![text.into()]
            }
        }
    })
}

fn grades_of(documents: &[Json]) -> Result<HashMap<Cow<'_, str>, f64>, String> {
    let graded = |document| {
        let given = GRADE_KEYS.iter().find_map(|key| Json::get(document, key));
        Ok((names(document)?.next().unwrap_or_default(), given.map_or(Ok(1.0), grade)?))
    };
    documents.iter().map(graded).collect()
}

fn grade(value: &Json) -> Result<f64, String> {
    let spelled = || value.as_str()?.trim().parse().ok().filter(|grade: &f64| grade.is_finite());
    let grade = value.as_f64().or(value.as_bool().map(f64::from)).or_else(spelled);
    grade.ok_or_else(|| {
        format!("a relevance must be a number; found {}", excerpt(&value.to_string(), 40))
    })
}

/// What a document may be known by: its ids, then its text. Never empty.
fn names(document: &Json) -> Result<impl Iterator<Item = Cow<'_, str>>, String> {
    let ids = [document, &document["metadata"]]
        .into_iter()
        .flat_map(|holder| ID_KEYS.iter().map(move |key| &holder[key]));
    let fields = ids.chain(TEXT_KEYS.iter().map(|key| &document[key]));
    let values = [document].into_iter().chain(fields.take_while(|_| document.is_object()));
    let mut names = values
        .filter_map(|value| match value {
            Json::String(text) => Some(text.trim().into()),
            Json::Number(number) => {
                Some(number.to_string().trim_end_matches(".0").to_owned().into())
            }
            _ => None,
        })
        .peekable();
    if names.peek().is_none() {
        let found = excerpt(&document.to_string(), 60);
        return Err(format!(
            "a document must be an id, a text or an object with an `id`; found {found}"
        ));
    }
    Ok(names)
}

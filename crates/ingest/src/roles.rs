//! Which column plays which role.

use std::borrow::Cow;
use std::collections::BTreeMap;

use evalpipe_core::{Cell, Role, Row, interface, nearest, same_name};

use crate::{Batch, Columns, Dataset, Error};

/// For each role, the column or dotted path that it is read from.
#[derive(Clone, Debug, Default)]
pub struct Roles {
    /// A role has several spellings of one name when the files of a glob differ.
    places: BTreeMap<Role, Vec<String>>,
    /// Roles that the pipeline mapped. They win over any column that has one of their names.
    mapped: Vec<Role>,
    /// Roles with two candidates, which matters only if something reads them.
    ambiguous: Vec<RoleError>,
    /// Columns that have one of a role's names and lost to the one with its own name.
    rivals: Vec<(Role, String)>,
}

/// In Alpaca's layout, `input` is only the material that the `instruction` is about.
const ALPACA: [&str; 2] = ["input", "instruction"];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct RoleError {
    pub role: Role,
    pub message: String,
}

impl RoleError {
    fn competing(role: Role, [first, second]: [&str; 2], likelier: &str) -> RoleError {
        let message = format!(
            "both `{first}` and `{second}` could be the {role}. Say which, as in {}",
            interface::column_setting(role, likelier)
        );
        RoleError { role, message }
    }
}

impl Columns {
    /// The column that a name or dotted path starts at, in any spelling.
    pub fn find(&self, path: &str) -> Option<&str> {
        let named = |name: &str| {
            self.names()
                .find(|other| *other == name)
                .or_else(|| self.names().find(|other| same_name(other, name)))
        };
        let joined = || {
            let (first, second) = path.split_once('+')?;
            named(second).and(named(first))
        };
        let mut prefixes =
            std::iter::once(path).chain(path.rmatch_indices('.').map(|(dot, _)| &path[..dot]));
        prefixes.find_map(named).or_else(joined)
    }

    /// A sentence that lists the columns, for an error about the missing one `wanted`.
    pub fn instead_of(&self, wanted: &str) -> String {
        let hint = nearest(wanted, self.names()).map(|name| format!(" Did you mean `{name}`?"));
        self.listed() + &hint.unwrap_or_default()
    }

    /// A sentence that lists the columns.
    pub fn listed(&self) -> String {
        const LISTED: usize = 20;
        let names =
            self.names().take(LISTED).map(|name| format!("`{}`", evalpipe_core::excerpt(name, 40)));
        let more = if self.names().len() > LISTED { ", …" } else { "" };
        format!("The data has {}{more}.", names.collect::<Vec<_>>().join(", "))
    }
}

impl Roles {
    pub fn resolve(
        columns: &Columns,
        mapping: &BTreeMap<Role, String>,
    ) -> Result<Roles, Vec<RoleError>> {
        let mut roles = Roles { mapped: mapping.keys().copied().collect(), ..Roles::default() };
        let mut errors = Vec::new();
        // A column that was mapped to one role is not also guessed to be another.
        let spellings = |name: &str| {
            let free = |column: &&str| mapping.values().all(|path| path != column);
            let mut found: Vec<_> =
                columns.names().filter(free).filter(|column| same_name(column, name)).collect();
            found.sort_by_key(|column| *column != name);
            found.into_iter().map(str::to_owned).collect::<Vec<_>>()
        };
        for role in Role::ALL {
            if let Some(path) = mapping.get(&role) {
                // The pipeline says that no column has this role.
                if path.is_empty() {
                    continue;
                }
                if columns.find(path).is_none() {
                    let message =
                        format!("there is no column `{path}`. {}", columns.instead_of(path));
                    errors.push(RoleError { role, message });
                }
                roles.places.insert(role, vec![path.clone()]);
                continue;
            }
            let mut candidates = Vec::from_iter(
                role.column_names().map(spellings).filter(|found| !found.is_empty()),
            );
            // deepeval's `context` is the ideal one, and what was retrieved has another name.
            let is_retrieved = |found: &Vec<String>| found[0].to_lowercase().starts_with("retriev");
            match candidates.as_slice() {
                [] => {}
                [input, instruction]
                    if same_name(&input[0], ALPACA[0]) && same_name(&instruction[0], ALPACA[1]) =>
                {
                    roles.places.insert(role, vec![format!("{}+{}", instruction[0], input[0])]);
                }
                [first, second, ..]
                    if !same_name(&first[0], role.name())
                        || candidates.iter().any(is_retrieved) =>
                {
                    let retrieved = candidates[1..].iter().find(|column| is_retrieved(column));
                    let both = [first, retrieved.unwrap_or(second)].map(|found| found[0].as_str());
                    roles.ambiguous.push(RoleError::competing(
                        role,
                        both,
                        &retrieved.unwrap_or(first)[0],
                    ));
                }
                _ => {
                    roles.places.insert(role, candidates.remove(0));
                    roles.rivals.extend(candidates.into_iter().flatten().map(|name| (role, name)));
                }
            }
        }
        if errors.is_empty() { Ok(roles) } else { Err(errors) }
    }

    /// The columns or paths that a role is read from; empty if the data lacks it.
    pub fn places(&self, role: Role) -> &[String] {
        self.places.get(&role).map_or(&[], Vec::as_slice)
    }

    pub fn has(&self, role: Role) -> bool {
        self.places.contains_key(&role)
    }

    pub fn ambiguity(&self, role: Role) -> Option<&RoleError> {
        self.ambiguous.iter().find(|error| error.role == role)
    }

    /// Finds a role that some rows have under one name and others under another.
    pub fn check_across_rows(&mut self, dataset: &Dataset) -> Result<(), Error> {
        for (role, rival) in &self.rivals {
            let (mut lacks_rival, mut lacks_role) = (false, None);
            for part in 0..dataset.parts().len() {
                let batch = dataset.batch(part)?;
                let has = |name: &String, row| {
                    batch.column(name).is_some_and(|column| column.cell(row).is_some())
                };
                for row in 0..batch.len() {
                    match (self.places(*role).iter().any(|name| has(name, row)), has(rival, row)) {
                        (true, false) => lacks_rival = true,
                        (false, true) => drop(lacks_role.get_or_insert_with(|| batch.lines[row])),
                        _ => {}
                    }
                }
            }
            if let Some(line) = lacks_role.filter(|_| lacks_rival) {
                let place = &self.places(*role)[0];
                let message = format!(
                    "some rows have `{place}`, and others, such as line {line}, have `{rival}` in its place. \
                     Use one name, or take either with {}",
                    interface::column_setting(*role, &format!("{place}+{rival}"))
                );
                self.ambiguous.push(RoleError { role: *role, message });
            }
        }
        Ok(())
    }

    /// One place for each role, as a run records it.
    pub fn mapping(&self) -> BTreeMap<Role, String> {
        self.places.iter().map(|(role, places)| (*role, places[0].clone())).collect()
    }

    /// Sets the roles of a row that is in no batch.
    pub fn assign(&self, row: &mut Row) {
        let find = |places: &Vec<String>| places.iter().find_map(|path| row.path(path));
        let cells: Vec<_> =
            self.places.values().map(|places| find(places).map(Cell::into_owned)).collect();
        for (&role, cell) in self.places.keys().zip(cells) {
            if self.mapped.contains(&role) && row.columns().any(|(name, _)| name == role.name()) {
                row.set_column(role.name().into(), cell.clone());
            }
            row.set_role(role, cell);
        }
    }

    /// Puts the role's present value where it was read from, so that nothing can read the old one there.
    pub fn write_back(&self, row: &mut Row, role: Role) {
        let is_shared = |place: &&String| {
            self.places.iter().any(|(other, places)| *other != role && places.contains(place))
        };
        for place in self.places(role).iter().filter(|place| !is_shared(place)) {
            if row.columns().any(|(name, _)| name == place) {
                row.set_column(place.clone().into(), row.role(role).cloned());
            } else if let Some((column, path)) = place.split_once('.')
                && let Some(mut whole) = row.get(column).and_then(Cell::structure)
                && let Some(old) = whole.pointer_mut(&format!("/{}", path.replace('.', "/")))
            {
                *old = row.role(role).map(Cell::to_json).unwrap_or_default();
                row.set_column(column.to_owned().into(), Cell::from_json(&whole));
            }
        }
    }

    /// A function from a row's number within the batch to the row.
    pub fn rows<'a>(&'a self, batch: &'a Batch) -> impl Fn(usize) -> Row<'a> + Sync + 'a {
        let position = |name: &String| batch.columns.iter().position(|column| column.name == *name);
        let (mut in_columns, mut at_paths) = (Vec::new(), Vec::new());
        for (&role, places) in &self.places {
            match Vec::from_iter(places.iter().filter_map(position)) {
                positions if !positions.is_empty() => in_columns.push((role, positions)),
                _ if self.mapped.contains(&role) || places[0].contains('+') => {
                    at_paths.push((role, &places[0]))
                }
                _ => {}
            }
        }
        let hides_column =
            |role: &Role| self.mapped.contains(role) && batch.column(role.name()).is_some();
        let hiding = Vec::from_iter(Role::ALL.into_iter().filter(hides_column));
        move |index| {
            let cells =
                batch.columns.iter().map(|c| (Cow::Borrowed(c.name.as_str()), c.cell(index)));
            let mut row = Row::new(cells.collect());
            // Paths are followed first, while no name stands for a role.
            let follow =
                |(role, path): &(Role, &String)| (*role, row.path(path).map(Cell::into_owned));
            for (role, cell) in Vec::from_iter(at_paths.iter().map(follow)) {
                row.set_role(role, cell);
            }
            for (role, positions) in &in_columns {
                row.set_role_from(*role, positions);
            }
            for &role in &hiding {
                row.set_column(role.name().into(), row.role(role).cloned());
            }
            row
        }
    }
}

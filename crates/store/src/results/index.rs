//! A run's ids, positions, clusters and slices, as one object.

use std::sync::Arc;

use arrow_array::StringArray;
use evalpipe_ingest::{Batch, Column, Spool};

use super::{Categories, Results, RowText, ScoreTable};
use crate::objects::{ObjectId, Objects, compress, decompress};
use crate::{Error, Result};

pub(super) fn put(table: &ScoreTable, objects: &Objects) -> Result<ObjectId> {
    let column = |name, values| Column { name, is_json: false, values };
    let of_categories = |kind: &str, categories: &Categories| {
        let values =
            StringArray::from_iter_values((0..table.rows()).map(|row| categories.value(row)));
        column(format!("{kind}:{}", categories.column), values)
    };
    let mut columns = vec![column("id".to_owned(), table.ids.clone())];
    columns.extend(table.clusters.iter().map(|clusters| of_categories("cluster", clusters)));
    columns.extend(table.slices.iter().map(|slice| of_categories("slice", slice)));
    let lines = table.positions.iter().map(|&position| position.into()).collect();
    let encoded = Spool::encode(&Batch { lines, columns, ..Default::default() });
    objects.put(
        &encoded
            .and_then(|bytes| compress(&bytes, &[]))
            .map_err(Error::writing(objects.folder()))?,
    )
}

impl Results {
    pub(crate) fn into_table(self) -> Result<ScoreTable> {
        let path = self.objects.path(&self.manifest.index);
        let damaged = Error::reading(&path);
        let index = decompress(&self.objects.get(&self.manifest.index)?, &[])
            .and_then(Spool::decode)
            .map_err(damaged)?;
        let mut table = ScoreTable::new(
            index.columns[0].values.clone(),
            index.lines.iter().map(|&line| line as u32).collect(),
        );
        for column in &index.columns[1..] {
            let (kind, name) = column.name.split_once(':').unwrap_or_default();
            let mut categories = Categories::new(name);
            for value in column.values.iter().flatten() {
                categories.push(value);
            }
            if kind == "cluster" {
                table.clusters = Some(categories)
            } else {
                table.slices.push(categories)
            }
        }
        Ok(self.complete(table))
    }

    /// The table of these rows, given their `index`.
    pub(super) fn complete(self, index: ScoreTable) -> ScoreTable {
        ScoreTable {
            columns: self.columns.clone(),
            text: RowText::Objects(Arc::new(self)),
            ..index
        }
    }
}

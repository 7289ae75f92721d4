//! A list in a scratch file, so that a simulation's memory does not grow with its inputs.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::marker::PhantomData;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use evalpipe_core::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Items that are read by their position, and quickest in order.
pub(crate) struct DiskList<T> {
    /// The file, and how far into it the next read starts.
    reader: Mutex<(BufReader<File>, u64)>,
    ends: Vec<u64>,
    item: PhantomData<T>,
}

pub(crate) struct ListWriter<T> {
    file: BufWriter<File>,
    ends: Vec<u64>,
    item: PhantomData<T>,
}

impl<T: Serialize> ListWriter<T> {
    pub fn new(scratch: &Path) -> Result<Self> {
        let file = BufWriter::with_capacity(1 << 16, tempfile::tempfile_in(scratch)?);
        Ok(ListWriter { file, ends: Vec::new(), item: PhantomData })
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn push(&mut self, item: &T) -> Result<()> {
        let bytes = serde_json::to_vec(item).map_err(io::Error::from)?;
        self.file.write_all(&bytes)?;
        self.ends.push(self.ends.last().unwrap_or(&0) + bytes.len() as u64);
        Ok(())
    }

    pub fn finish(self) -> Result<DiskList<T>> {
        let mut file = self.file.into_inner().map_err(io::Error::from)?;
        file.rewind()?;
        let reader = Mutex::new((BufReader::new(file), 0));
        Ok(DiskList { reader, ends: self.ends, item: PhantomData })
    }
}

impl<T: DeserializeOwned> DiskList<T> {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn get(&self, position: usize) -> Result<T> {
        let start = position.checked_sub(1).map_or(0, |before| self.ends[before]);
        let mut bytes = vec![0; (self.ends[position] - start) as usize];
        let (file, offset) = &mut *self.reader.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek_relative(start as i64 - *offset as i64)?;
        file.read_exact(&mut bytes)?;
        *offset = self.ends[position];
        Ok(serde_json::from_slice(&bytes).map_err(io::Error::from)?)
    }

    /// As [`DiskList::get`], going round again after the last. `None` if the list is empty.
    pub fn cycled(&self, position: usize) -> Result<Option<T>> {
        position.checked_rem(self.len()).map(|position| self.get(position)).transpose()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Result<T>> {
        (0..self.len()).map(|position| self.get(position))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_are_read_in_any_order() {
        let item = |number: usize| "é".repeat(number % 7000);
        let mut writer = ListWriter::new(&std::env::temp_dir()).unwrap();
        for number in 0..300 {
            writer.push(&item(number * 97)).unwrap();
        }
        let list = writer.finish().unwrap();
        for number in [0, 1, 299, 2, 2, 150, 149, 300, 601] {
            assert_eq!(list.cycled(number).unwrap(), Some(item(number % 300 * 97)));
        }
    }
}

//! Tensors from a safetensors file, read as plain numbers.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use half::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::Metadata;

/// The format's own limit.
const LONGEST_HEADER: u64 = 100_000_000;

pub(crate) struct Weights {
    file: Mutex<File>,
    index: Metadata,
    data_start: u64,
    /// What a model with a head puts before the encoder's names, such as `bert.`.
    prefix: String,
    remedy: String,
}

/// A tensor left on disk. A vocabulary's table can be most of a model, and few rows are ever needed.
pub(crate) struct Table {
    pub rows: usize,
    start: u64,
    row_bytes: usize,
    decode: fn(&[u8], &mut Vec<f32>),
}

impl Weights {
    /// `remedy` ends every message about a damaged file.
    pub fn open(path: &Path, remedy: String) -> Result<Weights, String> {
        let (file, index, data_start) = read_index(path)
            .map_err(|error| format!("model.safetensors is damaged ({error}). {remedy}"))?;
        let names = index.offset_keys();
        let prefix =
            names.iter().find_map(|name| name.strip_suffix("embeddings.word_embeddings.weight"));
        let prefix = prefix.unwrap_or_default().to_owned();
        Ok(Weights { file: Mutex::new(file), index, data_start, prefix, remedy })
    }

    pub fn has(&self, name: &str) -> bool {
        self.full_name(name).is_some()
    }

    /// A matrix with `columns` columns, or with `None` a vector.
    pub fn table(&self, name: &str, columns: Option<usize>) -> Result<Table, String> {
        let info = self.full_name(name).and_then(|name| self.index.info(&name));
        let info = info.ok_or_else(|| self.mismatch(name))?;
        let rows = match (info.shape.as_slice(), columns) {
            (&[rows], None) => rows,
            (&[rows, found], Some(wanted)) if found == wanted => rows,
            _ => return Err(self.mismatch(name)),
        };
        let decode: fn(&[u8], &mut Vec<f32>) = match info.dtype {
            Dtype::F32 => |bytes, out| decode(bytes, out, f32::from_le_bytes),
            Dtype::F16 => |bytes, out| decode(bytes, out, |two| f16::from_le_bytes(two).to_f32()),
            Dtype::BF16 => |bytes, out| decode(bytes, out, |two| bf16::from_le_bytes(two).to_f32()),
            other => {
                return Err(format!(
                    "`{name}` is stored as {other}. Choose a model with F32, F16 or BF16 weights"
                ));
            }
        };
        let start = self.data_start + info.data_offsets.0 as u64;
        let row_bytes = columns.unwrap_or(1) * info.dtype.bitsize() / 8;
        Ok(Table { rows, start, row_bytes, decode })
    }

    pub fn tensor(
        &self,
        name: &str,
        rows: usize,
        columns: Option<usize>,
    ) -> Result<Vec<f32>, String> {
        let table = self.table(name, columns)?;
        if table.rows != rows {
            return Err(self.mismatch(name));
        }
        let mut values = Vec::new();
        self.append_rows(&table, 0, rows, &mut values)?;
        // An interrupted copy can have the right length and zeros for the rest.
        if rows > 2 && name.ends_with("weight") && values.iter().all(|value| *value == 0.0) {
            return Err(format!(
                "model.safetensors is damaged (`{name}` is all zeros). {}",
                self.remedy
            ));
        }
        Ok(values)
    }

    /// A layer's weight, with a row per output, and its bias.
    pub fn dense(
        &self,
        name: &str,
        inputs: usize,
        outputs: usize,
    ) -> Result<(Vec<f32>, Vec<f32>), String> {
        let weight = self.tensor(&format!("{name}.weight"), outputs, Some(inputs))?;
        Ok((weight, self.tensor(&format!("{name}.bias"), outputs, None)?))
    }

    pub fn append_rows(
        &self,
        table: &Table,
        first: usize,
        count: usize,
        out: &mut Vec<f32>,
    ) -> Result<(), String> {
        let mut bytes = vec![0; count * table.row_bytes];
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(table.start + (first * table.row_bytes) as u64))
            .and_then(|_| file.read_exact(&mut bytes))
            .map_err(|error| format!("cannot read model.safetensors: {error}"))?;
        drop(file);
        (table.decode)(&bytes, out);
        Ok(())
    }

    fn full_name(&self, name: &str) -> Option<String> {
        // The first BERT checkpoints keep TensorFlow's names.
        let old = name
            .replace("LayerNorm.weight", "LayerNorm.gamma")
            .replace("LayerNorm.bias", "LayerNorm.beta");
        [format!("{}{name}", self.prefix), name.to_owned(), format!("{}{old}", self.prefix)]
            .into_iter()
            .find(|name| self.index.info(name).is_some())
    }

    fn mismatch(&self, name: &str) -> String {
        format!(
            "model.safetensors has no `{name}` of the shape that config.json implies. {}",
            self.remedy
        )
    }
}

fn decode<const N: usize>(bytes: &[u8], out: &mut Vec<f32>, number: impl Fn([u8; N]) -> f32) {
    out.extend(bytes.as_chunks().0.iter().map(|bytes| number(*bytes)));
}

fn read_index(path: &Path) -> io::Result<(File, Metadata, u64)> {
    let mut file = File::open(path)?;
    let size = file.metadata()?.len();
    let mut length = [0; 8];
    file.read_exact(&mut length)?;
    if length == *b"version " {
        return Err(io::Error::other("it is a Git LFS pointer, which `git lfs pull` replaces"));
    }
    let length = u64::from_le_bytes(length);
    if length > LONGEST_HEADER.min(size) {
        return Err(io::Error::other("it has no safetensors header"));
    }
    let mut header = vec![0; length as usize];
    file.read_exact(&mut header)?;
    let index: Metadata = serde_json::from_slice(&header)?;
    let expected = (8 + length).saturating_add(index.data_len() as u64);
    if expected != size {
        return Err(io::Error::other(format!("it has {size} bytes instead of {expected}")));
    }
    Ok((file, index, 8 + length))
}

//! Files that are named by their content, so that runs which hold the same bytes share them.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use evalpipe_core::StableHash;
use zstd::bulk::Compressor;
use zstd::zstd_safe::{CParameter, DCtx, get_error_name, get_frame_content_size};

use crate::error::if_present;
use crate::files::write_atomically;
use crate::{Error, Result};

pub(crate) const FOLDER: &str = "objects";
const LOCK: &str = "lock";
const LEVEL: i32 = 1;
/// A damaged frame may claim any length.
const LARGEST: u64 = 1 << 32;

// Most frames are so small that to make a context would take longer than to use it.
thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::default();
}

/// Thirty-two hexadecimal digits.
pub(crate) type ObjectId = String;

#[derive(Clone, Debug)]
pub(crate) struct Objects(PathBuf);

impl Objects {
    /// Those in `parent`'s folder of objects.
    pub fn within(parent: &Path) -> Objects {
        Objects(parent.join(FOLDER))
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    pub fn path(&self, id: &str) -> PathBuf {
        self.0.join(id)
    }

    /// Keeps `prune` away until the file is dropped, since nothing refers to a new object yet.
    pub fn lock_for_writing(&self) -> Result<File> {
        let lock = self.lock_file()?;
        lock.lock_shared().map_err(Error::writing(&self.0))?;
        Ok(lock)
    }

    pub fn id_of(bytes: &[u8]) -> ObjectId {
        StableHash::of_bytes(bytes).hex(32)
    }

    pub fn put(&self, bytes: &[u8]) -> Result<ObjectId> {
        let id = Objects::id_of(bytes);
        self.put_as(&id, bytes)?;
        Ok(id)
    }

    /// `name` starts with the content's id.
    pub fn put_as(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let path = self.path(name);
        // A power cut can leave a file short.
        if path.metadata().ok().is_none_or(|about| about.len() != bytes.len() as u64) {
            write_atomically(&path, bytes)?;
        }
        Ok(())
    }

    pub fn get(&self, id: &str) -> Result<Vec<u8>> {
        let path = self.path(id);
        fs::read(&path).map_err(Error::reading(&path))
    }

    /// Removes every object that `wanted` does not list, and gives their size. `wanted` is asked
    /// once no run is writing.
    pub fn sweep(
        &self,
        wanted: impl FnOnce() -> Result<HashSet<ObjectId>>,
        is_dry: bool,
    ) -> Result<u64> {
        let Some(entries) = if_present(fs::read_dir(&self.0)).map_err(Error::reading(&self.0))?
        else {
            return Ok(0);
        };
        let lock = self.lock_file()?;
        lock.lock().map_err(Error::writing(&self.0))?;
        let (wanted, mut bytes) = (wanted()?, 0);
        for entry in entries.flatten() {
            if entry.file_name().to_str().is_some_and(|name| name != LOCK && !wanted.contains(name))
            {
                bytes += entry.metadata().map_or(0, |about| about.len());
                if !is_dry {
                    if_present(fs::remove_file(entry.path()))
                        .map_err(Error::writing(&entry.path()))?;
                }
            }
        }
        Ok(bytes)
    }

    fn lock_file(&self) -> Result<File> {
        fs::create_dir_all(&self.0)
            .and_then(|()| File::create(self.0.join(LOCK)))
            .map_err(Error::writing(&self.0))
    }
}

/// Compresses what is written to it. Text that `known` also has costs almost nothing.
pub(crate) fn compressor<W: Write>(to: W, known: &[u8]) -> io::Result<zstd::Encoder<'_, W>> {
    let mut encoder = zstd::Encoder::with_ref_prefix(to, LEVEL, known)?;
    encoder.include_checksum(true)?;
    if !known.is_empty() {
        encoder.long_distance_matching(true)?;
        // A prompt's constant text would fill a larger bucket, and each copy would be compared.
        encoder.set_parameter(CParameter::LdmBucketSizeLog(1))?;
        encoder.window_log((2 * known.len()).next_power_of_two().ilog2().clamp(20, 27))?;
    }
    Ok(encoder)
}

pub(crate) fn compress(bytes: &[u8], known: &[u8]) -> io::Result<Vec<u8>> {
    if known.is_empty() {
        return COMPRESSOR.with_borrow_mut(|compressor| {
            compressor.set_parameter(CParameter::CompressionLevel(LEVEL))?;
            compressor.set_parameter(CParameter::ChecksumFlag(true))?;
            compressor.compress(bytes)
        });
    }
    let mut encoder = compressor(Vec::new(), known)?;
    encoder.set_pledged_src_size(Some(bytes.len() as u64))?;
    encoder.write_all(bytes)?;
    encoder.finish()
}

/// The reverse of [`compress`].
pub(crate) fn decompress(bytes: &[u8], known: &[u8]) -> io::Result<Vec<u8>> {
    let damaged = || io::Error::other("it is damaged");
    let length = get_frame_content_size(bytes).ok().flatten().ok_or_else(damaged)?;
    let mut plain = Vec::new();
    plain.try_reserve_exact(length.min(LARGEST) as usize)?;
    let done = DECOMPRESSOR
        .with_borrow_mut(|context| context.decompress_using_dict(&mut plain, bytes, known));
    done.map(|_| plain).map_err(|code| io::Error::other(get_error_name(code)))
}

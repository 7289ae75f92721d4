//! Where bytes come from: files, globs, standard input, and compression around any of them.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use crate::DataError;
use crate::bytes::{Bytes, decode, peek};
use crate::expansion::Compression;

/// One input. It is opened when its turn comes, so a glob may match any number of files.
pub struct Source {
    /// How messages name it. Its extension is a hint to the format.
    pub name: String,
    /// The file on this machine, if it is one.
    pub path: Option<PathBuf>,
    /// The stored size in bytes, if known.
    size: Option<u64>,
    open: Box<dyn FnOnce() -> io::Result<Bytes> + Send>,
    /// In place of bytes to read: each row's line, and its JSON object.
    pub(crate) rows: Option<Vec<(u64, String)>>,
}

impl Source {
    pub fn stream(
        name: String,
        size: Option<u64>,
        open: impl FnOnce() -> io::Result<Bytes> + Send + 'static,
    ) -> Source {
        Source { name, path: None, size, open: Box::new(open), rows: None }
    }

    /// Rows that stand within another file, each with its line there and as a JSON object.
    pub fn of_rows(name: String, rows: Vec<(u64, String)>) -> Source {
        Source { rows: Some(rows), ..Source::stream(name, None, || Ok(Box::new(io::empty()))) }
    }

    pub fn file(path: PathBuf) -> Source {
        let size = path.metadata().ok().filter(|about| about.is_file()).map(|about| about.len());
        let (name, owned) = (path.display().to_string(), path.clone());
        let source = Source::stream(name, size, move || Ok(Box::new(File::open(owned)?)));
        Source { path: size.map(|_| path), ..source }
    }

    /// The files that a path or glob under `folder` names, in order of name. `-` is standard input.
    pub fn find(pattern: &str, folder: &Path) -> Result<Vec<Source>, DataError> {
        if pattern == "-" {
            return Ok(vec![Source::stream("standard input".into(), None, || {
                Ok(Box::new(io::stdin()))
            })]);
        }
        let path = folder.join(pattern);
        let fault = |message: &str| DataError::in_file(&path.display().to_string(), message);
        if path.is_dir() {
            return Err(fault("is a folder. Name a file in it, or a glob such as `*.jsonl`"));
        }
        if path.exists() {
            return Ok(vec![Source::file(path)]);
        }
        if !pattern.contains(['*', '?', '[']) {
            return Err(fault("no such file"));
        }
        let literal_folder = PathBuf::from(glob::Pattern::escape(&folder.to_string_lossy()));
        let options =
            glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let mut sources = Vec::new();
        for found in glob::glob_with(&literal_folder.join(pattern).to_string_lossy(), options)
            .map_err(|error| fault(&format!("is not a valid glob: {}", error.msg)))?
        {
            let found = found.map_err(|error| fault(&error.to_string()))?;
            // Excel keeps a `~$` lock file beside each open workbook.
            let is_lock =
                found.file_name().is_some_and(|name| name.to_string_lossy().starts_with("~$"));
            if found.is_file() && !is_lock {
                sources.push(Source::file(found));
            }
        }
        if sources.is_empty() { Err(fault("no file matches this glob")) } else { Ok(sources) }
    }

    /// The decompressed bytes, and the file itself if they are its own.
    pub(crate) fn open(self) -> io::Result<(Bytes, Option<PathBuf>)> {
        let (start, bytes) = peek((self.open)()?, 4)?;
        match Compression::of(&start) {
            Some(compression) => Ok((compression.expand(bytes, self.size, self.path)?, None)),
            None => Ok((bytes, self.path)),
        }
    }
}

/// A whole text file, such as a pipeline, read by the same rules as data.
pub fn read_text(path: &Path) -> io::Result<String> {
    io::read_to_string(decode(Box::new(File::open(path)?)))
}

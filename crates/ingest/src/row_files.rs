//! Reading the files that rows name. A row is data, so it reaches nothing outside its own folder.

use std::fs::File;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use evalpipe_core::excerpt;

/// Providers take requests of 20 to 50 MB.
const MAX_FILE_BYTES: u64 = 32 << 20;

/// A kind of file, known by its first bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileKind {
    pub extension: &'static str,
    pub media_type: &'static str,
}

const fn kind(extension: &'static str, media_type: &'static str) -> FileKind {
    FileKind { extension, media_type }
}

/// Each kind with the bytes that mark it, and their offset.
const KINDS: [(FileKind, usize, &[u8]); 13] = [
    (kind("png", "image/png"), 0, b"\x89PNG"),
    (kind("jpg", "image/jpeg"), 0, b"\xff\xd8\xff"),
    (kind("gif", "image/gif"), 0, b"GIF8"),
    (kind("webp", "image/webp"), 8, b"WEBP"),
    (kind("pdf", "application/pdf"), 0, b"%PDF-"),
    (kind("wav", "audio/wav"), 8, b"WAVE"),
    (kind("mp3", "audio/mpeg"), 0, b"ID3"),
    (kind("mp3", "audio/mpeg"), 0, b"\xff\xfb"),
    (kind("mp3", "audio/mpeg"), 0, b"\xff\xf3"),
    (kind("mp3", "audio/mpeg"), 0, b"\xff\xf2"),
    (kind("flac", "audio/flac"), 0, b"fLaC"),
    (kind("ogg", "audio/ogg"), 0, b"OggS"),
    (kind("m4a", "audio/mp4"), 4, b"ftypM4A"),
];

impl FileKind {
    /// Anything else, which only a function or an endpoint can take.
    pub const OTHER: FileKind = kind("bin", "application/octet-stream");

    /// A file's name may lie, and providers refuse a wrong media type.
    pub fn of_content(content: &[u8]) -> FileKind {
        let is_marked = |(_, offset, mark): &&(FileKind, usize, &[u8])| {
            content.get(*offset..).is_some_and(|rest| rest.starts_with(mark))
        };
        KINDS.iter().find(is_marked).map_or(FileKind::OTHER, |(kind, ..)| *kind)
    }

    pub fn of_extension(extension: &str) -> FileKind {
        KINDS
            .iter()
            .map(|(kind, ..)| *kind)
            .find(|kind| kind.extension == extension)
            .unwrap_or(FileKind::OTHER)
    }
}

/// The real path and the content of the file `name`, which must lie below `folder`.
pub fn read_row_file(folder: &Path, name: &str) -> Result<(PathBuf, Vec<u8>), String> {
    let shown = excerpt(name, 120);
    let root = Path::new(".").join(folder).canonicalize().map_err(|error| error.to_string())?;
    let outside = || {
        format!(
            "`{shown}` is not below the dataset's folder, {}. Move the file there",
            root.display()
        )
    };
    let unreadable = |error: std::io::Error| match error.kind() {
        std::io::ErrorKind::NotFound => format!("there is no file `{shown}` in {}", root.display()),
        _ => format!("cannot read `{shown}`: {error}"),
    };
    if name.contains("://") || name.starts_with("data:") {
        return Err(outside());
    }
    // Links are followed first, since one may lead out of the folder.
    let path = root.join(name.replace('\\', "/")).canonicalize().map_err(unreadable)?;
    let within = path.strip_prefix(&root).map_err(|_| outside())?;
    let is_hidden = |step: Component| step.as_os_str().as_encoded_bytes().starts_with(b".");
    if within.components().any(is_hidden) {
        return Err(format!("`{shown}` is hidden, and a row may not name such a file"));
    }
    if !path.is_file() {
        return Err(format!("`{shown}` is not a file"));
    }
    let mut content = Vec::new();
    let read =
        File::open(&path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut content));
    match read.map_err(unreadable)? as u64 {
        0 => Err(format!("`{shown}` is empty")),
        length if length > MAX_FILE_BYTES => Err(format!(
            "`{shown}` is too large: the limit for a file is {} MiB",
            MAX_FILE_BYTES >> 20
        )),
        _ => Ok((path, content)),
    }
}

//! The spans that were accepted, kept on disk until their traces are safe elsewhere.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use evalpipe_core::Secrets;
use evalpipe_traces::Export;

/// A file with its owner's note on the first line, and an export on each of the others. Secrets are sealed.
pub struct Backlog {
    path: PathBuf,
    file: File,
    length: u64,
    secrets: Secrets,
    note: String,
}

impl Backlog {
    /// Opens the file, or starts it with `note`.
    pub fn open(path: &Path, note: &str, secrets: &Secrets) -> io::Result<Backlog> {
        let file = File::options().read(true).append(true).create(true).open(path)?;
        let mut first_line = String::new();
        BufReader::new(&file).read_line(&mut first_line)?;
        let mut backlog = Backlog {
            path: path.to_owned(),
            length: file.metadata()?.len(),
            file,
            secrets: secrets.clone(),
            note: first_line.trim_end().to_owned(),
        };
        if first_line.is_empty() {
            backlog.rewrite(note, [])?;
        }
        Ok(backlog)
    }

    pub fn note(&self) -> &str {
        &self.note
    }

    pub(crate) fn length(&self) -> u64 {
        self.length
    }

    /// Calls `each` with every export and its size.
    pub(crate) fn replay(&mut self, mut each: impl FnMut(Export, usize)) -> io::Result<()> {
        let (mut reader, mut line) = (BufReader::new(File::open(&self.path)?), Vec::new());
        self.length = reader.skip_until(b'\n')? as u64;
        // The sender of a line that is cut short got no reply, and will try again.
        while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            let text = str::from_utf8(&line).map_err(io::Error::other)?;
            each(serde_json::from_str(&self.secrets.unseal(text))?, line.len());
            self.length += line.len() as u64;
            line.clear();
        }
        self.file.set_len(self.length)
    }

    /// Adds all of the export, or none. Gives the bytes that it took.
    pub(crate) fn add(&mut self, export: &Export) -> io::Result<usize> {
        let line = self.line(export)?;
        if let Err(error) = self.file.write_all(line.as_bytes()) {
            return self.file.set_len(self.length).and(Err(error));
        }
        self.length += line.len() as u64;
        Ok(line.len())
    }

    /// Replaces all that the file holds, at once.
    pub(crate) fn rewrite<'a>(
        &mut self,
        note: &str,
        exports: impl IntoIterator<Item = &'a Export>,
    ) -> io::Result<()> {
        let draft = self.path.with_extension("part");
        let write = || {
            let mut out = BufWriter::new(File::create(&draft)?);
            writeln!(out, "{note}")?;
            for export in exports {
                out.write_all(self.line(export)?.as_bytes())?;
            }
            out.flush()?;
            let file = File::options().append(true).open(&draft)?;
            let length = file.metadata()?.len();
            fs::rename(&draft, &self.path).map(|()| (file, length))
        };
        (self.file, self.length) = write().inspect_err(|_| drop(fs::remove_file(&draft)))?;
        note.clone_into(&mut self.note);
        Ok(())
    }

    fn line(&self, export: &Export) -> io::Result<String> {
        Ok(self.secrets.seal(&serde_json::to_string(export)?).into_owned() + "\n")
    }
}

#[cfg(test)]
mod tests {
    use evalpipe_traces::Encoding;

    use super::*;

    fn export(name: &str) -> Export {
        let span = serde_json::json!({"traceId": "ab", "spanId": "cd", "name": name});
        let body = serde_json::json!({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]});
        Encoding::Json.traces(body.to_string().as_bytes()).unwrap()
    }

    fn reopened(path: &Path) -> (Backlog, Vec<String>) {
        let (mut backlog, mut names) =
            (Backlog::open(path, "first", &Secrets::default()).unwrap(), Vec::new());
        backlog.replay(|export, _| names.push(export.spans[0].name.clone())).unwrap();
        (backlog, names)
    }

    #[test]
    fn a_line_that_is_cut_short_spoils_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("backlog");
        let (mut backlog, _) = reopened(&path);
        backlog.add(&export("dropped")).unwrap();
        backlog.rewrite("second", [&export("kept")]).unwrap();
        backlog.add(&export("cut")).unwrap();
        backlog.file.set_len(backlog.length - 5).unwrap();

        reopened(&path).0.add(&export("later")).unwrap();
        let (backlog, names) = reopened(&path);
        assert_eq!((backlog.note(), names), ("second", vec!["kept".into(), "later".into()]));
    }
}

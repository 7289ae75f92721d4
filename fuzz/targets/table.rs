//! Delimited text, JSON and JSON Lines. The first byte chooses the file's extension.

#![no_main]

use std::collections::BTreeMap;
use std::io::Cursor;

use evalpipe_ingest::{Batch, Dataset, Error, ReadOptions, Source};
use libfuzzer_sys::fuzz_target;
use serde_json::json;

const NAMES: [&str; 5] = ["case.csv", "case.tsv", "case.json", "case.jsonl", "case.txt"];

/// Binary formats and UTF-16 are decoded by libraries.
const OTHER_FORMATS: [&[u8]; 6] =
    [b"PAR1", b"PK\x03\x04", b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xff\xfe", b"\xfe\xff"];

type Cells = BTreeMap<String, String>;

fuzz_target!(|data: &[u8]| {
    let Some((&choice, bytes)) = data.split_first() else { return };
    if OTHER_FORMATS.iter().any(|magic| bytes.starts_with(magic)) {
        return;
    }
    let name = NAMES[choice as usize % NAMES.len()];
    let batches = read(name, bytes);
    let found = batches.as_deref().map(rows);
    if let Some(batches) = &batches {
        let lines = Vec::from_iter(batches.iter().flat_map(|batch| batch.lines.clone()));
        let last = bytes.split(|byte| b"\r\n".contains(byte)).count() as u64;
        assert!(lines.is_sorted() && lines.iter().all(|line| (1..=last).contains(line)));

        let mut written = Vec::new();
        batches.iter().for_each(|batch| drop(batch.write_json_lines(&mut written)));
        let again = read("written.jsonl", &written).as_deref().map(rows);
        assert_eq!(again, found, "the results' copy of the input differs");
    }

    let Ok(text) = str::from_utf8(bytes) else { return };
    if text.contains(['\r', '\0', '\u{feff}']) {
        return;
    }
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(read(name, windows.as_bytes()).as_deref().map(rows), found, "saved on Windows");
    if !text.trim().is_empty() {
        survives_as_a_cell(name, text);
    }
});

fn survives_as_a_cell(name: &str, text: &str) {
    let quoted = format!("\"{}\"", text.replace('"', "\"\""));
    let object = |id| json!({"id": id, "response": text});
    let file = match name {
        "case.csv" => format!("id,response\na,{quoted}\nb,{quoted}\n"),
        "case.tsv" => format!("response\tid\n{quoted}\ta\n{quoted}\tb\n"),
        "case.json" => format!("{:#}", json!([object("a"), object("b")])),
        "case.jsonl" => format!("{}\n{}", object("a"), object("b")),
        _ => format!("id;response\na;{quoted}\nb;{quoted}"),
    };
    let row = |id: &str| Cells::from([("id".into(), id.into()), ("response".into(), text.into())]);
    assert_eq!(read(name, file.as_bytes()).as_deref().map(rows), Some(vec![row("a"), row("b")]));
}

/// `None` for a file that is refused.
fn read(name: &str, bytes: &[u8]) -> Option<Vec<Batch>> {
    let content = Cursor::new(bytes.to_vec());
    let source = Source::stream(name.into(), None, move || Ok(Box::new(content)));
    let scratch = std::env::temp_dir();
    let options = ReadOptions {
        scratch: &scratch,
        layout: &Default::default(),
        expected: &[],
        should_stop: &|| false,
    };
    match Dataset::read(vec![source], options) {
        Ok(data) => Some((0..data.parts().len()).map(|part| data.batch(part).unwrap()).collect()),
        Err(Error::Data(_)) => None,
        Err(Error::Io(error)) => panic!("the data caused a fault of our own: {error}"),
    }
}

fn rows(batches: &[Batch]) -> Vec<Cells> {
    let cells = |batch: &Batch, row| {
        let each = batch.columns.iter().filter_map(|column| {
            Some((column.name.clone(), column.cell(row)?.as_str().to_owned()))
        });
        each.collect()
    };
    batches.iter().flat_map(|batch| (0..batch.len()).map(move |row| cells(batch, row))).collect()
}

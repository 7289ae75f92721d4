use std::io::Write;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[derive(Clone, Debug)]
enum Step {
    Write(usize),
    Rename,
    CopyTruncate { reads_between: bool },
    Compress,
    Read(usize),
    Restart,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => (1..150usize).prop_map(Step::Write),
        1 => Just(Step::Rename),
        1 => any::<bool>().prop_map(|reads_between| Step::CopyTruncate { reads_between }),
        1 => Just(Step::Compress),
        3 => (1..100usize).prop_map(Step::Read),
        1 => Just(Step::Restart),
    ]
}

struct Reader {
    logs: Logs,
    cursor: LogCursor,
    seen: Vec<String>,
}

impl Reader {
    fn read(&mut self, most: usize) -> bool {
        let (lines, has_more) = self.logs.read(&mut self.cursor, most);
        assert!(self.logs.lost.is_empty());
        self.seen.extend(lines.into_iter().map(|line| line.text.unwrap()));
        has_more
    }
}

/// Makes room for a new `.1`, as logrotate does.
fn shift(folder: &Path, rotations: usize) -> PathBuf {
    let numbered = |number, ending| folder.join(format!("app.jsonl.{number}{ending}"));
    for number in (1..=rotations).rev() {
        for ending in ["", ".gz"] {
            // Only one of them exists.
            let _ = fs::rename(numbered(number, ending), numbered(number + 1, ending));
        }
    }
    numbered(1, "")
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_line_is_read_once_whatever_happens_to_the_files(
        steps in prop::collection::vec(step(), 1..25),
        pattern in prop::sample::select(&["app.jsonl", "*.jsonl", "app.jsonl*"]),
    ) {
        let scratch = tempfile::tempdir().unwrap();
        let (folder, log) = (&scratch.path().join("logs"), scratch.path().join("logs/app.jsonl"));
        fs::create_dir(folder).unwrap();
        let open = || Logs::new(pattern, folder, None, folder.to_owned()).unwrap();
        // Files' times lag the clock by a tick.
        let cursor = LogCursor { since: Some(SystemTime::now() - Duration::from_secs(1)), ..Default::default() };
        let (mut reader, mut written, mut rotations) = (Reader { logs: open(), cursor, seen: Vec::new() }, Vec::new(), 0);
        File::create(&log).unwrap();
        for step in steps {
            match step {
                Step::Write(lines) => {
                    let lines: Vec<_> = (0..lines).map(|line| format!("{{\"number\": {:9}}}", written.len() + line)).collect();
                    let mut file = File::options().append(true).open(&log).unwrap();
                    file.write_all((lines.join("\n") + "\n").as_bytes()).unwrap();
                    written.extend(lines);
                }
                Step::Rename | Step::CopyTruncate { .. } => {
                    let rotated = shift(folder, rotations);
                    rotations += 1;
                    match step {
                        Step::CopyTruncate { reads_between } => {
                            fs::copy(&log, rotated).unwrap();
                            if reads_between {
                                reader.read(10);
                            }
                        }
                        _ => fs::rename(&log, rotated).unwrap(),
                    }
                    File::create(&log).unwrap();
                }
                Step::Compress => {
                    let Ok(plain) = fs::read(folder.join("app.jsonl.1")) else { continue };
                    let file = File::create(folder.join("app.jsonl.1.gz")).unwrap();
                    flate2::write::GzEncoder::new(file, flate2::Compression::none()).write_all(&plain).unwrap();
                    fs::remove_file(folder.join("app.jsonl.1")).unwrap();
                }
                Step::Read(most) => drop(reader.read(most)),
                Step::Restart => reader.logs = open(),
            }
        }
        while reader.read(1000) {}
        reader.seen.sort();
        prop_assert_eq!(reader.seen.len(), written.len());
        prop_assert!(reader.seen == written);
    }
}

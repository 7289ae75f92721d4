//! The final answer, number, option, JSON or code within a reply.

#![no_main]

use std::sync::LazyLock;

use evalpipe_answer::number::{Reader, plain};
use evalpipe_answer::{blocks, choice, marked};
use libfuzzer_sys::fuzz_target;

static READERS: LazyLock<[Reader; 2]> = LazyLock::new(|| [false, true].map(Reader::new));

fuzz_target!(|data: &[u8]| {
    let Some((&count, text)) = data.split_first() else { return };
    let text = String::from_utf8_lossy(text);
    marked::final_answer(&text);
    let options = Vec::from_iter(text.lines().take(usize::from(count % 11)).map(str::to_owned));
    if let Some(position) = choice::picked(&text, &options).filter(|_| !options.is_empty()) {
        assert!(position < options.len(), "it picked an option that there is not");
    }
    for reader in &*READERS {
        for number in reader.numbers(&plain(&text)) {
            number.value();
        }
    }
    assert!(blocks::json(&text).is_none_or(|json| text.contains(json)));
    assert!(blocks::code(&text, None).is_none_or(|code| text.contains(code)));
    if !text.contains(['`', '<', '{', '}']) {
        let boxed = format!("{text}\n\n\\boxed{{42}}");
        assert_eq!(marked::final_answer(&boxed), "42", "the reasoning changed the answer");
    }
});

//! The INI files in which other tools keep credentials.

use std::collections::BTreeMap;

use ini::{Ini, ParseOption};

/// One section's values, with keys in lower case.
pub fn ini_section(text: &str, wanted: &str) -> BTreeMap<String, String> {
    // As in Python's configparser, which those tools use, quotes and backslashes are part of a value.
    let options = ParseOption { enabled_quote: false, enabled_escape: false, ..Default::default() };
    let file =
        Ini::load_from_str_opt(text.trim_start_matches('\u{feff}'), options).unwrap_or_default();
    let entries = file.section_all(Some(wanted)).flat_map(|section| section.iter());
    entries.map(|(key, value)| (key.to_lowercase(), value.to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_wanted_section_is_read() {
        let text = "\u{feff}[a]\r\nHost = https://x?o=1\r\n# token = old\r\n[b]\r\ntoken: t\r\n";
        assert_eq!(ini_section(text, "a"), [("host".into(), "https://x?o=1".into())].into());
        assert_eq!(ini_section(text, "b"), [("token".into(), "t".into())].into());
    }
}

//! The INI files in which other tools keep credentials.

use std::collections::BTreeMap;

/// One section's values, with keys in lower case.
pub fn ini_section(text: &str, wanted: &str) -> BTreeMap<String, String> {
    let (mut section, mut values) = ("", BTreeMap::new());
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    for line in lines.filter(|line| !line.starts_with(['#', ';'])) {
        if let Some(name) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            section = name.trim();
        } else if let Some((key, value)) = line.split_once(['=', ':'])
            && section == wanted
        {
            values.insert(key.trim().to_lowercase(), value.trim().to_owned());
        }
    }
    values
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

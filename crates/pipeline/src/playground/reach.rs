//! What a prompt that was typed into a browser may read and call, and what the browser is not shown.

use std::path::{Path, PathBuf};

use evalpipe_core::{Env, Error, Result, Secrets, mask_secrets};
use evalpipe_prompt::Prompt;

/// Local servers are given shorter words, such as `none`.
const SHORTEST_KEY: usize = 8;

/// Refuses text for the file at `path` that would reach further than the `saved` prompt does: to a
/// key, another endpoint, or a file for which `may_read` is false.
pub fn check_reach(
    text: &str,
    path: &Path,
    saved: Option<&Prompt>,
    env: &Env,
    may_read: impl Fn(&Path) -> bool,
) -> Result<()> {
    let folder = path.parent().unwrap_or(Path::new(""));
    let compile = |env: &Env| Prompt::from_source(text, &path.to_string_lossy(), folder, env);
    let refuse = |cause: &str| Err(Error::Input(format!("an edited prompt may not {cause}")));
    let edited = compile(env).map_err(|error| Error::Input(error.to_string()))?;
    let is_new = |file: &&PathBuf| saved.is_none_or(|saved| !saved.files().contains(file));
    for file in edited.files().iter().filter(is_new) {
        if !may_read(file) {
            return refuse("read a hidden file, or one outside the project");
        }
        let text = evalpipe_ingest::read_text(file).unwrap_or_default();
        if env.redact(&mask_secrets(&text)) != text {
            return refuse("read a file that holds a key");
        }
    }
    let open = env.iter().filter(|(_, value)| env.redact(value) == *value);
    let open = Env::new(open.map(|(name, value)| (name.to_owned(), value.to_owned())));
    if !compile(&open).is_ok_and(|without| without.digest() == edited.digest()) {
        return refuse("put a key into its inputs or parameters");
    }
    let endpoint = |prompt: &Prompt| {
        prompt
            .model_settings(env)
            .map(|settings| (settings.provider, settings.base_url, settings.api_key_env))
    };
    if endpoint(&edited).is_some_and(|address| Some(address) != saved.and_then(endpoint)) {
        return refuse("name another endpoint or key. Change those in your editor");
    }
    Ok(())
}

/// The start of the text up to the end of its front matter. If that is never closed, all of it.
pub(super) fn front_matter(text: &str) -> &str {
    let start = text.len() - text.trim_start().len();
    let Some(rule) = ["---", "+++"].into_iter().find(|rule| text[start..].starts_with(rule)) else {
        return "";
    };
    let closing = text[start..].find(&format!("\n{rule}"));
    closing.map_or(text, |closing| &text[..start + closing + 1 + rule.len()])
}

/// Without any credential in the front matter's `model` section. The rest is what the
/// model is sent, where text that only looks like a key is an example.
pub(super) fn mask_connection(text: &str) -> String {
    let front = front_matter(text);
    let is_toml = front.trim_start().starts_with('+');
    let (mut masked, mut is_in_model) = (String::new(), false);
    for line in front.split_inclusive('\n') {
        let starts_section =
            if is_toml { line.starts_with('[') } else { line.starts_with(char::is_alphabetic) };
        let names_model = line.trim_start_matches(['[', '{', '"', ' ']).starts_with("model");
        is_in_model = names_model || (is_in_model && !starts_section);
        masked += &if is_in_model { mask_key(&mask_secrets(line)) } else { line.to_owned() };
    }
    masked + &text[front.len()..]
}

/// A typed `api_key` is a key whatever it looks like, as is a variable's default in its place.
fn mask_key(line: &str) -> String {
    let Some((_, rest)) = ["api_key", "apiKey"].into_iter().find_map(|name| line.split_once(name))
    else {
        return line.to_owned();
    };
    let Some(value) = rest.trim_start_matches(['"', ' ']).strip_prefix([':', '=']) else {
        return line.to_owned();
    };
    let value = value.trim().trim_matches(['"', '\'']);
    let key = if value.starts_with("${") {
        value.splitn(3, ':').nth(2).unwrap_or_default()
    } else {
        value
    };
    if key.len() < SHORTEST_KEY { line.to_owned() } else { line.replace(key, Secrets::REMOVED) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_connection_is_masked() {
        let link = "https://a.test/?token=abcdef123456";
        let text =
            format!("---\nmodel:\n  base_url: {link}\nsample:\n  link: {link}\n---\nSee {link}\n");
        assert_eq!(mask_connection(&text), text.replacen("abcdef123456", "************", 1));
        assert_eq!(mask_connection(&format!("model: {link}")), format!("model: {link}"));
    }
}

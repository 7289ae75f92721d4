//! Telling a secret from an ordinary setting, by its name and by the text around it.

use std::ops::Range;

use serde_json::Value as Json;

use super::SHORTEST_SECRET;

/// A name has a secret if one of its words ends in one of these, with or without a plural or a number.
const SECRET_WORDS: [&str; 9] = [
    "TOKEN",
    "SECRET",
    "PASSWORD",
    "PASSWD",
    "CREDENTIAL",
    "CREDS",
    "WEBHOOK",
    "AUTHORIZATION",
    "COOKIE",
];
/// These mean something else inside a name, so they count only as its last word.
const SECRET_ENDINGS: [&str; 7] = ["PASS", "PASSPHRASE", "PWD", "PAT", "AUTH", "SIG", "SIGNATURE"];
/// With one of these in its name, a key is never a database's or a cache's.
const KEY_QUALIFIERS: [&str; 7] =
    ["API", "ACCESS", "PRIVATE", "SUBSCRIPTION", "ACCOUNT", "MASTER", "ENCRYPTION"];
/// A name that ends in one of these says where or what a secret is.
const LOCATORS: [&str; 20] = [
    "FILE", "PATH", "DIR", "NAME", "URL", "URI", "ENDPOINT", "TYPE", "ENV", "VAULT", "POLICY",
    "LIMIT", "BUDGET", "LENGTH", "SIZE", "TTL", "TIMEOUT", "REGION", "COLUMN", "FIELD",
];
/// A key that is named after one of these is a label, unless it looks generated.
const LABELLED: [&str; 10] =
    ["MODEL", "PROJECT", "S3", "OBJECT", "PARTITION", "SORT", "CACHE", "ROUTING", "ISSUE", "FLAG"];
/// What people give to a server that checks no key.
const PLACEHOLDERS: [&str; 5] =
    ["not-needed", "not-used", "no-key-required", "sk-no-key-required", "lm-studio"];
const KEY_PREFIXES: [&str; 12] = [
    "sk-",
    "sk_live_",
    "rk_live_",
    "gsk_",
    "ghp_",
    "gho_",
    "github_pat_",
    "glpat-",
    "hf_",
    "xoxb-",
    "AIza",
    "dapi",
];
const SCHEMES: [&str; 3] = ["Bearer", "Basic", "Token"];

/// Azure Functions takes its key as `code`, and shorter codes are no keys.
const SHORTEST_CODE: usize = 16;
const LONGEST_WORD: usize = 15;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Name {
    Ordinary,
    /// Such as `AZURE_KEY`, but also `PARTITION_KEY`. The value decides.
    Key,
    Secret,
}

/// Whether a variable, header or option of this name may hold a secret.
pub fn is_secret_name(name: &str) -> bool {
    classify(name) != Name::Ordinary
}

fn classify(name: &str) -> Name {
    let name = name.to_ascii_uppercase();
    let words = name.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty());
    let has = |ending: &str| {
        words.clone().any(|word| {
            word.ends_with(ending)
                || word.strip_suffix('S').is_some_and(|one| one.ends_with(ending))
        })
    };
    match words.clone().next_back() {
        Some(last) if LOCATORS.contains(&last) && !has("WEBHOOK") => Name::Ordinary,
        // A gate's key, whose value is an expression.
        _ if name.ends_with("MUST_PASS") => Name::Ordinary,
        Some(last) if SECRET_ENDINGS.contains(&last) => Name::Secret,
        _ if SECRET_WORDS.into_iter().any(has) => Name::Secret,
        _ if !has("KEY") => Name::Ordinary,
        _ if KEY_QUALIFIERS.iter().any(|word| name.contains(word)) => Name::Secret,
        _ => Name::Key,
    }
}

/// Whether the whole of a named value is a secret.
pub(super) fn is_secret(name: &str, value: &str) -> bool {
    let value = value.trim();
    let is_count = value.parse::<u64>().is_ok() && name.to_ascii_uppercase().contains("TOKENS");
    let is_file = value.starts_with(['/', '.', '~'])
        && value.rsplit_once('.').is_some_and(|(_, extension)| (2..=4).contains(&extension.len()));
    let is_folder = name == "PWD" && (value.starts_with('/') || value.get(1..3) == Some(":\\"));
    let is_special_token = value.starts_with('<') && value.ends_with('>');
    let is_label = name.to_ascii_uppercase().split('_').any(|word| LABELLED.contains(&word))
        && value.split(['-', '_', '.', '/']).all(is_short_word);
    match classify(name) {
        _ if is_folder
            || is_count
            || is_file
            || is_special_token
            || PLACEHOLDERS.contains(&value) =>
        {
            false
        }
        Name::Secret => true,
        Name::Key => !is_identifier(value) && !is_label,
        Name::Ordinary => {
            let has_prefix = KEY_PREFIXES.iter().any(|prefix| value.starts_with(prefix));
            has_prefix && value.len() >= 20 && !value.contains(' ') && !is_identifier(value)
        }
    }
}

/// Whether it reads as words, as `customerId` and `orders-by-day` do, and no generated key does.
fn is_identifier(value: &str) -> bool {
    let is_plain = value.chars().all(|c| c.is_ascii_alphabetic() || "_-.:/# ".contains(c))
        || value.strip_suffix(|c: char| c.is_ascii_digit()).is_some_and(|rest| {
            !rest.contains(|c: char| c.is_ascii_digit()) && is_identifier(rest)
        });
    let case_changes = value
        .as_bytes()
        .windows(2)
        .filter(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase());
    is_plain
        && case_changes.count() * 4 <= value.len()
        && is_pronounceable(value)
        && !names_a_secret(value)
}

/// A word, a number, or one after the other, as in `gpt`, `4o` and `PROJ2024`.
fn is_short_word(text: &str) -> bool {
    let is_digit = |byte: &u8| byte.is_ascii_digit();
    let changes =
        text.as_bytes().windows(2).filter(|pair| is_digit(&pair[0]) != is_digit(&pair[1]));
    text.len() <= LONGEST_WORD
        && changes.count() <= 1
        && is_pronounceable(text)
        && !names_a_secret(text)
}

/// Whether an answer may well hold this by chance: it is short, in lower case, and can be pronounced.
pub(super) fn is_word(secret: &str) -> bool {
    secret.len() <= LONGEST_WORD
        && secret.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
        && is_pronounceable(secret)
        && !names_a_secret(secret)
}

fn is_pronounceable(text: &str) -> bool {
    text.split(|c: char| !c.is_ascii_alphabetic() || "aeiouyAEIOUY".contains(c))
        .all(|consonants| consonants.len() <= 4)
}

fn names_a_secret(value: &str) -> bool {
    ["key", "secret", "token"].iter().any(|word| value.contains(word)) || value.starts_with("sk-")
}

/// The secrets inside a named value that is not one as a whole, such as a connection string.
pub(super) fn within<'v>(name: &str, value: &'v str) -> Vec<&'v str> {
    let mut found = Vec::from_iter(secrets_in(value).into_iter().map(|place| &value[place]));
    let name = name.to_ascii_uppercase();
    if name.ends_with("HEADERS") {
        let values = value.split([',', '\n']).filter_map(|header| header.split_once(['=', ':']));
        found.extend(values.map(|(_, value)| value.trim()).filter(|value| !is_identifier(value)));
    }
    // Whoever has a webhook's path can post, and a server's message may quote the path alone.
    if name.contains("WEBHOOK") {
        let path = value.split(['/', '?']).skip(3);
        found.extend(
            path.filter(|segment| {
                segment.contains(|c: char| c.is_ascii_digit() || c.is_uppercase())
            }),
        );
    }
    found
}

/// The parts of a secret that are secrets by themselves: each key of a list, a header's value after
/// its scheme, or each line of a private key.
pub(super) fn pieces(secret: &str) -> Vec<String> {
    if let Ok(Json::Object(fields)) = serde_json::from_str(secret) {
        let values = fields.iter().filter_map(|(name, value)| Some((name, value.as_str()?)));
        let secrets = values.filter(|(name, value)| {
            is_secret(name, value) || (value.len() >= 20 && is_random(value))
        });
        return secrets
            .flat_map(|(_, value)| pieces(value).into_iter().chain([value.to_owned()]))
            .collect();
    }
    if secret.contains("://") {
        return Vec::new();
    }
    let pieces = secret.split(|c: char| c.is_whitespace() || ",;:|[]\"'".contains(c));
    pieces.filter(|piece| !is_identifier(piece)).map(str::to_owned).collect()
}

fn is_random(value: &str) -> bool {
    value.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)) && !is_identifier(value)
}

/// The places of the secrets in any text: passwords in addresses, and values that are given a
/// secret's name, as in `api_key = "…"`, `?sig=…` or `--token …`.
pub fn secrets_in(text: &str) -> Vec<Range<usize>> {
    let mut places = Vec::from_iter(logins(text).into_iter().map(|(_, password)| password));
    let is_name = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    for name in text.split(|c| !is_name(c)).filter(|name| name.len() >= 2) {
        let end = place_in(text, name).end;
        if matches!(name, "-u" | "--user") {
            places.extend(password_after(text, end));
        } else if name == "code" || is_secret_name(name) {
            places.extend(value_after(text, name, end));
        }
    }
    places
}

fn place_in(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}

/// The place of the password in curl's `-u user:password`, whose option ends at `end`.
fn password_after(text: &str, end: usize) -> Option<Range<usize>> {
    let is_between = |c: char| c.is_whitespace() || "\"'".contains(c);
    let login = text[end..]
        .trim_start_matches(|c| is_between(c) || ",=".contains(c))
        .split(is_between)
        .next()?;
    let (user, password) = login.split_once(':')?;
    // Python's `-u` may be followed by a script, and another program's by an address.
    let is_password = !user.ends_with(".py") && !password.starts_with(['/', '\\', '$']);
    (is_password && password.len() >= SHORTEST_SECRET).then(|| place_in(text, password))
}

/// The text with stars in place of each of [`secrets_in`]. Every offset stays as it was.
pub fn mask_secrets(text: &str) -> String {
    let mut masked = text.to_owned();
    for place in secrets_in(text) {
        masked.replace_range(place.clone(), &"*".repeat(place.len()));
    }
    masked
}

/// The place of the value that is given to the name which ends at `end`, if that value is a secret.
fn value_after(text: &str, name: &str, end: usize) -> Option<Range<usize>> {
    let quotes = ['"', '\''];
    let after = text[end..].trim_start_matches(quotes).trim_start_matches([' ', '\t']);
    let after = match after.strip_prefix(['=', ':']) {
        Some(after) => after,
        None if name.starts_with("--") => after.trim_start_matches(','),
        None => return None,
    };
    let is_tight = text[end..].starts_with('=') && !after.starts_with(' ');
    let after = after.trim_start_matches([' ', '\t']);
    let closing = after
        .chars()
        .next()
        .and_then(|c| if c == '{' { Some('}') } else { quotes.contains(&c).then_some(c) });
    let value = &after[usize::from(closing.is_some())..];
    let without_scheme = SCHEMES.iter().find_map(|scheme| {
        let rest = value.strip_prefix(scheme)?;
        rest.strip_prefix(' ').or(rest.strip_prefix("%20"))
    });
    let value = without_scheme.unwrap_or(value);
    let is_end = |c: char| match closing {
        Some(closing) => c == closing || c == '\n',
        None => c.is_whitespace() || "&;,\"'".contains(c),
    };
    let start = text.len() - value.len();
    let value = &value[..value.find(is_end).unwrap_or(value.len())];

    let is_template = value.contains("${") || value.contains(['{', '<']) || value.starts_with('$');
    let is_code = closing.is_none() && value.contains(['(', ')', '[']);
    // Prose and code say `password: required` and `token = self.token`.
    let may_be_words =
        closing.is_some() || is_tight || name.starts_with("--") || without_scheme.is_some();
    let is_prose =
        value.contains(' ') && classify(name) != Name::Secret || value.matches(' ').count() > 3;
    let is_found = match name {
        _ if value.len() < SHORTEST_SECRET
            || is_template
            || is_code
            || is_prose
            || value.starts_with('-') =>
        {
            false
        }
        "code" => is_tight && value.len() >= SHORTEST_CODE && !is_identifier(value),
        _ => {
            is_secret(name, value) && (may_be_words || value.contains(|c: char| c.is_ascii_digit()))
        }
    };
    is_found.then(|| start..start + value.len())
}

/// The places of each user and password that stand before an `@`.
pub(super) fn logins(text: &str) -> Vec<(Range<usize>, Range<usize>)> {
    let mut found = Vec::new();
    for word in text
        .split(|c: char| c.is_whitespace() || "\"'".contains(c))
        .filter(|word| word.contains('@'))
    {
        let (rest, separator) = match (word.split_once("://"), word.split_once(":thin:")) {
            (Some((_, rest)), _) => (rest.split(['?', '#']).next().unwrap_or(rest), ':'),
            (None, Some((_, rest))) => (rest, '/'),
            (None, None) if word.contains("@tcp(") => (word, ':'),
            (None, None) => continue,
        };
        let Some((login, _)) = rest.rsplit_once('@') else { continue };
        let (user, password) = match login.split_once(separator) {
            Some(both) => both,
            // Git hosts and Sentry take a token in the user's place.
            None if login.len() >= SHORTEST_CODE && is_random(login) => (&login[..0], login),
            None => continue,
        };
        // In `https://host:8080/@name`, the `@` is in the path.
        let is_port = password.split_once('/').is_some_and(|(port, _)| port.parse::<u16>().is_ok());
        if !user.contains('/') && !is_port && !password.is_empty() && !password.contains("${") {
            found.push((place_in(text, user), place_in(text, password)));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::mask_secrets;

    #[test]
    fn typed_secrets_are_masked_and_code_is_not() {
        for (text, secret) in [
            ("api_key = \"sk-abcdefghij\"", "sk-abcdefghij"),
            ("uri = \"http://al:hunter2@host\"", "hunter2"),
            ("command = [\"app\", \"--token\", \"abc123def456\"]", "abc123def456"),
            ("-H 'Authorization: Bearer abc123def456'", "abc123def456"),
        ] {
            assert_eq!(mask_secrets(text), text.replace(secret, &"*".repeat(secret.len())));
        }
        for text in [
            "api_key_env = \"MY_LONG_KEY\"",
            "h = { Authorization = \"Bearer ${THE_TOKEN}\" }",
            "token = self.read_token()",
            "return {\"key\": \"answer_length\", \"score\": 1}",
            "max_tokens = 100000000",
            "keywords = [\"refund policy\"]",
            "https://host:8080/@name",
        ] {
            assert_eq!(mask_secrets(text), text);
        }
    }
}

//! The keys and passwords that this process knows, and their removal from text.
//!
//! Metrics score the true text. Secrets are removed from whatever is stored, shown, or sent to a judge.

mod find;

use std::borrow::Cow;
use std::sync::{Arc, OnceLock, PoisonError, RwLock, RwLockReadGuard};

use aho_corasick::{AhoCorasick, MatchKind};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value as Json;

pub use self::find::{is_secret_name, mask_secrets, secrets_in};

/// Shorter values, such as the `mock` given to a local server, would blank out ordinary words.
const SHORTEST_SECRET: usize = 8;
/// A value that is known to be a credential is removed from messages from this length.
const SHORTEST_IN_MESSAGES: usize = 6;
const DEEPEST_QUOTING: usize = 3;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// Encloses a secret's label in sealed text. It is a private-use character, and is doubled where the text has it.
const SEAL: &str = "\u{e000}";

#[derive(Clone, Default)]
pub struct Secrets(Arc<RwLock<Known>>);

#[derive(Default)]
struct Known {
    entries: Vec<Entry>,
    /// Built at the first search after an entry was added.
    searcher: OnceLock<Option<AhoCorasick>>,
}

struct Entry {
    text: String,
    /// Says where it came from, and nothing about its value.
    label: String,
    /// Whether an answer may well hold it by chance, as it may the password `postgres`.
    is_word: bool,
}

impl Secrets {
    /// What stands in place of a secret.
    pub const REMOVED: &str = "[secret removed]";

    /// Adds whatever is secret in a variable or setting, by its name or by the shape of its value.
    pub fn learn(&self, name: &str, value: &str) {
        if value.trim().len() >= SHORTEST_SECRET && find::is_secret(name, value) {
            self.add(name, value);
        }
        for secret in find::within(name, value) {
            self.add(name, secret);
        }
        for (user, password) in find::logins(value) {
            self.add_login(&decoded(&value[user]), &decoded(&value[password]));
        }
    }

    /// Adds a secret, with the ways in which JSON, Python and URLs spell it. `source` names where it came from.
    pub fn add(&self, source: &str, secret: &str) {
        let secret = secret.trim();
        let (encoded, quoted) =
            (utf8_percent_encode(secret, RESERVED).to_string(), in_json(secret));
        let in_ascii =
            String::from_iter(quoted.encode_utf16().map(|unit| match u8::try_from(unit) {
                Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
                _ => format!("\\u{unit:04x}"),
            }));
        let printed = secret.replace('\\', "\\\\");
        let in_single_quotes = printed.replace('\'', "\\'");
        // A tool's saved state holds each byte as a character.
        let as_bytes = String::from_iter(secret.bytes().map(char::from));
        let spellings = [
            secret,
            &quoted,
            &in_ascii,
            &printed,
            &in_single_quotes,
            &encoded,
            &decoded(secret),
            &as_bytes,
        ];
        for spelling in spellings {
            self.insert(source, spelling);
        }
        // A tool's JSON lies within a message, which lies within a request or the journal.
        for mut spelling in spellings.map(str::to_owned) {
            for _ in 0..DEEPEST_QUOTING {
                spelling = in_json(&spelling);
                self.insert(source, &spelling);
            }
        }
        for piece in find::pieces(secret).iter().filter(|piece| piece.len() >= SHORTEST_SECRET) {
            self.insert(source, piece);
        }
    }

    /// Adds a password, and the header that carries it.
    pub fn add_login(&self, user: &str, password: &str) {
        let login = format!("{user}:{password}");
        self.add("login", password);
        self.insert("login", &BASE64_STANDARD.encode(&login));
        self.insert("login", &login);
    }

    fn insert(&self, source: &str, text: &str) {
        if text.len() < SHORTEST_IN_MESSAGES || text.contains("{{") || text.contains("${") {
            return;
        }
        let mut known = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if known.entries.iter().all(|entry| entry.text != text) {
            let source = source.replace(|c: char| !c.is_ascii_alphanumeric(), "_") + "/";
            let earlier =
                known.entries.iter().filter(|entry| entry.label.starts_with(&source)).count();
            let (label, is_word) =
                (format!("{source}{earlier}"), text.len() < SHORTEST_SECRET || find::is_word(text));
            known.entries.push(Entry { text: text.to_owned(), label, is_word });
            known.searcher = OnceLock::new();
        }
    }

    /// For messages, logs and settings: the text without any secret.
    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.replace(text, |_| Some(Secrets::REMOVED.into()))
    }

    /// For rows, prompts and answers: the same, except that a password which is an ordinary word stays.
    pub fn redact_data<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.replace(text, |entry| (!entry.is_word).then(|| Secrets::REMOVED.into()))
    }

    /// [`Secrets::redact_data`] on every key and string within a value.
    pub fn redact_json(&self, value: &mut Json) {
        map_strings(value, &|text| self.redact_data(text));
    }

    pub fn is_empty(&self) -> bool {
        self.read().entries.is_empty()
    }

    /// Whether [`Secrets::redact_data`] might change these bytes.
    pub fn may_occur_in(&self, bytes: &[u8]) -> bool {
        self.read().searcher().is_some_and(|searcher| searcher.is_match(bytes))
    }

    /// Text that is safe to store, and from which [`Secrets::unseal`] gives the true text back.
    pub fn seal<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let sealed =
            |entry: &Entry| (!entry.is_word).then(|| format!("{SEAL}{}{SEAL}", entry.label));
        if text.contains(SEAL) {
            return self.replace(&text.replace(SEAL, &SEAL.repeat(2)), sealed).into_owned().into();
        }
        self.replace(text, sealed)
    }

    /// A secret that is no longer known stays removed.
    pub fn unseal<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if !text.contains(SEAL) {
            return text.into();
        }
        let known = self.read();
        let restored = text.split(SEAL).enumerate().map(|(position, piece)| match piece {
            _ if position % 2 == 0 => piece,
            "" => SEAL,
            label => {
                let entry = known.entries.iter().find(|entry| entry.label == label);
                entry.map_or(Secrets::REMOVED, |entry| &entry.text)
            }
        });
        restored.collect()
    }

    fn replace<'a>(&self, text: &'a str, with: impl Fn(&Entry) -> Option<String>) -> Cow<'a, str> {
        let known = self.read();
        let (mut replaced, mut copied) = (String::new(), 0);
        for found in known.searcher().into_iter().flat_map(|searcher| searcher.find_iter(text)) {
            if let Some(replacement) = with(&known.entries[found.pattern()]) {
                replaced.extend([&text[copied..found.start()], &replacement]);
                copied = found.end();
            }
        }
        if copied == 0 { text.into() } else { (replaced + &text[copied..]).into() }
    }

    fn read(&self) -> RwLockReadGuard<'_, Known> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Known {
    /// The longest match wins, so that a secret which contains another is removed whole.
    fn searcher(&self) -> Option<&AhoCorasick> {
        let build = || {
            let mut builder = AhoCorasick::builder();
            builder.match_kind(MatchKind::LeftmostLongest);
            let texts = self.entries.iter().map(|entry| &entry.text);
            (!self.entries.is_empty()).then(|| builder.build(texts).expect("the secrets are few"))
        };
        self.searcher.get_or_init(build).as_ref()
    }
}

/// Rewrites every key and string within a value.
pub fn map_strings(value: &mut Json, rewrite: &impl Fn(&str) -> Cow<str>) {
    match value {
        Json::String(text) => {
            if let Cow::Owned(rewritten) = rewrite(text) {
                *text = rewritten;
            }
        }
        Json::Array(items) => {
            for item in items {
                map_strings(item, rewrite);
            }
        }
        Json::Object(table) => {
            if table.keys().any(|key| matches!(rewrite(key), Cow::Owned(_))) {
                let entries = std::mem::take(table).into_iter();
                *table = entries.map(|(key, value)| (rewrite(&key).into_owned(), value)).collect();
            }
            for item in table.values_mut() {
                map_strings(item, rewrite);
            }
        }
        _ => {}
    }
}

/// The text as it stands between JSON's quotes.
fn in_json(text: &str) -> String {
    let quoted = Json::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn decoded(text: &str) -> Cow<'_, str> {
    percent_decode_str(text).decode_utf8_lossy()
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "Zx9MadeUp0123456789abcdef";

    fn learnt(name: &str, value: &str) -> Secrets {
        let secrets = Secrets::default();
        secrets.learn(name, &value.replace('§', KEY));
        secrets
    }

    #[test]
    fn a_key_is_found_under_any_usual_name_or_shape() {
        for (name, value) in [
            ("AZURE_OPENAI_KEY1", "§"),
            ("AUTHORIZATION", "Bearer §"),
            ("APP_CREDENTIALS", "robot:§"),
            ("APP_CREDENTIALS", r#"{"client_id": "robot", "client_secret": "§"}"#),
            ("OTEL_EXPORTER_OTLP_HEADERS", "x-team=§,x-region=eu"),
            ("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "Authorization=Bearer%20§"),
            ("OPENAI_API_KEYS", "sk-other0123456789,§"),
            ("API_TOKENS", r#"["§", "other0123456789"]"#),
            ("DSN", "host=db user=a password=§ dbname=x"),
            ("DSN", "host=db password = '§'"),
            ("CACHE", "redis://:§@cache:6379/0"),
            ("CACHE", "cache:6380,password=§,ssl=True"),
            ("DB", "jdbc:sqlserver://db:1433;user=a;password={§};encrypt=true"),
            ("DB", "jdbc:oracle:thin:scott/§@db:1521/x"),
            ("DB", "mongodb://a:§@one:27017,two:27017/?replicaSet=r"),
            ("DB", "a:§@tcp(db:3306)/shop"),
            ("COMMAND", "app --token § --verbose"),
            ("COMMAND", "curl -u bob:§ https://app.test"),
            ("CONN", "DSN=x;UID=u;PWD=§"),
            ("REPO", "https://§@git.test/a.git"),
            ("MY_CREDS", "§"),
            ("MODEL_KEY", "§"),
            ("URL", "https://f.test/api?code=§"),
            ("SLACK_WEBHOOK", "https://hooks.test/services/§"),
            ("ANYTHING", "sk-§"),
        ] {
            let secrets = learnt(name, value);
            let prefix = if value == "sk-§" { "sk-" } else { "" };
            let shown = format!("401 for {prefix}{KEY}");
            assert_eq!(secrets.redact_data(&shown), "401 for [secret removed]", "{name}={value}");
        }
    }

    #[test]
    fn names_and_ordinary_settings_are_no_secrets() {
        for (name, value, text) in [
            ("PARTITION_KEY", "customerId", "customerId"),
            ("SORT_KEY", "created_at", "created_at"),
            ("CACHE_KEY", "shop.orders-by-day", "shop.orders-by-day"),
            ("MODEL_KEY", "gpt-4o-mini", "gpt-4o-mini"),
            ("S3_KEY", "reports/2024/q1.csv", "reports/2024/q1.csv"),
            ("KEY_VAULT", "kv-prod-01", "kv-prod-01"),
            ("TOKEN_LIMIT", "12800000", "12800000"),
            ("EOS_TOKEN", "<|endoftext|>", "<|endoftext|>"),
            ("OPENAI_API_KEY", "not-needed", "not-needed"),
            ("MAX_TOKENS", "12345678", "12345678"),
            ("TOKEN_URL", "https://id.test/oauth2/v2", "https://id.test/oauth2/v2"),
            ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/keys/app-1.json", "/etc/keys/app-1.json"),
            ("DB", "postgres://app:postgres@db/shop?code=python3.11", "postgres python3.11"),
            ("MLFLOW_TRACKING_AUTH", "kubernetes", "kubernetes"),
            ("SSH_AUTH_SOCK", "/run/agent-1234", "/run/agent-1234"),
            ("PWD", "/home/user1/project", "/home/user1/project"),
            ("SLACK_WEBHOOK", "https://hooks.test/services/incoming/§", "services incoming"),
        ] {
            assert_eq!(learnt(name, value).redact_data(text), text, "{name}");
        }
    }

    #[test]
    fn a_password_is_found_as_python_escapes_it() {
        let secrets = learnt("DB_PASSWORD", r#"Pä\ss"w0rd'9931"#);
        for spelling in [r#"P\u00e4\\ss\"w0rd'9931"#, r#"Pä\\ss"w0rd\'9931"#] {
            assert_eq!(secrets.redact_data(spelling), Secrets::REMOVED);
        }
    }

    #[test]
    fn sealed_text_holds_no_secret_and_cannot_be_forged() {
        let secrets = learnt("API_KEY", "§");
        let forged = format!("{SEAL}API_KEY/0{SEAL}");
        for text in [format!("a {KEY}{KEY} b"), format!("{SEAL}{KEY}"), forged] {
            let sealed = secrets.seal(&text);
            assert!(!sealed.contains(KEY));
            assert_eq!(secrets.unseal(&sealed), text);
        }
        assert_eq!(Secrets::default().unseal(&secrets.seal(KEY)), Secrets::REMOVED);
    }
}

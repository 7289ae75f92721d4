//! Comparing JSON values and checking them against schemas, for the rules and the agent metrics.

use std::collections::BTreeMap;

use evalpipe_answer::decimal::Decimal;
use evalpipe_core::excerpt;
use foldhash::HashMap;
use jsonschema::Validator;
use serde_json::Value as Json;
use serde_json::value::RawValue;

const KEPT_VALIDATORS: usize = 256;
const KEPT_SCHEMA_BYTES: usize = 64 << 10;

/// Why a text is not JSON, if it is not.
pub fn syntax_fault(text: &str) -> Option<String> {
    serde_json::from_str::<&RawValue>(text).err().map(|error| format!("not valid JSON: {error}"))
}

/// The first place where two valid JSON texts of limited nesting differ in value. They are walked
/// as text, so that numbers are compared with all their digits.
pub fn difference(actual: &str, expected: &str) -> Option<String> {
    let (path, fault) = locate(actual.trim(), expected.trim())?;
    Some(if path.is_empty() { fault } else { format!("at {}: {fault}", excerpt(&path, 120)) })
}

fn locate(actual: &str, expected: &str) -> Option<(String, String)> {
    fn both<'t, T: serde::Deserialize<'t>>(
        opening: char,
        a: &'t str,
        b: &'t str,
    ) -> Option<(T, T)> {
        // A look at the first character is far cheaper than the parser's error.
        (a.starts_with(opening) && b.starts_with(opening)).then_some(())?;
        Some((serde_json::from_str(a).ok()?, serde_json::from_str(b).ok()?))
    }
    let inside = |step: &dyn std::fmt::Display, a: &RawValue, b: &RawValue| {
        locate(a.get(), b.get()).map(|(path, fault)| (format!("/{step}{path}"), fault))
    };
    let here = |fault| Some((String::new(), fault));

    if actual == expected {
        return None;
    }
    if let Some((given, wanted)) = both::<BTreeMap<String, &RawValue>>('{', actual, expected) {
        if let Some(key) = wanted.keys().find(|key| !given.contains_key(*key)) {
            return here(format!("the key `{}` is missing", excerpt(key, 60)));
        }
        return given.iter().find_map(|(key, value)| match wanted.get(key) {
            Some(other) => inside(key, value, other),
            None => here(format!("the key `{}` is not expected", excerpt(key, 60))),
        });
    }
    if let Some((given, wanted)) = both::<Vec<&RawValue>>('[', actual, expected) {
        if given.len() != wanted.len() {
            return here(format!("expected {} items, found {}", wanted.len(), given.len()));
        }
        return given
            .iter()
            .zip(wanted)
            .enumerate()
            .find_map(|(index, (a, b))| inside(&index, a, b));
    }
    let same = both::<String>('"', actual, expected).is_some_and(|(a, b)| a == b)
        || Decimal::parse(actual).is_some_and(|number| Some(number) == Decimal::parse(expected));
    if same {
        return None;
    }
    here(format!("expected {}, found {}", excerpt(expected, 60), excerpt(actual, 60)))
}

/// Compiles a schema. References to other documents are an error: nothing is ever fetched.
pub fn compile(schema: &Json, check_formats: bool) -> Result<Validator, String> {
    let options = jsonschema::options().offline().should_validate_formats(check_formats);
    options.build(schema).map_err(|error| format!("not a usable JSON Schema: {}", describe(&error)))
}

/// The first way in which a value breaks a schema.
pub fn violation(validator: &Validator, value: &Json) -> Option<String> {
    validator.validate(value).err().map(|error| describe(&error))
}

fn describe(error: &jsonschema::ValidationError) -> String {
    let mut fault = error.to_string();
    if fault.len() > 300 {
        // A long value would push the cause out of sight.
        fault = excerpt(&error.masked().to_string(), 300);
    }
    match error.instance_path().as_str() {
        "" => fault,
        path => format!("at {}: {fault}", excerpt(path, 120)),
    }
}

/// Schemas that come with the rows, which mostly repeat a few.
#[derive(Default)]
pub struct Validators(HashMap<String, Validator>);

impl Validators {
    pub fn violation(&mut self, schema: &Json, value: &Json) -> Result<Option<String>, String> {
        let key = schema.to_string();
        if let Some(validator) = self.0.get(&key) {
            return Ok(violation(validator, value));
        }
        let validator = compile(schema, false)?;
        let fault = violation(&validator, value);
        if self.0.len() == KEPT_VALIDATORS {
            self.0.clear();
        }
        if key.len() <= KEPT_SCHEMA_BYTES {
            self.0.insert(key, validator);
        }
        Ok(fault)
    }
}

use evalpipe_core::{parse_options, schema_of};

use super::{FenceOnly, GROUP, PASS_FAIL, RESPONSE, json_document};
use crate::metric::{Entry, metric, pass_fail, verdict};

pub const JSON_VALID: Entry = Entry {
    name: "json_valid",
    aliases: &["valid_json", "is_json"],
    group: GROUP,
    inputs: RESPONSE,
    range: PASS_FAIL,
    docs: "Whether the whole response is valid JSON.\n\n\
           The check is strict (RFC 8259): comments, trailing commas, `NaN` and words around the \
           value all fail. A bare number or string passes; `json_schema` can demand an object.",
    example: "{ allow_fence = true }",
    options: schema_of::<FenceOnly>,
    build: |options, _| {
        let settings: FenceOnly = parse_options(options)?;
        metric(pass_fail("json_valid", &settings, RESPONSE).parsing(), move |row, _| {
            verdict(json_document(row, settings.allow_fence).err())
        })
    },
};

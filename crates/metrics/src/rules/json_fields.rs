use evalpipe_answer::fields::{Settings, has_field};
use evalpipe_core::{Description, Input, Role, Row, Shape, parse_options, schema_of, signature};

use super::GROUP;
use crate::metric::{Entry, Premise, premised, read, response};

const INPUTS: &[Role] = &[Role::Response, Role::GroundTruth];

pub const JSON_FIELDS: Entry = Entry {
    name: "json_fields",
    aliases: &[],
    group: GROUP,
    inputs: INPUTS,
    range: "0 to 1",
    docs: "The share of an object's fields that are right, and the accuracy of each field.\n\n\
           The score is the right values over those expected plus those invented, and its pass \
           rate is the share of rows with no fault. Each field of the reference gets a column, \
           such as `KEY.vendor.city`; the items of a list share theirs, as in `KEY.items.price`. \
           `KEY_missing` and `KEY_invented` count the values that the response lacks and adds.\n\n\
           Null, empty text and an absent key are the same. Text is compared without case and \
           spacing, and `\"12.50\"` equals `12.5`. The JSON may stand in a code block or among other \
           words; a response without any misses every field. A function may return the object \
           itself. A reference that is not an object or a list is a row error.",
    example: r#"{ tolerance = { total = 0.01 }, unordered = ["items"] }"#,
    options: schema_of::<Settings>,
    build: |options, _| {
        let settings: Settings = parse_options(options)?;
        settings.check()?;
        let description = Description::new(signature("json_fields", 1, &settings), INPUTS);
        let description = description.scaled(Shape::Continuous, 0.0, 1.0).parsing();
        let premises = settings.named_fields().into_iter().map(some_reference_has);
        premised(Description { threshold: Some(1.0), ..description }, premises, move |row, _| {
            let reference = read(row, &Input::Role(Role::GroundTruth))?;
            Ok(settings.score(response(row), reference.as_str())?)
        })
    },
};

/// A mistyped name would leave its field compared strictly.
fn some_reference_has((option, field): (&str, String)) -> Premise {
    let otherwise = format!(
        "`{option}` names the field `{field}`, which no reference has. Correct it, or remove it"
    );
    let holds = move |row: &Row| {
        row.text(Role::GroundTruth).is_some_and(|reference| has_field(reference, &field))
    };
    Premise { role: Role::GroundTruth, holds: Box::new(holds), otherwise }
}

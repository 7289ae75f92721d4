use evalpipe_core::{MAX_NESTING, excerpt, parse_options, schema_of};
use quick_xml::events::Event;
use roxmltree::{Document, Node, ParsingOptions};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GROUP, PASS_FAIL, RESPONSE, Texts, document, listing};
use crate::metric::{Entry, metric, pass_fail, verdict};

const MAX_ATTRIBUTES: usize = 1000;

pub const XML_VALID: Entry = Entry {
    name: "xml_valid",
    aliases: &["valid_xml", "xml"],
    group: GROUP,
    inputs: RESPONSE,
    range: PASS_FAIL,
    docs: "Whether the response is one well-formed XML document that has the required elements.\n\n\
           Nothing is fetched and no entity is expanded: a document that declares entities is a \
           row error, as is one over 100 elements deep.",
    example: r#"{ required = ["answer", "sources/source"] }"#,
    options: schema_of::<Settings>,
    build: |options, _| {
        let settings: Settings = parse_options(options)?;
        let required = settings.required.checked("required")?;
        metric(pass_fail("xml_valid", &settings, RESPONSE), move |row, _| {
            let text = match document(row, settings.allow_fence) {
                Ok(text) => text,
                Err(fault) => return verdict(Some(fault)),
            };
            let malformed =
                |cause: String| Some(format!("not well-formed XML: {}", excerpt(&cause, 200)));
            if let Some(cause) = survey(text)? {
                return verdict(malformed(cause));
            }
            let options = ParsingOptions { allow_dtd: true, ..Default::default() };
            verdict(match Document::parse_with_options(text, options) {
                Err(error) => malformed(error.to_string()),
                Ok(tree) => {
                    let missing =
                        |path: &&String| !tree.descendants().any(|node| is_at(node, path));
                    listing("missing elements", required.iter().filter(missing))
                }
            })
        })
    },
};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// Elements that must be there: `name` anywhere, `parent/name`, or `/root/name` from the top.
    /// Namespace prefixes are ignored.
    required: Texts,
    /// Accept a response that is one Markdown code block, and check what is inside it.
    allow_fence: bool,
}

/// Checks the limits with a streaming parser, since the strict one recurses. Gives any fault of
/// syntax that it meets on the way.
fn survey(text: &str) -> Result<Option<String>, String> {
    let (mut reader, mut depth) = (quick_xml::Reader::from_str(text), 0usize);
    loop {
        let event = match reader.read_event() {
            Ok(Event::Eof) => return Ok(None),
            Ok(event) => event,
            Err(error) => return Ok(Some(format!("{error}, at byte {}", reader.error_position()))),
        };
        if let Event::Start(tag) | Event::Empty(tag) = &event
            && tag.attributes().with_checks(false).take_while(Result::is_ok).count()
                > MAX_ATTRIBUTES
        {
            return Err(format!("an element is over the limit of {MAX_ATTRIBUTES} attributes"));
        }
        match event {
            Event::Start(_) if depth == MAX_NESTING => {
                return Err(format!("the XML nests over the limit of {MAX_NESTING} elements"));
            }
            Event::Start(_) => depth += 1,
            Event::End(_) => depth = depth.saturating_sub(1),
            Event::DocType(_) if depth > 0 => {
                return Ok(Some("a DOCTYPE inside an element".into()));
            }
            Event::DocType(_) if text.contains("<!ENTITY") => {
                return Err("the XML declares entities, which are never expanded or fetched".into());
            }
            _ => {}
        }
    }
}

fn is_at(node: Node, path: &str) -> bool {
    let mut ancestors = node.ancestors();
    path.trim().trim_end_matches('/').rsplit('/').all(|step| {
        let name = step.rsplit(':').next().unwrap_or(step);
        ancestors.next().is_some_and(|ancestor| match name {
            "" => ancestor.is_root(),
            _ => ancestor.is_element() && ancestor.tag_name().name() == name,
        })
    })
}

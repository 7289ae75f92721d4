//! Jinja templates, compiled once together with the files that they extend or include.

use std::collections::HashMap;

use minijinja::machinery::{Token, parse, tokenize};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind, OutputSpanKind, context};

use super::variables::Survey;
use super::{Inputs, Printed, Rendered, SyntaxError, TOO_MUCH_WORK, Variables, environment};

const MAX_CHAIN: usize = 1000;

#[derive(Debug)]
pub(crate) struct Jinja {
    environment: Environment<'static>,
    /// The template that is rendered: the first one added.
    main: Option<String>,
    sources: HashMap<String, Source>,
    variables: Variables,
    assigned: Vec<String>,
}

#[derive(Debug)]
struct Source {
    text: String,
    /// The lines of front matter above it in its file.
    lines_above: usize,
}

impl From<Error> for SyntaxError {
    fn from(error: Error) -> Self {
        SyntaxError { line: error.line(), message: describe_error(&error) }
    }
}

pub fn describe_error(error: &Error) -> String {
    match error.detail() {
        _ if error.kind() == ErrorKind::OutOfFuel => TOO_MUCH_WORK.into(),
        Some(detail) => format!("{}: {detail}", error.kind()),
        None => error.kind().to_string(),
    }
}

/// Text from a web page or a word processor has spaces and quotes that only look like ASCII's.
fn naming_the_character(error: Error, text: &str) -> SyntaxError {
    let place = error.range().filter(|_| error.detail() == Some("unexpected character"));
    let found = place.and_then(|place| text.get(place.start..)?.chars().next());
    let mut error = SyntaxError::from(error);
    if let Some(c) = found.filter(|c| !c.is_ascii()) {
        let code = u32::from(c);
        error.message += &format!(" `{c}` (U+{code:04X}). Type plain spaces and quotes in a tag");
    }
    error
}

/// minijinja limits brackets and blocks, but recurses without limit over `a.b.c` and `elif`.
pub(super) fn check_chains(text: &str, syntax: &SyntaxConfig) -> Result<(), SyntaxError> {
    let (mut links, mut branches) = (0, 0);
    for (token, place) in tokenize(text, false, syntax.clone()).map_while(Result::ok) {
        match token {
            Token::VariableStart | Token::BlockStart => links = 0,
            Token::Ident("elif") => branches += 1,
            Token::Str(_) | Token::String(_) | Token::Int(_) | Token::Float(_) => {}
            Token::Comma | Token::Colon => {}
            _ => links += 1,
        }
        if links.max(branches) > MAX_CHAIN {
            let message = format!(
                "a tag may have {MAX_CHAIN} names and operators, and a template as many `elif`s"
            );
            return Err(SyntaxError { line: Some(place.start_line as usize), message });
        }
    }
    Ok(())
}

impl Jinja {
    pub fn new(trim_blocks: bool) -> Result<Jinja, SyntaxError> {
        let mut environment = environment();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(trim_blocks).build()?);
        Ok(Jinja {
            environment,
            main: None,
            sources: HashMap::new(),
            variables: Variables::default(),
            assigned: Vec::new(),
        })
    }

    pub fn has(&self, name: &str) -> bool {
        self.sources.contains_key(name)
    }

    /// Compiles a template, and gives the names of those that it refers to.
    pub fn add(
        &mut self,
        name: &str,
        text: &str,
        lines_above: usize,
    ) -> Result<Vec<String>, SyntaxError> {
        check_chains(text, self.environment.syntax())?;
        self.environment
            .add_template_owned(name.to_owned(), text.to_owned())
            .map_err(|error| naming_the_character(error, text))?;
        let mut survey = Survey::default();
        survey.statement(&parse(text, name, self.environment.syntax().clone())?);

        let is_filter = self.environment.compile_expression("name is filter")?;
        for (filter, line) in &survey.filters {
            if !is_filter.eval(context! { name => filter })?.is_true() {
                let message = format!("there is no filter named `{filter}`");
                return Err(SyntaxError { line: Some(*line), message });
            }
        }
        for variable in &survey.variables.read {
            let is_global = self.environment.globals().any(|(global, _)| global == variable);
            // An included template sees what its parent has set.
            let needed = survey.variables.needed.contains(variable)
                && !self.assigned.contains(variable)
                && !is_global;
            self.variables.add(variable, needed);
        }
        self.variables.uses.extend(survey.variables.uses);
        self.assigned.extend(survey.assigned);
        self.main.get_or_insert_with(|| name.to_owned());
        self.sources.insert(name.to_owned(), Source { text: text.to_owned(), lines_above });

        let fixed = survey.templates.into_iter().map(|(name, line)| {
            let message = "write the file's name in quotes: data may not choose a file".into();
            name.ok_or(SyntaxError { line: Some(line), message })
        });
        fixed.collect()
    }

    pub fn variables(&self) -> Variables {
        self.variables.clone()
    }

    pub fn render(&self, inputs: &Inputs) -> Result<Rendered<'_>, String> {
        let (text, spans) = self
            .environment
            .get_template(self.main.as_deref().unwrap_or_default())
            .and_then(|template| template.render_with_spans(Serde(inputs)))
            .map_err(|error| self.locate(&error))?;
        let mut values: Vec<Printed> = Vec::new();
        for span in spans {
            let source = self.sources.get(span.name()).map_or("", |source| &source.text);
            let range = span.output_range();
            if span.kind() != OutputSpanKind::Raw {
                let expression = source.get(span.source_range()).unwrap_or_default();
                values.push(Printed { range, expression });
                continue;
            }
            // An empty value leaves no span, yet `user: {{ query }}` must never become a marker.
            let (written, place) = (&text[range.clone()], span.source_range());
            let follows_value = source.get(..place.start).is_some_and(|s| s.ends_with("}}"));
            let value_follows = source.get(place.end..).is_some_and(|s| s.starts_with("{{"));
            let empty = |at| Printed { range: at..at, expression: "" };
            if follows_value && values.last().is_none_or(|last| last.range.end < range.start) {
                values.push(empty(range.start));
            }
            if written.ends_with(": ") || (written.ends_with(':') && value_follows) {
                values.push(empty(range.end));
            }
        }
        Ok(Rendered { text, values })
    }

    fn locate(&self, mut error: &Error) -> String {
        while let Some(cause) = std::error::Error::source(error).and_then(|e| e.downcast_ref()) {
            error = cause;
        }
        let name = error.name().unwrap_or_default();
        let lines_above = self.sources.get(name).map_or(0, |source| source.lines_above);
        format!(
            "{name}, line {}: {}",
            error.line().unwrap_or(1) + lines_above,
            describe_error(error)
        )
    }
}

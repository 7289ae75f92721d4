//! From a prompt file's text to a compiled prompt.

use std::path::{Path, PathBuf};

use evalpipe_core::{Env, digest};
use serde_json::{Value as Json, json};

use super::document::{Document, extension, read_text};
use super::fields::Field;
use super::messages::Layout;
use super::model::{Connection, Dialect};
use super::{Compiled, PromptError, images, model};
use crate::template::{Inputs, Jinja, Language, Template};

/// The most files that one prompt may extend or include, and the longest chain of `base` files.
const MAX_FILES: usize = 100;

/// The front matter's key for how a judge's reply is scored.
const JUDGING_KEY: &str = "evalpipe";

struct Loader {
    files: Vec<PathBuf>,
    /// The text of every template file, which all count towards the digest.
    texts: Vec<String>,
}

pub(super) fn compile(
    text: &str,
    name: &str,
    folder: &Path,
    file: Option<&Path>,
    env: &Env,
) -> Result<Compiled, PromptError> {
    let mut loader = Loader { files: Vec::from_iter(file.map(Path::to_owned)), texts: Vec::new() };
    let kind = extension(Path::new(name));
    let mut document = Document::plain(text, name, folder);
    let mut dialect = Dialect::Plain;
    // A registered prompt has no file name to tell what it is.
    if kind == "prompty" || (name.starts_with("prompts:/") && document.text.starts_with("---\n")) {
        document = loader.inherit(document.with_front_matter()?)?;
        model::refuse_slips(&document)?;
        dialect = Dialect::of(&document);
    }
    if document.body().trim().is_empty() {
        return Err(document.error(None, "the prompt is empty"));
    }
    let front = &document.front;
    let is_jinja_file = matches!(kind.as_str(), "jinja2" | "jinja" | "j2");
    let template = match language(&document, dialect, is_jinja_file)? {
        Language::Jinja => {
            loader.jinja(&document, is_jinja_file || dialect == Dialect::Promptflow)?
        }
        Language::Mustache => {
            Template::mustache(document.body()).map_err(|error| document.error_in_body(error))?
        }
        Language::Format => Template::format(document.body()),
    };

    let section =
        |keys: [&str; 2]| keys.into_iter().flat_map(|key| Field::all(&front[key])).collect();
    let inputs: Vec<Field> = section(["inputs", "inputSchema"]);
    let outputs: Vec<Field> = section(["outputs", "outputSchema"]);
    let mut defaults = Inputs::new();
    for (input, default) in inputs.iter().filter_map(|input| Some((input, input.default()?))) {
        defaults.insert(input.name.clone(), document.resolved(default, env)?);
    }
    let mut sample = defaults.clone();
    sample.extend(inputs.iter().filter_map(|i| Some((i.name.clone(), i.example()?.clone()))));
    sample.extend(front["sample"].as_object().cloned().unwrap_or_default());

    let names_of = |kind| inputs.iter().filter(move |i| i.kind() == kind).map(|i| i.name.clone());
    let layout = Layout {
        dialect,
        threads: names_of("thread").collect(),
        pictures: names_of("image").collect(),
        images: match dialect {
            Dialect::Prompty2 => Default::default(),
            _ => images::load(&document, &mut loader.files)?,
        },
    };
    let mut variables = template.variables(&Vec::from_iter(inputs.iter().map(|i| i.name.as_str())));
    variables.needed.retain(|name| {
        let is_optional = |input: &Field| input.is_optional() || input.kind() == "thread";
        !defaults.contains_key(name) && !inputs.iter().any(|i| i.name == *name && is_optional(i))
    });

    let parameters = model::parameters(&document, dialect, &outputs, env)?;
    let connection = Connection(front["model"].clone());
    let source = match connection.literal_key() {
        Some(key) => document.text.replace(key, evalpipe_core::Secrets::REMOVED),
        None => document.text.clone(),
    };
    let mut images = Vec::from_iter(layout.images.values());
    images.sort();
    let content = json!([source.trim_end(), loader.texts, parameters, defaults, images]);
    Ok(Compiled {
        name: name.to_owned(),
        title: front["name"].as_str().map(str::to_owned),
        digest: digest(content.to_string().as_bytes()),
        source,
        files: loader.files,
        template,
        variables,
        layout,
        inputs,
        outputs,
        defaults,
        sample,
        parameters,
        model_name: connection.model_name(env),
        connection,
        judging: front[JUDGING_KEY].clone(),
    })
}

fn language(
    document: &Document,
    dialect: Dialect,
    is_jinja_file: bool,
) -> Result<Language, PromptError> {
    let template = &document.front["template"];
    let spellings = [template, &template["type"], &template["format"], &template["format"]["kind"]];
    let Some(declared) = spellings.into_iter().find_map(Json::as_str) else {
        return Ok(match dialect {
            Dialect::Plain if is_jinja_file => Language::Jinja,
            Dialect::Plain => Language::of_text(document.body()),
            _ => Language::of_prompty(document.body()),
        });
    };
    match declared.to_ascii_lowercase().as_str() {
        "jinja2" | "jinja" => Ok(Language::Jinja),
        "mustache" => Ok(Language::Mustache),
        "f-string" | "format" => Ok(Language::Format),
        _ => Err(document.error_near(
            declared,
            format!("`{declared}` is no template format; use `jinja2`, `mustache` or `f-string`"),
        )),
    }
}

impl Loader {
    /// Opens a file that `parent` names, relative to `folder`.
    fn open(
        &mut self,
        name: &str,
        folder: &Path,
        parent: &Document,
    ) -> Result<Document, PromptError> {
        let fault = |cause: &str| parent.error_near(name, format!("cannot use `{name}`: {cause}"));
        if self.texts.len() == MAX_FILES {
            return Err(fault(&format!("it refers to itself, or to over {MAX_FILES} files")));
        }
        let path = folder.join(name);
        let text = read_text(&path).map_err(|cause| fault(&cause))?;
        let document =
            Document::plain(&text, &path.to_string_lossy(), path.parent().unwrap_or(folder));
        self.texts.push(document.text.clone());
        let is_prompty = extension(&path) == "prompty";
        if !self.files.contains(&path) {
            self.files.push(path);
        }
        if is_prompty { document.with_front_matter() } else { Ok(document) }
    }

    /// Loads the front matter's files, and fills its gaps from the `base` prompt's.
    fn inherit(&mut self, mut document: Document) -> Result<Document, PromptError> {
        document.load_references(&mut self.files)?;
        if let Some(name) = document.front["base"].as_str() {
            let base = self.open(name, &document.folder, &document)?;
            fill_gaps(&mut document.front, self.inherit(base)?.front);
        }
        Ok(document)
    }

    fn jinja(&mut self, main: &Document, trim_blocks: bool) -> Result<Template, PromptError> {
        let mut jinja = Jinja::new(trim_blocks).map_err(|error| main.error_in_body(error))?;
        self.add(&mut jinja, &main.name, main, &main.folder)?;
        Ok(Template::Jinja(Box::new(jinja)))
    }

    fn add(
        &mut self,
        jinja: &mut Jinja,
        name: &str,
        document: &Document,
        folder: &Path,
    ) -> Result<(), PromptError> {
        let referred = jinja
            .add(name, document.body(), document.lines_above_body())
            .map_err(|error| document.error_in_body(error))?;
        for name in referred {
            if !jinja.has(&name) {
                let other = self.open(&name, folder, document)?;
                self.add(jinja, &name, &other, folder)?;
            }
        }
        Ok(())
    }
}

fn fill_gaps(settings: &mut Json, base: Json) {
    match (settings, base) {
        (Json::Object(settings), Json::Object(base)) => {
            for (key, value) in base {
                fill_gaps(settings.entry(key).or_insert(Json::Null), value);
            }
        }
        (settings @ Json::Null, base) => *settings = base,
        _ => {}
    }
}

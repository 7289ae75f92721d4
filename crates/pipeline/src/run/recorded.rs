//! Scoring the conversations that `simulate` recorded. Their variants have already answered every
//! turn, so calling them again would score the last turn alone.

use std::path::PathBuf;

use evalpipe_config::{Pipeline, dataset_at, labelled};
use evalpipe_core::{Error, Result, interface};
use evalpipe_engine::{Data, Plan, Selection};
use evalpipe_variant::{Source, Variant};

use super::RunOptions;
use crate::project::remote;

pub(super) fn applies(pipeline: &Pipeline) -> bool {
    let config = &pipeline.config;
    !config.variants.is_empty()
        && config.simulate.as_ref().is_some_and(|simulate| simulate.kind().talks())
}

/// Each variant's dataset, found as `simulate` names it.
pub(super) fn load(
    plan: &Plan,
    options: &RunOptions,
    selection: Selection,
) -> Result<Vec<(Data, Variant)>> {
    let Pipeline { config, folder, .. } = plan.pipeline();
    let all = Vec::from_iter(plan.pipeline().variants.iter().map(|variant| &variant.name));
    let specs = plan.pipeline().variants_called(&options.variants)?;
    let chosen = Vec::from_iter(specs.iter().map(|variant| &variant.name));

    let out = config.simulate.as_ref().and_then(|simulate| simulate.out.as_deref());
    let base = match (&options.data, &config.data.path) {
        (Some(path), _) => PathBuf::from(path),
        (None, Some(path)) if remote::url(path.as_ref()).is_some() => PathBuf::from(path),
        (None, Some(path)) => folder.join(path),
        (None, None) => dataset_at(&folder.join(out.unwrap_or("."))),
    };
    let is_exact = all.len() == 1
        || (options.data.is_some() && (base.exists() || !labelled(&base, chosen[0]).exists()));
    let is_named_for = |name: &String| {
        base.file_stem().is_some_and(|stem| stem.to_string_lossy().ends_with(&format!(".{name}")))
    };
    if let Some(other) =
        all.iter().find(|name| is_exact && is_named_for(name) && !chosen.contains(name))
    {
        return Err(Error::Input(format!(
            "{} holds the replies of the variant `{other}`",
            base.display()
        )));
    }
    if options.scheduled {
        tracing::warn!(
            "this scores recorded conversations and does not call the application. Run `evalpipe simulate` before each check"
        );
    }
    let names = match is_exact && chosen.len() > 1 {
        true => vec![None],
        false => chosen.into_iter().map(Some).collect(),
    };
    let load = |name: Option<&String>| {
        let path = name.filter(|_| !is_exact).map_or(base.clone(), |name| labelled(&base, name));
        let application = plan.executor.store.simulated_application(&path);
        if !plan.pipeline().rules.gates.is_empty()
            && application
                .is_some_and(|application| application.has_changed(&config.variants, folder))
        {
            return Err(Error::Input(format!(
                "the variants have changed since they gave the replies in {}, so the gates would check old code. Run `evalpipe simulate` again",
                path.display()
            )));
        }
        let data = Data::load(plan, Some(&path.to_string_lossy()), selection);
        let data = data.map_err(|error| match path.exists() || remote::url(&path).is_some() {
            true => error,
            false => Error::Input(format!("{error}. `evalpipe simulate` writes it")),
        })?;
        let axes = specs
            .iter()
            .find(|spec| Some(&spec.name) == name)
            .map(|spec| spec.axes.clone())
            .unwrap_or_default();
        let variant = Variant {
            name: name.cloned(),
            axes,
            repeats: 1,
            on_error: Default::default(),
            source: Source::Recorded,
        };
        Ok((data, variant))
    };
    let loaded = names.into_iter().map(load).collect::<Result<Vec<_>>>()?;
    if let Some((other, _)) = loaded.iter().find(|(data, _)| data.ids != loaded[0].0.ids) {
        return Err(Error::Input(format!(
            "{} and {} hold different conversations. Simulate them together, or run one with {}",
            loaded[0].0.about.path,
            other.about.path,
            interface::option("variant")
        )));
    }
    tracing::info!(
        "scoring recorded conversations; `evalpipe simulate` asks the application afresh"
    );
    Ok(loaded)
}

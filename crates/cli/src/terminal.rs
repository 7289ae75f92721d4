//! The process around a command: its runtime, logs, progress bar, signals and last words.

use std::io;
use std::io::{IsTerminal, Write};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use clap::error::ContextKind;
use evalpipe_core::interface::Interface;
use evalpipe_core::{Error, Event, ExitCode, Problem, Problems, Progress, Result, interface};
use evalpipe_report::terminal::{BAD, WARY};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde_json::json;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

/// A command that ends sooner shows no progress at all.
const QUIET_START: Duration = Duration::from_millis(300);
/// How often progress is logged where there is no terminal to redraw.
const LOG_EVERY: Duration = Duration::from_secs(15);

/// The same number on Linux, macOS and the BSDs.
#[cfg(unix)]
const SIGXFSZ: i32 = 25;

/// Runs a command to its ending, and reports its error if it has one.
pub fn session(
    verbosity: LevelFilter,
    command: impl AsyncFnOnce(&Progress) -> Result<ExitCode>,
) -> ExitCode {
    std::panic::set_hook(Box::new(|panic| {
        if evalpipe_ingest::panic_is_contained() {
            return;
        }
        note(&format!("{BAD}error{BAD:#}: evalpipe itself failed. Please report this: {panic}"));
        std::process::exit(ExitCode::Failure as i32);
    }));
    let bar = ProgressBar::hidden();
    let targets = tracing_subscriber::filter::Targets::new().with_target("evalpipe", verbosity);
    let log = bar.clone();
    let lines = tracing_subscriber::fmt::layer()
        .event_format(Plain)
        .with_writer(move || AboveBar(log.clone()));
    tracing_subscriber::registry().with(lines).with(targets).init();
    let progress = if verbosity >= LevelFilter::INFO {
        Progress::new(progress_listener(bar.clone()))
    } else {
        Progress::default()
    };

    // Calls cost little CPU, and each further thread costs wake-ups.
    let threads =
        std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 4));
    let signal = Arc::new(AtomicU8::new(ExitCode::Interrupted as u8));
    let result = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        // As much as the main thread has, since the web UI runs whole commands on others.
        .thread_stack_size(8 << 20)
        .enable_all()
        .build()
        .map_err(Error::from);
    let result = result.and_then(|runtime| {
        runtime.block_on(async {
            tokio::spawn(stop_on_signal(progress.clone(), signal.clone())?);
            command(&progress).await
        })
    });
    bar.finish_and_clear();
    let exit_code = result.unwrap_or_else(|error| fail(&error));
    match exit_code {
        ExitCode::Interrupted if signal.load(Relaxed) == ExitCode::Terminated as u8 => {
            ExitCode::Terminated
        }
        exit_code => exit_code,
    }
}

/// Reports the error that ends a command. With `--json` it is the result too, with its code.
fn fail(error: &Error) -> ExitCode {
    let is_for_python = Interface::current() != Interface::CommandLine;
    if !is_for_python {
        note(&explain(error));
    }
    if is_for_python || std::env::args_os().any(|word| word == "--json") {
        // Standard output may be what failed.
        let _ = print_json_line(&json!({"error": error.to_string(), "code": error.code()}));
    }
    error.exit_code()
}

/// Prints the help or the mistake, and in Python's terms where Python passed the arguments.
pub fn refuse_arguments(mistake: &clap::Error) -> ExitCode {
    let text = |kind| mistake.get(kind).map(ToString::to_string);
    let argument = |kind| {
        Some(interface::option(text(kind)?.trim_start_matches('-').split([' ', '[']).next()?))
    };
    let Some(invalid) = argument(ContextKind::InvalidArg)
        .filter(|_| Interface::current() != Interface::CommandLine)
    else {
        mistake.exit()
    };
    let message = match (
        text(ContextKind::InvalidValue),
        std::error::Error::source(mistake),
        argument(ContextKind::PriorArg),
    ) {
        (Some(value), Some(cause), _) => format!("invalid value '{value}' for {invalid}: {cause}"),
        (_, _, Some(other)) => format!("{invalid} cannot be used with {other}"),
        _ => format!("{invalid}: {}", mistake.kind()),
    };
    fail(&Error::Input(message))
}

/// Writes results to standard output. A reader that has had enough, such as `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    let mut out = anstream::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::Internal(format!("cannot write the results: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print_escaped(serde_json::to_string_pretty(value))
}

/// One line of a stream of results.
pub fn print_json_line(value: &impl serde::Serialize) -> Result<()> {
    print_escaped(serde_json::to_string(value))
}

fn print_escaped(json: serde_json::Result<String>) -> Result<()> {
    let text = json.map_err(|error| Error::Internal(error.to_string()))?;
    // JSON leaves some control characters as they are, which the terminal's filter would remove.
    print(&(text.replace('\u{7f}', "\\u007f") + "\n"))
}

/// Writes a line to standard error.
pub fn note(text: &str) {
    // There is nowhere left to report a failure.
    let _ = writeln!(anstream::stderr(), "{text}");
}

/// This process's command line, changed to continue a run.
pub fn resume_command(id: &str) -> String {
    let quote =
        |word: String| match word.chars().all(|c| c.is_alphanumeric() || "-_./=:,@+~".contains(c))
            && !word.is_empty()
        {
            true => word,
            false => format!("'{}'", word.replace('\'', r"'\''")),
        };
    let (mut words, mut after_resume) = (vec!["evalpipe".to_owned()], false);
    for word in std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()) {
        let is_its_value =
            std::mem::replace(&mut after_resume, word == "--resume") && !word.starts_with('-');
        if !is_its_value && !word.starts_with("--resume") && word != "--caller" {
            words.push(quote(evalpipe_config::mask_setting(&word)));
        }
    }
    format!("{} --resume {id}", words.join(" "))
}

pub fn explain(error: &Error) -> String {
    match error {
        Error::Pipeline(problems) => point_at(problems),
        Error::Stopped(Some(id)) => format!(
            "Stopped. All that was paid for is kept. To continue:\n  {}",
            resume_command(id)
        ),
        Error::Stopped(None) => "Stopped.".to_owned(),
        _ => format!("{BAD}error{BAD:#}: {error}"),
    }
}

fn point_at(problems: &Problems) -> String {
    let one = |problem: &Problem| {
        let description = problems.describe(problem);
        let Some(span) = problem.span.clone() else {
            return format!("{BAD}error{BAD:#}: {description}");
        };
        let snippet = Snippet::source(problems.text.as_str())
            .path(problems.file.as_str())
            .annotation(AnnotationKind::Primary.span(span));
        Renderer::styled().render(&[Level::ERROR.secondary_title(description).element(snippet)])
    };
    problems.list.iter().map(one).collect::<Vec<_>>().join("\n\n")
}

/// The first signal asks the command to stop, and a second ends it. Listens from this call on.
fn stop_on_signal(progress: Progress, code: Arc<AtomicU8>) -> io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let mut next = {
        use tokio::signal::unix::{SignalKind, signal};
        let (mut interrupts, mut terminations) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        // Past a limit on file size a write should fail with an error, not kill the process.
        drop(signal(SignalKind::from_raw(SIGXFSZ))?);
        async move || {
            tokio::select! {
                _ = interrupts.recv() => ExitCode::Interrupted,
                _ = terminations.recv() => ExitCode::Terminated,
            }
        }
    };
    #[cfg(not(unix))]
    let mut next = async || {
        tokio::signal::ctrl_c().await.map_or(ExitCode::Failure, |()| ExitCode::Interrupted)
    };
    Ok(async move {
        code.store(next().await as u8, Relaxed);
        progress.stop.cancel();
        let exit_code = next().await;
        note("Stopped at once. `--resume` continues any run that had begun.");
        std::process::exit(exit_code as i32)
    })
}

fn progress_listener(bar: ProgressBar) -> impl Fn(Event) + Send + Sync {
    let (started, is_terminal) = (Instant::now(), io::stderr().is_terminal());
    let last_logged = Mutex::new(started);
    move |event| {
        match event {
            Event::Stage { name, total } => {
                let template = if total.is_some() {
                    "{msg} {wide_bar} {human_pos}/{human_len} {eta} left"
                } else {
                    "{msg}…"
                };
                bar.set_style(
                    ProgressStyle::with_template(template)
                        .unwrap_or_else(|_| ProgressStyle::default_bar()),
                );
                bar.reset();
                bar.set_length(total.unwrap_or(0));
                bar.set_message(name);
            }
            Event::Progress(done) => bar.set_position(done),
            Event::Done => return bar.finish_and_clear(),
        }
        if is_terminal && bar.is_hidden() && started.elapsed() > QUIET_START {
            bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        let mut last = last_logged.lock().unwrap_or_else(PoisonError::into_inner);
        if !is_terminal && bar.position() > 0 && last.elapsed() > LOG_EVERY {
            *last = Instant::now();
            note(&format!(
                "{}: {} of {}",
                bar.message(),
                bar.position(),
                bar.length().unwrap_or(0)
            ));
        }
    }
}

/// Log lines with no time or module: they are for the user, not for us.
struct Plain;

impl<S: tracing::Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static>
    FormatEvent<S, N> for Plain
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &tracing::Event<'_>,
    ) -> std::fmt::Result {
        match *event.metadata().level() {
            tracing::Level::ERROR => write!(out, "{BAD}error{BAD:#}: ")?,
            tracing::Level::WARN => write!(out, "{WARY}warning{WARY:#}: ")?,
            _ => {}
        }
        context.format_fields(out.by_ref(), event)?;
        writeln!(out)
    }
}

struct AboveBar(ProgressBar);

impl Write for AboveBar {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // A closed log stops no run.
        let _ = self.0.suspend(|| anstream::stderr().write_all(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

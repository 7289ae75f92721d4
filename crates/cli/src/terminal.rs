//! The process around a command: its runtime, logs, progress bar, signals and last words.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use evalpipe_pipeline::{Ending, Error, Event, Problems, Result, Watch};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::render::{BAD, WARY};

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
    command: impl AsyncFnOnce(&Watch) -> Result<Ending>,
) -> Ending {
    std::panic::set_hook(Box::new(|panic| {
        if evalpipe_ingest::panic_is_contained() {
            return;
        }
        note(&format!("{BAD}error{BAD:#}: evalpipe itself failed. Please report this: {panic}"));
        std::process::exit(Ending::Failure as i32);
    }));
    let bar = ProgressBar::hidden();
    let targets = tracing_subscriber::filter::Targets::new().with_target("evalpipe", verbosity);
    let log = bar.clone();
    let lines = tracing_subscriber::fmt::layer()
        .event_format(Plain)
        .with_writer(move || AboveBar(log.clone()));
    tracing_subscriber::registry().with(lines).with(targets).init();
    let watch = if verbosity >= LevelFilter::INFO {
        Watch::new(progress(bar.clone()))
    } else {
        Watch::default()
    };

    // Calls cost little CPU, and each further thread costs wake-ups.
    let threads =
        std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 4));
    let signal = Arc::new(AtomicU8::new(Ending::Interrupted as u8));
    let result = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .enable_all()
        .build()
        .map_err(Error::from);
    let result = result.and_then(|runtime| {
        runtime.block_on(async {
            tokio::spawn(stop_on_signal(watch.clone(), signal.clone()));
            command(&watch).await
        })
    });
    bar.finish_and_clear();
    let ending = result.unwrap_or_else(|error| {
        note(&explain(&error));
        error.ending()
    });
    match ending {
        Ending::Interrupted if signal.load(Relaxed) == Ending::Terminated as u8 => {
            Ending::Terminated
        }
        ending => ending,
    }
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
    let _nowhere_left_to_say_so = writeln!(anstream::stderr(), "{text}");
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
            words.push(quote(evalpipe_pipeline::config::mask_setting(&word)));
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
    let one = |problem: &evalpipe_pipeline::Problem| {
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

/// The first signal asks the command to stop, and a second ends it.
async fn stop_on_signal(watch: Watch, code: Arc<AtomicU8>) -> io::Result<()> {
    #[cfg(unix)]
    let mut next = {
        use tokio::signal::unix::{SignalKind, signal};
        let (mut interrupts, mut terminations) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        // Past a limit on file size a write should fail with an error, not kill the process.
        drop(signal(SignalKind::from_raw(SIGXFSZ))?);
        async move || {
            tokio::select! {
                _ = interrupts.recv() => Ending::Interrupted,
                _ = terminations.recv() => Ending::Terminated,
            }
        }
    };
    #[cfg(not(unix))]
    let mut next =
        async || tokio::signal::ctrl_c().await.map_or(Ending::Failure, |()| Ending::Interrupted);
    code.store(next().await as u8, Relaxed);
    watch.stop.cancel();
    let ending = next().await;
    note("Stopped at once. `--resume` continues any run that had begun.");
    std::process::exit(ending as i32)
}

fn progress(bar: ProgressBar) -> impl Fn(Event) + Send + Sync {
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
        let _a_closed_log_stops_no_run = self.0.suspend(|| anstream::stderr().write_all(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

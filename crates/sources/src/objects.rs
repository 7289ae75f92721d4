//! The objects that an `s3://`, `az://` or `gs://` URL names.

use std::io;
use std::io::{Cursor, Read};
use std::sync::{Arc, OnceLock};

use evalpipe_core::{Env, Error, Progress, Result};
use evalpipe_ingest::Source;
use evalpipe_net::objects::{Location, Object};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::Sources;

/// How many pieces of an object may arrive ahead of the parser.
const PIECES_AHEAD: usize = 16;
const WILDCARDS: [char; 3] = ['*', '?', '['];

/// Each is streamed when its turn comes.
pub(crate) fn find(pattern: &str, env: &Env, progress: &Progress) -> Result<Sources> {
    let runtime = Handle::current();
    let (root, objects) = runtime.block_on(progress.unless_stopped(matching(pattern, env)))??;
    let location = Location::open(root, env)?;
    let outage = Arc::<OnceLock<String>>::default();
    let source = |Object { name, size }| {
        let title = format!("{root}/{name}").trim_end_matches('/').to_owned();
        let (location, runtime, progress) = (location.clone(), runtime.clone(), progress.clone());
        let outage = outage.clone();
        Source::stream(title, Some(size), move || {
            let (sender, pieces) = mpsc::channel(PIECES_AHEAD);
            runtime.spawn(async move {
                let mut all = std::pin::pin!(stream::once(location.read(&name)).try_flatten());
                loop {
                    let piece = match progress.unless_stopped(all.next()).await {
                        Ok(None) => break,
                        Ok(Some(Err(evalpipe_net::objects::Error::Unreachable(cause)))) => {
                            Err(io::Error::other(outage.get_or_init(|| cause).clone()))
                        }
                        Ok(Some(piece)) => piece.map_err(io::Error::other),
                        Err(stopped) => Err(io::Error::other(stopped.to_string())),
                    };
                    if sender.send(piece).await.is_err() {
                        break;
                    }
                }
            });
            Ok(Box::new(Download { pieces, current: Cursor::default() }))
        })
    };
    Ok(Sources { all: objects.into_iter().map(source).collect(), outage })
}

/// The objects that a URL or glob names, with the URL that their names are relative to.
async fn matching<'a>(url: &'a str, env: &Env) -> Result<(&'a str, Vec<Object>)> {
    // As on a disk, a name with such characters in it wins over a glob.
    let exact = Location::open(url, env)?.size("").await;
    let folder = url.find(WILDCARDS).and_then(|wildcard| url[..wildcard].rfind('/'));
    let (root, pattern) = match (exact, folder) {
        (Ok(size), _) => return Ok((url, vec![Object { name: String::new(), size }])),
        (Err(error @ evalpipe_net::objects::Error::Unreachable(_)), _) | (Err(error), None) => {
            return Err(error.into());
        }
        (Err(_), Some(slash)) => (&url[..slash], &url[slash + 1..]),
    };
    let is_deep = pattern.contains('/') || pattern.contains("**");
    let pattern = glob::Pattern::new(pattern)
        .map_err(|error| Error::Input(format!("{url} is not a valid glob: {}", error.msg)))?;
    let options = glob::MatchOptions {
        require_literal_separator: true,
        require_literal_leading_dot: true,
        case_sensitive: true,
    };
    let mut objects = Location::open(root, env)?.list(is_deep).await?;
    // Consoles and Spark leave empty objects as markers.
    objects.retain(|object| object.size > 0 && pattern.matches_with(&object.name, options));
    if objects.is_empty() {
        return Err(Error::Input(format!("{url}: no object matches this glob")));
    }
    Ok((root, objects))
}

struct Download {
    pieces: mpsc::Receiver<io::Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.position() == self.current.get_ref().len() as u64 {
            let Some(piece) = self.pieces.blocking_recv() else { return Ok(0) };
            self.current = Cursor::new(piece?);
        }
        self.current.read(buffer)
    }
}

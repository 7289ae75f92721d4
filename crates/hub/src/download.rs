//! Fetching one file: resumed where it broke off, and checked before it enters the cache.

use std::fs::{File, OpenOptions};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::{fs, io};

use evalpipe_net::Retry;
use reqwest::{Method, StatusCode};
use ring::digest::{Context, SHA256};
use tokio::io::AsyncWriteExt;

use super::client::{Client, Failure, RETRIES, Remote};
use super::{make_parent, unwritable};

type Report<'a> = &'a (dyn Fn(u64) + Sync);

enum Stop {
    Hub(Failure),
    Disk(io::Error),
}

/// Waits for any other process that is fetching the same file. Dropping the file ends the lock.
pub(super) async fn lock(path: &Path) -> io::Result<File> {
    make_parent(path)?;
    let file = OpenOptions::new().create(true).append(true).read(true).open(path)?;
    blocking(move || file.lock().map(|()| file)).await
}

pub(super) async fn download(
    client: &Client,
    remote: &Remote,
    blob: &Path,
    report: Report<'_>,
) -> Result<(), String> {
    let partial = blob.with_extension("incomplete");
    let disk = |error| unwritable(&partial, &error);
    make_parent(blob).map_err(disk)?;
    // What an earlier run left may be the damaged part, so that case gets a second, fresh start.
    let starts = if partial.exists() { 2 } else { 1 };
    for _ in 0..starts {
        transfer(client, remote, &partial, report).await.map_err(|stop| match stop {
            Stop::Hub(failure) => client.explain(&failure),
            Stop::Disk(error) => disk(error),
        })?;
        if is_intact(remote, partial.clone()).await.map_err(disk)? {
            return fs::rename(&partial, blob).map_err(disk);
        }
        fs::remove_file(&partial).map_err(disk)?;
    }
    Err("it arrived damaged, with the wrong size or checksum, and was deleted. Try again; if that \
         fails too, check the proxy or HF_ENDPOINT"
        .into())
}

/// Gives up after several attempts in a row that got no further.
async fn transfer(
    client: &Client,
    remote: &Remote,
    partial: &Path,
    report: Report<'_>,
) -> Result<(), Stop> {
    // The attempts start afresh whenever one has got further.
    loop {
        let before = length(partial);
        let retry =
            |stop: &Stop| if let Stop::Hub(failure) = stop { failure.retry() } else { Retry::No };
        let decide =
            |stop: &Stop, _| if length(partial) > before { Retry::No } else { retry(stop) };
        match RETRIES.run(|| append(client, remote, partial, report), decide).await {
            Err(stop) if length(partial) > before && retry(&stop) != Retry::No => {}
            result => return result,
        }
    }
}

async fn append(
    client: &Client,
    remote: &Remote,
    partial: &Path,
    report: Report<'_>,
) -> Result<(), Stop> {
    let mut done = length(partial);
    if done > 0 && remote.size.is_some_and(|size| done >= size) {
        return Ok(());
    }
    let mut response = match client.send(Method::GET, &remote.url, done).await {
        Err(Failure::Refused(StatusCode::RANGE_NOT_SATISFIABLE)) => {
            client.send(Method::GET, &remote.url, 0).await
        }
        result => result,
    }
    .map_err(Stop::Hub)?;
    let resumed = response.status() == StatusCode::PARTIAL_CONTENT;
    done = if resumed { done } else { 0 };
    let mut options = tokio::fs::OpenOptions::new();
    options.create(true).write(true).append(resumed).truncate(!resumed);
    let mut file = options.open(partial).await.map_err(Stop::Disk)?;
    report(done);
    let ending = loop {
        match response.chunk().await {
            // More than was announced fails the check anyway, and must not fill the disk.
            Ok(Some(bytes)) if remote.size.is_none_or(|size| done <= size) => {
                file.write_all(&bytes).await.map_err(Stop::Disk)?;
                done += bytes.len() as u64;
                report(done);
            }
            Ok(_) => break Ok(()),
            Err(error) => break Err(Stop::Hub(error.into())),
        }
    };
    file.flush().await.map_err(Stop::Disk)?;
    file.sync_data().await.map_err(Stop::Disk)?;
    ending
}

fn length(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |metadata| metadata.len())
}

async fn is_intact(remote: &Remote, path: PathBuf) -> io::Result<bool> {
    if remote.size.is_some_and(|size| size != length(&path)) {
        return Ok(false);
    }
    let Some(expected) = remote.tag.as_ref().filter(|tag| tag.len() == 64) else { return Ok(true) };
    Ok(blocking(move || sha256(&path)).await?.eq_ignore_ascii_case(expected))
}

fn sha256(path: &Path) -> io::Result<String> {
    let (mut file, mut context, mut buffer) =
        (File::open(path)?, Context::new(&SHA256), vec![0; 1 << 18]);
    while let read @ 1.. = file.read(&mut buffer)? {
        context.update(&buffer[..read]);
    }
    Ok(context.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

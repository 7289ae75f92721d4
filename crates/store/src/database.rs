//! A SQLite file with one writing thread, which commits together whatever has queued up.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, TransactionBehavior};
use tokio::sync::oneshot;

use crate::{Error, Result};

/// How long another process may keep the file busy.
const PATIENCE: Duration = Duration::from_secs(60);

/// Under load, the pause after a commit in which the next one gathers. A commit costs far more than a row.
const GATHERING: Duration = Duration::from_micros(1500);

type Write = Box<dyn FnOnce(&Connection) -> rusqlite::Result<()> + Send>;

/// A write, with a sender that is dropped once it is committed.
type Queued = (Write, oneshot::Sender<()>);

pub(crate) struct Database {
    path: PathBuf,
    reader: Mutex<Connection>,
    writer: Option<(mpsc::Sender<Queued>, JoinHandle<()>)>,
    failure: Arc<OnceLock<rusqlite::Error>>,
}

impl Database {
    pub fn open(path: &Path, schema: &str) -> rusqlite::Result<Database> {
        let connection = connect(path, schema)?;
        let (sender, queue) = mpsc::channel();
        let failure = Arc::new(OnceLock::new());
        let reader = Mutex::new(connect(path, "")?);
        let own_failure = failure.clone();
        let thread = std::thread::spawn(move || write_all(connection, &queue, &own_failure));
        Ok(Database { path: path.to_owned(), reader, writer: Some((sender, thread)), failure })
    }

    pub fn reader(&self) -> MutexGuard<'_, Connection> {
        self.reader.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Queues a write at once. The future ends when it is committed or has failed; see `check`.
    pub fn write<F>(&self, write: F) -> impl Future<Output = ()> + Send + use<F>
    where
        F: FnOnce(&Connection) -> rusqlite::Result<()> + Send + 'static,
    {
        let (done, committed) = oneshot::channel();
        if let Some((sender, _)) = &self.writer {
            // The thread lives as long as `self`.
            let _ = sender.send((Box::new(write), done));
        }
        async move { committed.await.unwrap_or_default() }
    }

    /// The first write that failed, if any has.
    pub fn failure(&self) -> Option<&rusqlite::Error> {
        self.failure.get()
    }

    pub fn check(&self) -> Result<()> {
        self.failure().map_or(Ok(()), |cause| Err(Error::writing(&self.path)(cause)))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.writer.take() {
            drop(sender);
            // A panic has been reported already.
            let _ = thread.join();
        }
    }
}

pub(crate) fn is_damage(error: &rusqlite::Error) -> bool {
    matches!(error.sqlite_error_code(), Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt))
}

pub(crate) fn connect(path: &Path, schema: &str) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(PATIENCE)?;
    // An empty file has nothing to lose, so making it waits for no disk. After that a commit
    // survives the process, and a checkpoint survives the machine.
    let setup = format!(
        "PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL; {schema} PRAGMA synchronous = NORMAL;"
    );
    let started = Instant::now();
    loop {
        match connection.execute_batch(&setup) {
            // The switch to WAL does not wait for the busy timeout.
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                    && started.elapsed() < PATIENCE =>
            {
                std::thread::sleep(Duration::from_millis(5));
            }
            result => return result.map(|()| connection),
        }
    }
}

fn write_all(
    mut connection: Connection,
    queue: &mpsc::Receiver<Queued>,
    failure: &OnceLock<rusqlite::Error>,
) {
    while let Ok(first) = queue.recv() {
        let (writes, waiting): (Vec<_>, Vec<_>) =
            std::iter::once(first).chain(queue.try_iter()).unzip();
        let committed = connection
            .transaction_with_behavior(TransactionBehavior::Immediate)
            .and_then(|transaction| {
                writes.into_iter().try_for_each(|write| write(&transaction))?;
                transaction.commit()
            });
        if let Err(error) = committed {
            failure.get_or_init(|| error);
        }
        drop(waiting);
        std::thread::sleep(GATHERING);
    }
}

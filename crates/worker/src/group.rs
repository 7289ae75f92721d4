//! What differs by system about a child process.

use tokio::process::{Child, ChildStdin};

/// A child and all that it has started. They are killed when this is dropped, so that a row which
/// timed out leaves nothing running.
pub(crate) struct ProcessGroup(#[cfg_attr(not(unix), expect(dead_code))] Option<u32>);

impl ProcessGroup {
    /// The child must lead a group of its own.
    pub fn of(child: &Child) -> ProcessGroup {
        ProcessGroup(child.id())
    }
}

#[cfg(unix)]
impl Drop for ProcessGroup {
    fn drop(&mut self) {
        use rustix::process::{Pid, Signal, kill_process_group};
        if let Some(leader) = self.0.and_then(|id| Pid::from_raw(id as i32)) {
            // It fails only if they have all ended.
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

/// Waits until the child has read all that it was sent, or `has_ended`.
#[cfg(unix)]
pub(crate) async fn until_drained(input: &ChildStdin, has_ended: impl Fn() -> bool) {
    while rustix::io::ioctl_fionread(input).is_ok_and(|unread| unread > 0) && !has_ended() {
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
    }
}

#[cfg(not(unix))]
pub(crate) async fn until_drained(_: &ChildStdin, _: impl Fn() -> bool) {}

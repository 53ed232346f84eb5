//! Keeps a job's computing from holding up other jobs and requests.

use std::future::poll_fn;
use std::pin::pin;

use tokio::runtime::{Handle, RuntimeFlavor};

/// Hands this thread's other tasks to another thread first. A runtime with one thread, as in a simulation, has none.
pub(super) fn blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::current().runtime_flavor() {
        RuntimeFlavor::CurrentThread => work(),
        _ => tokio::task::block_in_place(work),
    }
}

/// Any step of a tick may compute for seconds, and must hold up neither other jobs nor requests.
pub(super) async fn off_async_threads<T>(tick: impl Future<Output = T>) -> T {
    let mut tick = pin!(tick);
    poll_fn(|context| blocking(|| tick.as_mut().poll(context))).await
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn other_tasks_run_while_a_tick_computes() {
        let (finish, finished) = mpsc::channel();
        let tick = tokio::spawn(off_async_threads(async move {
            tokio::spawn(async move { finish.send(()) });
            finished.recv_timeout(kvouch_testbed::PATIENCE)
        }));
        assert_eq!(tick.await.unwrap(), Ok(()));
    }
}

//! The task that drives an engine while futures keep it busy.
//!
//! It makes one round between the turns of the other tasks, so all that they post leaves in one batch,
//! and no thread has to be woken. When it finds nothing to do for a while, it leaves the engine to the
//! background thread. That also takes over if the runtime is blocked.

use std::future::poll_fn;
use std::sync::Weak;
use std::task::{Context, Poll, ready};

use placewire_sys::Time;
use tokio::runtime::Handle;
use tokio::task::{coop, yield_now};

use crate::endpoint::Endpoint;
use crate::endpoint::shared::{Guard, Shared};
use crate::engine::Engine;
use crate::engine::timing::TASK_SPIN;

/// A driver waits for more work for this part of the time that it has run.
const SPIN_SHARE: u32 = 8;

/// What a poll has left for the engine to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Output {
    None,
    Queued,
}

/// One poll of a future. `look` must arrange for the task to be woken if it returns `Pending`.
#[inline]
pub(super) fn poll<T>(
    endpoint: &Endpoint,
    context: &mut Context<'_>,
    look: impl FnOnce(&mut Engine, &Context<'_>) -> (Poll<T>, Output),
) -> Poll<T> {
    // A task that always finds something would otherwise never let another run.
    let budget = ready!(coop::poll_proceed(context));
    let found = poll_now(endpoint, context, look);
    if found.is_ready() {
        budget.made_progress();
    }
    found
}

/// As [`poll`], but it always looks.
#[inline]
pub(super) fn poll_now<T>(
    endpoint: &Endpoint,
    context: &Context<'_>,
    look: impl FnOnce(&mut Engine, &Context<'_>) -> (Poll<T>, Output),
) -> Poll<T> {
    let mut engine = endpoint.lock();
    let (found, output) = look(&mut engine, context);
    if engine.driver().is_none() && (found.is_pending() || output == Output::Queued) {
        get_going(endpoint, engine, context, found.is_pending());
    }
    found
}

#[cold]
fn get_going(endpoint: &Endpoint, mut engine: Guard<'_>, context: &Context<'_>, waits: bool) {
    if !engine.settings.background {
        // Nothing else would drive the engine, or wake this task.
        engine.progress(true);
        drop(engine);
        return if waits {
            context.waker().wake_by_ref()
        };
    }
    engine.send_queued();
    let Ok(runtime) = Handle::try_current() else { return engine.hand_over() };
    let (number, now) = (engine.appoint_driver(), engine.now());
    let driver = Driver {
        shared: endpoint.downgrade(),
        number,
        started_at: now,
        ends_at: now + TASK_SPIN[0],
    };
    // A runtime that is shutting down drops the task at once.
    drop(engine);
    runtime.spawn(driver.run());
}

/// It does not keep the engine alive, since its runtime may never poll it again.
struct Driver {
    shared: Weak<Shared>,
    number: u64,
    started_at: Time,
    ends_at: Time,
}

impl Driver {
    async fn run(mut self) {
        while let Some(has_woken_tasks) = self.round() {
            if has_woken_tasks { queue_behind_them().await } else { yield_now().await }
        }
    }

    /// Whether it has woken tasks, or `None` if it is time to end.
    fn round(&mut self) -> Option<bool> {
        let shared = self.shared.upgrade()?;
        let mut engine = Some(shared.lock()).filter(|it| it.driver() == Some(self.number))?;
        let busy = engine.round_for_tasks();
        let (now, has_woken_tasks) =
            (engine.last_round(), engine.resources.waiters.has_tasks_due());
        if busy {
            let spin = ((now - self.started_at) / SPIN_SHARE).clamp(TASK_SPIN[0], TASK_SPIN[1]);
            self.ends_at = now + spin;
        }
        if !busy && engine.should_yield() {
            drop(engine);
            std::thread::yield_now();
        }
        (now <= self.ends_at).then_some(has_woken_tasks)
    }
}

/// Unlike tokio's yield, this lets every task that is ready run first, and makes no system call.
async fn queue_behind_them() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

impl Drop for Driver {
    fn drop(&mut self) {
        if let Some(shared) = self.shared.upgrade() {
            let mut engine = shared.lock();
            if engine.driver() == Some(self.number) {
                engine.hand_over();
            }
        }
    }
}

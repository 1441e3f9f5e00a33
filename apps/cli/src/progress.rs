//! A line on the terminal that tells how far some work has come.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::thread;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use rustix::fs::{FileType, fstat};

use crate::timing::PROGRESS_INTERVAL;

const STEPS: u64 = 1000;

/// The line that is on the terminal now.
static SHOWN: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Whether someone is watching. A pipe's reader may write to the same terminal at any moment.
pub fn has_audience() -> bool {
    let kind = fstat(io::stdout()).map(|status| FileType::from_raw_mode(status.st_mode));
    io::stderr().is_terminal() && !matches!(kind, Ok(FileType::Fifo | FileType::Socket))
}

/// Runs `work`, and meanwhile shows what `status` says: the share that is done, and some words.
/// Another thread draws, so `work` never waits for the terminal. The line is gone afterwards.
pub fn during<T>(
    title: String,
    mut status: impl FnMut() -> (f64, String) + Send,
    work: impl FnOnce() -> T,
) -> T {
    let style = ProgressStyle::with_template("[{bar:12}] {percent:>3}% {wide_msg}");
    let bar = ProgressBar::with_draw_target(Some(STEPS), ProgressDrawTarget::stderr())
        .with_style(style.expect("the template is valid").progress_chars("=> "));
    let mut draw = |bar: &ProgressBar| {
        let (share, words) = status();
        bar.set_position((share.clamp(0.0, 1.0) * STEPS as f64) as u64);
        bar.set_message(format!("{title}: {words}"));
    };
    draw(&bar);
    set_shown(Some(bar.clone()));
    let (working, ended) = mpsc::channel::<()>();
    let outcome = thread::scope(|scope| {
        let bar = &bar;
        // Without the thread, the line only stands still.
        let _ = thread::Builder::new().name("progress".into()).spawn_scoped(scope, move || {
            while ended.recv_timeout(PROGRESS_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                draw(bar);
            }
        });
        let _working = working;
        work()
    });
    set_shown(None);
    bar.finish_and_clear();
    outcome
}

/// Takes the line away while `write` uses the terminal.
pub fn make_way<T>(write: impl FnOnce() -> T) -> T {
    let shown = SHOWN.lock().unwrap_or_else(PoisonError::into_inner).clone();
    match shown {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

fn set_shown(bar: Option<ProgressBar>) {
    *SHOWN.lock().unwrap_or_else(PoisonError::into_inner) = bar;
}

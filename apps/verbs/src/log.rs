//! Lines for standard error.

use std::sync::Mutex;

/// A program that fails in a loop gets no more lines than this.
const MAX_LINES: usize = 100;

/// Writes one line to standard error, in one piece and with no lock that a fork could inherit.
pub fn log(text: &str) {
    let line = format!("placewire: {text}\n");
    // SAFETY: the pointer and the length are those of `line`.
    unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
}

pub fn log_once(text: String) {
    static LOGGED: Mutex<Vec<String>> = Mutex::new(Vec::new());
    match LOGGED.try_lock() {
        Ok(logged) if logged.len() == MAX_LINES || logged.contains(&text) => {}
        Ok(mut logged) => {
            log(&text);
            logged.push(text);
        }
        Err(_) => log(&text),
    }
}

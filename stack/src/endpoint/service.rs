//! What `placewire srp` and `placewire nfs` add to `placewire stat`. It is no part of the promised API.

use super::Endpoint;

#[doc(hidden)]
impl Endpoint {
    /// Adds `key` to this engine's answers, with the one line of JSON that `describe` returns. The
    /// engine is locked meanwhile and keeps `describe`, which must neither wait nor hold a handle.
    pub fn show_in_stat(&self, key: &'static str, describe: impl Fn() -> String + Send + 'static) {
        self.lock().service = Some((key, Box::new(describe)));
    }
}

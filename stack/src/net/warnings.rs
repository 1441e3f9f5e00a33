//! Tells the program what works less well than it asked for.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

/// Peers choose part of a warning's text, so no more than this many are remembered.
const REMEMBERED: usize = 1024;

/// Clones share the handler, and what has been said.
#[derive(Clone, Default)]
pub(crate) struct Warnings(Option<Arc<Listener>>);

struct Listener {
    handler: Box<dyn Fn(&str) + Send + Sync>,
    said: Mutex<BTreeSet<String>>,
}

impl Warnings {
    pub(crate) fn to(handler: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(Listener { handler: Box::new(handler), said: Mutex::default() })))
    }

    /// Says it, unless it has been said.
    pub(crate) fn say(&self, warning: impl fmt::Display) {
        let Some(listener) = &self.0 else { return };
        let text = warning.to_string();
        let mut said = listener.said.lock().unwrap_or_else(PoisonError::into_inner);
        if !said.contains(&text) {
            (listener.handler)(&text);
            if said.len() == REMEMBERED {
                said.clear();
            }
            said.insert(text);
        }
    }
}

impl fmt::Debug for Warnings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Warnings").finish_non_exhaustive()
    }
}

//! What the engine has to do for a connection.

use crate::Terminate;

/// What a connection needs after it was driven.
#[derive(Debug)]
pub(crate) enum Step {
    /// Nothing, until its lower layer changes or its deadline comes.
    Wait,
    /// Another turn, after the others.
    Again,
    /// A new lower layer, to start again on.
    Redial,
    /// Its lower layer closed, after this Terminate if there is one.
    Ended(Option<Terminate>),
    /// Its lower layer reset, since the peer would not take part in a close.
    Abandoned,
}

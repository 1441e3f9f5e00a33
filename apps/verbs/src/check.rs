//! `run --check`: what works here by luck, and fails on an adapter.
//!
//! A program may know that a Send is over without its completion, because the answer has come. So
//! work counts as under way only until the process has had any news from a peer.

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::abi::public::owed_calls;
use crate::log::log_once;
use crate::sys::*;
use crate::{report, settings};

pub fn report(call: &str, misuse: impl Display) {
    static HAS_TOLD_RUN: AtomicBool = AtomicBool::new(false);
    if !HAS_TOLD_RUN.swap(true, Ordering::Relaxed) {
        report::record("misuse");
    }
    log_once(format!("check: {call}: {misuse}"));
}

pub fn at_exit() {
    let owed = Vec::from_iter(owed_calls().map(|(call, count)| format!("{call} for {count}")));
    if !owed.is_empty() && settings::is_checking() {
        let (program, owed) = (report::program(), owed.join(", "));
        report("exit", format_args!("{program} has left objects behind, and lacks {owed}"));
    }
}

static RECEIVES: AtomicU64 = AtomicU64::new(0);

/// The receives that the process has polled, and the bytes that one queue pair has taken in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct News(u64, u64);

impl News {
    pub fn now(bytes_received: u64) -> Self {
        Self(RECEIVES.load(Ordering::Relaxed), bytes_received)
    }
}

pub struct PostedSend {
    pub id: u64,
    pub is_signalled: bool,
    pub entries: Vec<ibv_sge>,
    /// Of the bytes, if they are to be sent.
    pub digest: Option<u64>,
    pub news: News,
}

/// The work of a queue pair whose end the program has not seen.
#[derive(Default)]
pub struct Ledger {
    pub sends: VecDeque<PostedSend>,
    /// The keys of each.
    pub receives: VecDeque<Vec<u32>>,
}

impl Ledger {
    /// The Sends that a completion stands for.
    pub fn complete(&mut self, wc: &ibv_wc) -> Vec<PostedSend> {
        if wc.status != IBV_WC_SUCCESS {
            *self = Self::default();
        } else if wc.opcode & IBV_WC_RECV != 0 {
            RECEIVES.fetch_add(1, Ordering::Relaxed);
            self.receives.pop_front();
        } else if let Some(last) =
            self.sends.iter().position(|send| send.is_signalled && send.id == wc.wr_id)
        {
            return self.sends.drain(..=last).collect();
        }
        Vec::new()
    }

    /// What kind of work still needs this key, if any does.
    pub fn user_of(&self, key: u32, news: News) -> Option<&'static str> {
        let sends = self.sends.iter().filter(|send| send.news == news);
        if sends.flat_map(|send| &send.entries).any(|entry| entry.lkey == key) {
            return Some("work of the send queue");
        }
        self.receives.iter().flatten().any(|&used| used == key).then_some("a receive")
    }
}

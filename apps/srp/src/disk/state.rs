//! What is known of a disk at this moment. Any thread may read it, and none waits to.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::scsi::Unit;

pub(crate) struct State {
    /// As it was at the start.
    unit: Unit,
    blocks: AtomicU64,
    resizes: AtomicU64,
    /// A flush has failed. Linux reports that once and forgets the pages, so a later flush would
    /// succeed with data missing, and a later read could return what was there before.
    lost_data: AtomicBool,
    pub(crate) commands: Count,
    pub(crate) bytes_read: Count,
    pub(crate) bytes_written: Count,
    pub(crate) errors: Count,
    pub(crate) disk_errors: Count,
}

#[derive(Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    pub(crate) fn add(&self, more: usize) {
        self.0.fetch_add(more as u64, Relaxed);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

impl State {
    pub(super) fn new(unit: Unit) -> Self {
        Self {
            unit,
            blocks: unit.blocks.into(),
            resizes: 0.into(),
            lost_data: false.into(),
            commands: Count::default(),
            bytes_read: Count::default(),
            bytes_written: Count::default(),
            errors: Count::default(),
            disk_errors: Count::default(),
        }
    }

    /// With the size that was seen last.
    pub(crate) fn unit(&self) -> Unit {
        Unit { blocks: self.blocks.load(SeqCst), ..self.unit }
    }

    pub(crate) fn resizes(&self) -> u64 {
        self.resizes.load(SeqCst)
    }

    /// The size changes first, so whoever hears of the resize and then asks gets the new one.
    pub(super) fn set_blocks(&self, blocks: u64) {
        if self.blocks.load(SeqCst) != blocks {
            self.blocks.store(blocks, SeqCst);
            self.resizes.fetch_add(1, SeqCst);
        }
    }

    pub(crate) fn has_lost_data(&self) -> bool {
        self.lost_data.load(SeqCst)
    }

    pub(super) fn note_lost_data(&self) {
        self.lost_data.store(true, SeqCst);
    }
}

//! Event channels, and the calls that wait for their own event.

use std::ffi::c_int;
use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;

use crate::abi::call::{
    Failure, INVALID, Out, Result, guard, or_errno, or_minus_one, or_null, put,
};
use crate::abi::events::{pause, take_token};
use crate::abi::object::{Handle, field, set_fields};
use crate::objects::cm_channel::Delivered;
use crate::objects::cm_id::{Channel, ChannelHandle, Id};
use crate::sys::*;
use crate::{process, runtime};

impl Id {
    /// Waits for the outcome of a call if the identifier is synchronous. No lock may be held.
    pub(super) fn finish(&self) -> Result {
        if !self.state().is_synchronous {
            return Ok(());
        }
        let channel = Arc::clone(&self.state().channel);
        let event = loop {
            runtime::hand_over_if(|| channel.would_block());
            if !take_token(field!(channel, fd)) {
                return Err(io::Error::last_os_error().into());
            }
            if let Some(event) = channel.pop() {
                break event;
            }
        };
        self.keep_event(event);
        // SAFETY: the identifier keeps the event.
        match unsafe { (*event).status } {
            0 => Ok(()),
            // A reason of InfiniBand's for a rejection.
            1.. => Err(Failure::plain(libc::ECONNREFUSED)),
            status => Err(Failure::plain(-status)),
        }
    }
}

pub extern "C" fn rdma_create_event_channel() -> *mut rdma_event_channel {
    or_null("rdma_create_event_channel", || {
        runtime::get()?;
        Ok(Channel::create()?.publish())
    })
}

/// The structure itself is never freed: rping and its many copies destroy the channel while a
/// thread of theirs is on its way back into `rdma_get_cm_event`.
pub extern "C" fn rdma_destroy_event_channel(channel: ChannelHandle) {
    or_errno("rdma_destroy_event_channel", || {
        channel.get()?.close();
        Ok(())
    });
}

pub extern "C-unwind" fn rdma_get_cm_event(
    channel: ChannelHandle,
    mut out: Out<*mut rdma_cm_event>,
) -> c_int {
    const NAME: &str = "rdma_get_cm_event";
    let Ok(channel) = guard(NAME, || channel.get()) else { return -1 };
    let descriptor: RawFd = field!(channel, fd);
    let is_over = || channel.is_closed() || process::is_exiting();
    loop {
        or_errno(NAME, || {
            runtime::hand_over_if(|| channel.would_block());
            Ok(())
        });
        let has_token = !is_over() && take_token(descriptor);
        while is_over() {
            pause();
        }
        if !has_token {
            return -1;
        }
        match guard(NAME, || channel.pop().map(|event| put(out.take(), event)).transpose()) {
            Ok(None) => {}
            taken => return taken.map_or(-1, |_| 0),
        }
    }
}

pub extern "C" fn rdma_ack_cm_event(event: Option<Box<Delivered>>) -> c_int {
    or_minus_one("rdma_ack_cm_event", || event.map(drop).ok_or(INVALID))
}

pub extern "C" fn rdma_migrate_id(id: Handle<Id>, channel: ChannelHandle) -> c_int {
    or_minus_one("rdma_migrate_id", || {
        let (id, given) = (id.get()?, channel.share_unless_null()?);
        let is_synchronous = given.is_none();
        let channel = given.map_or_else(Channel::create, Ok)?;
        id.release_event();
        let mut state = id.state();
        for event in state.channel.withdraw(&id.owner) {
            if let Some(new_id) = &event.new_id {
                new_id.follow(&channel);
            }
            channel.push(&id.owner, event);
        }
        set_fields!(id, channel = channel.public());
        (state.channel, state.is_synchronous) = (channel, is_synchronous);
        drop(state);
        // Another thread may still be handling an event from the old channel.
        runtime::wait_for_acks(&id.owner);
        Ok(())
    })
}

//! Which resizes each initiator has been told of, by a unit attention (SAM-5 §5.14).

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::limits::REMEMBERED_INITIATORS;

/// Whose channel it is. The address counts because every siw host has the same port identifier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Nexus {
    pub(crate) host: IpAddr,
    pub(crate) ports: [u8; 32],
}

/// For each of the target's disks, how many resizes one initiator knows of. Its channels share it.
#[derive(Clone)]
pub(crate) struct Attention(Arc<[AtomicU64]>);

impl Attention {
    /// Whether the initiator has yet to hear of one of a disk's `resizes`.
    pub(crate) fn is_due(&self, disk: usize, resizes: u64) -> bool {
        self.0[disk].load(Relaxed) != resizes
    }

    pub(crate) fn note_told(&self, disk: usize, resizes: u64) {
        self.0[disk].store(resizes, Relaxed);
    }
}

/// It outlives logouts, since Linux does not ask for the size again when it reconnects.
#[derive(Default)]
pub(crate) struct Initiators(VecDeque<(Nexus, Attention)>);

impl Initiators {
    /// A newcomer will ask for the sizes, so it starts as if told of the `resizes` so far.
    pub(crate) fn log_in(&mut self, nexus: Nexus, resizes: impl Iterator<Item = u64>) -> Attention {
        let known = self.0.iter().position(|(known, _)| *known == nexus);
        let attention = match known.and_then(|at| self.0.remove(at)) {
            Some((_, attention)) => attention,
            None => Attention(resizes.map(AtomicU64::new).collect()),
        };
        if self.0.len() >= REMEMBERED_INITIATORS {
            // There are fewer channels than that, so some initiator has none.
            let oldest_gone = self.0.iter().position(|(_, it)| Arc::strong_count(&it.0) == 1);
            self.0.remove(oldest_gone.unwrap_or(0));
        }
        self.0.push_back((nexus, attention.clone()));
        attention
    }
}

#[test]
fn only_so_many_are_remembered_and_none_that_has_a_channel_is_forgotten() {
    let mut initiators = Initiators::default();
    let mut log_in = |host: u32, resizes| {
        let nexus = Nexus { host: std::net::Ipv4Addr::from(host).into(), ports: [0; 32] };
        initiators.log_in(nexus, [resizes].into_iter())
    };
    let _channel = log_in(0, 0);
    (1..=REMEMBERED_INITIATORS as u32).for_each(|host| drop(log_in(host, 0)));
    assert!(log_in(0, 1).is_due(0, 1) && log_in(2, 1).is_due(0, 1));
    assert!(!log_in(1, 1).is_due(0, 1));
    assert_eq!(initiators.0.len(), REMEMBERED_INITIATORS);
}

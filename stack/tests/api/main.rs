//! What the crate promises.

mod listing;

use std::fmt::Debug;

use placewire::*;

#[test]
fn the_api_is_as_listed() {
    lab::assert_listing("library.txt", &listing::listing());
}

/// The source does not show these traits, so the listing cannot.
#[test]
fn every_type_is_send_sync_unpin_and_debug() {
    fn name<T: Send + Sync + Unpin + Debug + 'static>() -> &'static str {
        std::any::type_name::<T>().rsplit("::").next().unwrap()
    }
    macro_rules! names {
        ($($type:ty)*) => { [$(name::<$type>()),*] };
    }
    let checked = names!(
        Access Buffer Buffers Completion CompletionQueue Connection ConnectionInfo ConnectionRequest
        Counters Dpdk Endpoint EndpointBuilder Error ErrorKind Event EventQueue Grant Handshake
        InterfaceReport Listener MappedFile MemoryRegion MemoryWindow Notify Operation PathInfo PostError
        ProtectionDomain QueuePair QueuePairOptions ReadDepths ReadyToReceive ScatterList Server
        SharedReceiveQueue Span State Stream StreamListener Subnet Terminate Transport
        TransportChoice Work
    );
    let listing = listing::listing();
    let types = listing.lines().filter_map(|line| {
        line.strip_prefix("pub struct ").or(line.strip_prefix("pub enum "))?.split(' ').next()
    });
    assert_eq!(types.collect::<Vec<_>>(), checked);
}

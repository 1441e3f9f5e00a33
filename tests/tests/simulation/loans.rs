//! Long work is sent from the program's memory. What if that memory, or the work, goes away while
//! some of it has still to be sent, or to be sent again?

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use placewire::verbs::Guard;
use placewire::{
    Access, Buffer, Completion, CompletionQueue, Endpoint, ErrorKind, MemoryRegion,
    ProtectionDomain, QueuePair, State, Work,
};
use placewire_nic::sim::Interface;
use placewire_sys::Time;

use crate::world::World;

const LEN: usize = 200_000;

fn pattern() -> Vec<u8> {
    (0..LEN).map(|at| (at % 251) as u8 + 1).collect()
}

struct Rig {
    world: World,
    domain: ProtectionDomain,
    completions: CompletionQueue,
    client: QueuePair,
    server: QueuePair,
    sink: MemoryRegion,
}

impl Rig {
    /// The path's MTU is found out with the first long segment.
    fn new(path_mtu: usize) -> Self {
        let mut world = World::new(1, false, Duration::from_micros(1));
        let mut interface = Interface::default();
        interface.uplink.mtu = path_mtu;
        let [(domain, completions, client), (far, _, server)] = [(); 2].map(|()| {
            let endpoint = &world.add(interface, Endpoint::builder()).endpoint;
            let (domain, completions) =
                (endpoint.protection_domain(), endpoint.completion_queue(8).unwrap());
            let pair = domain.queue_pair(&completions).unwrap();
            (domain, completions, pair)
        });
        let sink = far.register(Buffer::zeroed(LEN), Access::REMOTE_WRITE).unwrap();
        let machine = &world.machines[1];
        let listener = machine.endpoint.listen(SocketAddr::new(machine.address, 7000)).unwrap();
        client.start_connect(listener.address(), ()).unwrap();
        let mut rig = Self { world, domain, completions, client, server, sink };
        while rig.client.state() == State::Connecting {
            rig.step();
            if let Some(request) = listener.poll() {
                request.accept(&rig.server, ()).unwrap();
            }
        }
        rig
    }

    fn step(&mut self) {
        assert!(self.world.network.now() < Time(0) + Duration::from_secs(5), "it hangs");
        self.world.advance(self.world.network.now() + Duration::from_micros(100));
        self.world.machines.iter().for_each(|machine| _ = machine.endpoint.progress());
    }

    /// Returns with the Write under way: the first window holds only ten segments.
    fn write(&mut self, source: Buffer) -> MemoryRegion {
        let source = self.domain.register(source, Access::NONE).unwrap();
        self.client.post(Work::write(source.span(), self.sink.span())).unwrap();
        assert!(self.completions.poll().is_none());
        source
    }

    fn completion(&mut self) -> Completion {
        loop {
            self.step();
            if let Some(completion) = self.completions.poll() {
                return completion;
            }
        }
    }

    fn arrived(&self) -> Vec<u8> {
        let mut bytes = vec![0; LEN];
        self.sink.read_at(0, &mut bytes);
        bytes
    }
}

#[test]
fn a_source_that_is_deregistered_and_overwritten_arrives_as_it_was() {
    let mut rig = Rig::new(1500);
    rig.write(pattern().into()).deregister().fill(0xff);
    rig.completion().result().unwrap();
    assert!(rig.arrived() == pattern());
}

#[test]
fn what_was_queued_before_a_queue_pair_went_is_not_read_from_its_memory_later() {
    let mut rig = Rig::new(1500);
    let source = rig.write(pattern().into());
    drop(std::mem::replace(&mut rig.client, rig.domain.queue_pair(&rig.completions).unwrap()));
    source.write_at(0, &[0xff; LEN]);
    while rig.server.state() == State::Connected {
        rig.step();
    }
    let arrived = rig.arrived();
    assert!(
        arrived[0] == 1 && arrived.iter().zip(pattern()).all(|(&is, was)| is == was || is == 0)
    );
}

#[test]
fn a_source_that_changes_in_flight_never_fails_the_crc() {
    let mut rig = Rig::new(1500);
    rig.write(pattern().into()).write_at(0, &[0xff; LEN]);
    rig.completion().result().unwrap();
    assert_eq!(rig.server.state(), State::Connected);
}

#[test]
fn records_that_no_longer_fit_the_path_are_cut_up() {
    let mut rig = Rig::new(1280);
    let _source = rig.write(pattern().into());
    rig.completion().result().unwrap();
    assert!(rig.arrived() == pattern());
}

struct Mapping(AtomicBool);

// SAFETY: it returns true only after the copy.
#[expect(unsafe_code)]
unsafe impl Guard for Mapping {
    fn access(&self, _: *const u8, _: usize, copy: &mut dyn FnMut()) -> bool {
        self.0.load(Ordering::Relaxed).then(copy).is_some()
    }
}

#[test]
fn a_source_that_is_unmapped_in_flight_fails_its_work() {
    let (mut rig, mapping) = (Rig::new(1500), Arc::new(Mapping(AtomicBool::new(true))));
    let _source = rig.write(Buffer::from(pattern()).guarded(mapping.clone()));
    mapping.0.store(false, Ordering::Relaxed);
    assert_eq!(rig.completion().result().unwrap_err().kind(), ErrorKind::LocalProtection);
}

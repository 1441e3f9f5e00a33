//! Who may touch which memory, and until when (RFC 5042 §6, RFC 5040 §8.1).

use std::collections::HashSet;

use lab::peer::{Carrier, Peer, Segment, Startup};
use lab::{Bridge, Link, Pair};
use placewire::{Access, Buffer, ErrorKind, Grant, Operation, Span, Work};

use crate::guards::{FILL, is_untouched};
use crate::rig::*;

fn read_write() -> Access {
    Access::REMOTE_READ | Access::REMOTE_WRITE
}

/// Expects a new connection to be refused both a Write and a Read there.
#[track_caller]
fn assert_dead(rig: &Rig, span: Span) {
    for (fault, code) in [(write_to(span, b"x"), (1, 1, 0x00)), (read_of(1, span), (0, 1, 0x00))] {
        let (_ours, mut peer) = rig.open();
        assert_refused(&mut peer, fault, code);
    }
}

#[test]
fn an_stag_serves_its_whole_domain_or_one_stream() {
    let rig = Rig::new();
    let ((ours, mut peer), (_other, mut other_peer)) = (rig.open(), rig.open());
    let shared = rig.region(8, read_write());
    let scoped = rig.region(8, Grant::new(read_write()).only_for(ours.id()));
    peer.send_all(&[write_to(shared.span(), b"everyone"), write_to(scoped.span(), b"only one")]);
    barrier(&mut peer, 1);
    other_peer.send(read_of(1, shared.span()));
    other_peer.expect(response(b"everyone"));
    assert_refused(&mut other_peer, read_of(2, scoped.span()), (0, 1, 0x03));
    peer.send(read_of(2, scoped.span()));
    peer.expect(response(b"only one"));
}

#[test]
fn local_work_is_held_to_domains_bounds_and_rights_too() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let other_domain = rig.endpoint.protection_domain();
    let foreign = other_domain.register(Buffer::zeroed(8), read_write()).unwrap();
    let constant = rig.region(8, Access::REMOTE_READ);
    for refusal in [
        ours.post(Work::send(foreign.span())),
        ours.post(Work::send(Span { len: 9, ..constant.span() })),
        ours.post(Work::read(constant.span(), THEIRS)),
        ours.post_receive(1, constant.span()),
    ] {
        assert_says(refusal.unwrap_err().error(), ErrorKind::LocalProtection, &["STag"]);
    }
    assert_works(&ours, &mut peer, 1);
}

#[test]
fn stags_are_spread_over_all_32_bits_and_differ_between_endpoints() {
    let draw = || {
        let rig = Rig::new();
        let stag = |_| rig.domain.register(Buffer::zeroed(1), read_write()).unwrap().span().stag;
        (0..2000).map(stag).collect::<Vec<_>>()
    };
    let stags = draw();
    for bit in 0..32 {
        // A fair bit leaves this range once in 10^18 times.
        let ones = stags.iter().filter(|&stag| stag >> bit & 1 == 1).count();
        assert!((800..1200).contains(&ones), "bit {bit} is set in {ones} of 2000");
    }
    let steps: HashSet<_> = stags.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])).collect();
    assert!(steps.len() > 1990);
    assert_ne!(stags[..4], draw()[..4]);
}

#[test]
fn a_long_write_stops_at_the_first_segment_that_leaves_the_region() {
    let rig = Rig::new();
    let (_ours, mut peer) = rig.open();
    let region = rig.region(2500, read_write());
    let segments = write_to(region.span(), &[1; 4000]).split(1000);
    peer.send_all(&segments);
    peer.expect(Segment::terminate(1, 1, 0x01).quoting(&segments[2]));
    region.assert_holds(0, &[1; 2000]);
}

#[test]
fn write_only_memory_still_allows_an_empty_read() {
    let rig = Rig::new();
    let (_ours, mut peer) = rig.open();
    let region = rig.region(8, Access::REMOTE_WRITE);
    peer.send(read_of(1, region.span().slice(0, 0)));
    peer.expect(response(b""));
    assert_refused(&mut peer, read_of(2, region.span().slice(0, 1)), (0, 1, 0x02));
}

#[test]
fn deregistering_stops_a_write_that_has_begun() {
    let rig = Rig::new();
    let (_ours, mut peer) = rig.open();
    let region = rig.region(8, read_write());
    let [first, second] = write_to(region.span(), b"headtail").split(4).try_into().unwrap();
    peer.send(first);
    barrier(&mut peer, 1);
    let memory = region.region.deregister();
    assert_refused(&mut peer, second, (1, 1, 0x00));
    assert!(memory.starts_with(b"head") && is_untouched(&memory[4..]));
}

#[test]
fn reregistering_changes_the_rights_and_kills_the_old_stag() {
    let rig = Rig::new();
    let mut region = rig.region(8, read_write());
    let old = region.span();
    let new = region.reregister(Grant::new(Access::REMOTE_READ).base(100)).unwrap();
    assert_dead(&rig, old);
    let (_ours, mut peer) = rig.open();
    peer.send(read_of(1, Span { offset: 100, ..new }));
    peer.expect(response(&[FILL; 8]));
    assert_refused(&mut peer, write_to(new, b"x"), (1, 1, 0x00));
    region.assert_untouched();
}

#[test]
fn a_send_with_invalidate_takes_effect_before_the_next_segment() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let region = rig.region(8, read_write());
    ours.offer(1, 8);
    let (span, late) = (region.span(), write_to(region.span(), b"too late"));
    let invalidate = Segment::send_invalidate(1, span.stag, b"");
    peer.send_all(&[write_to(span, b"ok"), invalidate, late.clone()]);
    peer.expect(Segment::terminate(1, 1, 0x00).quoting(&late));
    assert_eq!(ours.done(1, Operation::Receive).invalidated(), Some(span.stag));
    assert_dead(&rig, span);
    region.assert_holds(0, b"ok");
}

#[test]
fn ten_thousand_remote_invalidations_leave_each_old_stag_dead() {
    let rig = Rig::new();
    let ((ours, mut peer), _sharer_of_the_domain) = (rig.open(), rig.open());
    let grant = Grant::new(read_write()).only_for(ours.id());
    let mut region = rig.region(4, grant);
    let mut retired = Vec::new();
    for msn in 1..=10_000_u32 {
        let span = region.span();
        ours.offer(1, 0);
        let invalidate = Segment::send_invalidate(msn, span.stag, b"");
        peer.send_all(&[write_to(span, &msn.to_be_bytes()), invalidate]);
        assert_eq!(ours.done(1, Operation::Receive).invalidated(), Some(span.stag));
        region.assert_holds(0, &msn.to_be_bytes());
        region.reregister(grant).unwrap();
        retired.push(span);
    }
    assert_eq!(rig.endpoint.counters().regions, 1);
    // STags are random, so the live one may by rare chance have had an earlier life.
    retired.retain(|old| old.stag != region.span().stag);
    // A peer's try costs a connection, so it makes a sample. Local work passes the same check.
    assert!(retired.iter().all(|&old| ours.post(Work::send(old)).is_err()));
    retired.iter().rev().step_by(500).for_each(|&old| assert_dead(&rig, old));
}

#[test]
fn a_window_opens_only_its_own_range_and_rights() {
    let rig = Rig::new();
    let region = rig.region(64, Access::LOCAL_WRITE);
    let window = region.window(16, 8, Grant::new(Access::REMOTE_WRITE).base(1000)).unwrap();
    let span = window.span();
    let (_ours, mut peer) = rig.open();
    peer.send(write_to(span, b"a window"));
    barrier(&mut peer, 1);
    for (fault, code) in [
        (write_to(span, b"a window!"), (1, 1, 0x01)),
        (Segment::write(span.stag, 999, b"x"), (1, 1, 0x01)),
        (read_of(1, span), (0, 1, 0x02)),
        (write_to(region.span(), b"x"), (1, 1, 0x00)),
    ] {
        let (_ours, mut peer) = rig.open();
        assert_refused(&mut peer, fault, code);
    }
    region.assert_holds(16, b"a window");
}

#[test]
fn a_window_cannot_reach_beyond_its_region() {
    let rig = Rig::new();
    let region = rig.region(64, Access::NONE);
    assert!(region.window(0, 64, Access::REMOTE_READ).is_ok());
    for (start, len, access) in [
        (1, 64, Access::REMOTE_READ),
        (usize::MAX, 2, Access::REMOTE_READ),
        (0, 8, Access::REMOTE_WRITE),
    ] {
        let error = region.window(start, len, access).unwrap_err();
        assert_says(&error, ErrorKind::InvalidInput, &["window"]);
    }
}

#[test]
fn a_window_ends_when_dropped_or_invalidated_or_with_its_region() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let mut region = rig.region(64, Access::LOCAL_WRITE);
    let grant = Grant::new(read_write()).only_for(ours.id());
    let [dropped, invalidated, survivor] =
        [0, 8, 16].map(|at| region.window(at, 8, grant).unwrap());
    let gone = dropped.span();
    drop(dropped);
    assert_dead(&rig, gone);

    ours.offer(1, 0);
    peer.send(Segment::send_invalidate(1, invalidated.span().stag, b""));
    ours.done(1, Operation::Receive);
    assert_dead(&rig, invalidated.span());
    peer.send(write_to(survivor.span(), b"survives"));
    barrier(&mut peer, 1);

    region.reregister(Access::LOCAL_WRITE).unwrap();
    assert_dead(&rig, survivor.span());
    let orphan = region.window(0, 8, read_write()).unwrap();
    region.assert_holds(16, b"survives");
    drop(region);
    assert_dead(&rig, orphan.span());
}

#[test]
fn a_peer_cannot_invalidate_memory_that_was_never_opened_to_it() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let private = rig.region(8, Access::LOCAL_WRITE);
    ours.offer(1, 0);
    assert_refused(&mut peer, Segment::send_invalidate(1, private.span().stag, b""), (0, 1, 0x09));
    assert!(private.is_valid());
}

#[test]
fn a_listener_takes_only_the_peers_on_its_allow_list() {
    let net = Bridge::new(Link::default());
    let stranger = net.add_node();
    let allowed = settings().allow("192.0.2.2/32".parse().unwrap());
    let rig = Rig::on(Pair { a: net.a.clone(), b: net.b.clone() }, allowed);
    // The listener's own host arrives by kernel TCP, and must pass the same list.
    for host in [&stranger, &net.a] {
        let limit = std::time::Duration::from_secs(2);
        if let Ok(stream) = host.run(|| std::net::TcpStream::connect_timeout(&rig.address(), limit))
        {
            let _ = std::io::Write::write(&mut &stream, &Startup::request().bytes());
            Peer::new(stream).expect_close_or_reset();
        }
        assert!(rig.listener.poll().is_none());
    }
    rig.assert_serves();
}

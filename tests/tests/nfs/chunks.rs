//! Each way in which a call or a reply can travel.

use placewire::Span;

use crate::noise;
use crate::rig::{ERROR, Lists, MSG, NOMSG, Rig, call, err_chunk, opaque, reply, short, words};

fn cut(span: Span, len: u64) -> Span {
    Span { len, ..span }
}

/// An NFS 3 READ's results up to the data.
fn read3(len: usize) -> Vec<u8> {
    [words(&[0, 1]), vec![7; 84], words(&[len as u32, 0])].concat()
}

#[test]
fn read_chunks_go_back_in_at_their_positions_with_padding() {
    let rig = Rig::new("");
    let session = rig.connect();
    let (first, second) = (noise(100_001), noise(6));
    let whole = [call(1, 4, 1), opaque(&first), words(&[5]), opaque(&second), words(&[6])].concat();
    let reduced = [call(1, 4, 1), words(&[100_001, 5, 6, 6])].concat();
    // The second chunk brings its own padding (RFC 8166 §3.4.5.2).
    let regions = [&first, &opaque(&second)[4..], &reduced].map(|bytes| session.source(bytes));
    let [first, second, long] = regions.each_ref().map(|region| region.span());
    let data = [
        (44, first.slice(0, 7)),
        (44, first.slice(7, 0)),
        (44, first.slice(7, 99_994)),
        (100_056, second),
    ];
    let long = [&[(0, long.slice(0, 3)), (0, long.slice(3, 53))][..], &data].concat();

    for (reads, procedure, body) in [(&data[..], MSG, &reduced[..]), (&long, NOMSG, &[])] {
        session.send(&Lists { reads, ..Lists::default() }.message(1, procedure, body));
        assert!(session.server_takes() == whole);
        session.server_sends(&reply(1, &[]));
        assert_eq!(session.receive(), short(1, &reply(1, &[])));
    }
    assert!(regions.iter().all(|region| region.is_valid()), "none of several is invalidated");
}

#[test]
fn a_result_fills_its_segments_in_order_without_padding() {
    let rig = Rig::new("");
    let session = rig.connect();
    let (data, sink) = (noise(5001), session.sink(9000));
    let offered = [sink.span().slice(6000, 3000), sink.span().slice(0, 3000), cut(sink.span(), 9)];
    let lists = Lists { writes: &[&offered], ..Lists::default() };
    let sent = session.exchange(lists, &call(2, 3, 6), &reply(2, &[&read3(5001), &opaque(&data)]));

    let used = [offered[0], cut(offered[1], 2001), cut(offered[2], 0)];
    let reduced = reply(2, &[&read3(5001), &words(&[5001])]);
    assert_eq!(sent, Lists { writes: &[&used], ..lists }.message(2, MSG, &reduced));
    assert!(!sink.is_valid(), "the reply invalidates the sole STag");
    assert!(sink.deregister()[..] == [&data[3000..], &[0xee; 3999], &data[..3000]].concat());
}

#[test]
fn a_compound_pairs_its_results_with_the_chunks() {
    let rig = Rig::new("");
    let session = rig.connect();
    let sinks = [(); 4].map(|()| session.sink(4000));
    let [a, b, c, rest] = sinks.each_ref().map(|sink| sink.span());
    let (file, link, inline) = (noise(3001), noise(10), noise(3999));
    let start = [
        [words(&[5]), opaque(b"tag"), words(&[9])].concat(),
        // SEQUENCE, PUTFH, OPEN with a read delegation, GETATTR.
        [words(&[53, 0]), vec![1; 36], words(&[22, 0])].concat(),
        [words(&[18, 0]), vec![2; 40], words(&[1, 25, 1]), vec![3; 32], opaque(b"OWNER@")].concat(),
        [words(&[9, 0, 2, 25, 27]), opaque(&words(&[25, 0, 0])), words(&[25, 0, 1])].concat(),
    ]
    .concat();
    let results = |file: &[u8], link: &[u8]| {
        let middle = [words(&[25, 0, 0]), opaque(&inline), words(&[27, 0])].concat();
        // SAVEFH, and a READ that fails.
        reply(3, &[&start, file, &middle, link, &words(&[32, 0, 25, 5])])
    };
    let (sink_for_reply, whole) = (session.sink(5000), results(&opaque(&file), &opaque(&link)));
    let long = [sink_for_reply.span()];
    let lists = Lists { reads: &[], writes: &[&[a], &[], &[b], &[c, rest]], reply: Some(&long) };
    let sent = session.exchange(lists, &call(3, 4, 1), &whole);

    let reduced = results(&words(&[3001]), &words(&[10]));
    let writes: &[&[Span]] = &[&[cut(a, 3001)], &[], &[cut(b, 10)], &[cut(c, 0), cut(rest, 0)]];
    let long = [cut(long[0], reduced.len() as u64)];
    assert_eq!(sent, Lists { reads: &[], writes, reply: Some(&long) }.message(3, NOMSG, &[]));
    assert!(sink_for_reply.deregister().starts_with(&reduced));
    let [a, b, c, _] = sinks.map(|sink| sink.deregister());
    assert!(a.starts_with(&file) && b.starts_with(&link) && c[..] == [0xee; 4000]);
}

#[test]
fn private_data_sets_the_inline_threshold_and_invalidation() {
    let rig = Rig::new("");
    for (private_data, threshold) in [(&crate::rig::LINUX[..], 4096), (&[], 1024)] {
        let session = rig.connect_with(private_data).unwrap();
        // The header takes 48 bytes, and the RPC header 24.
        for (len, procedure) in [(threshold - 72, MSG), (threshold - 68, NOMSG)] {
            let (sink, answer) = (session.sink(8192), reply(4, &[&noise(len)]));
            let lists = Lists { reply: Some(&[sink.span()]), ..Lists::default() };
            let sent = session.exchange(lists, &call(4, 3, 16), &answer);
            let (inline, placed) = answer.split_at(if procedure == MSG { answer.len() } else { 0 });
            let used = [cut(sink.span(), placed.len() as u64)];
            assert_eq!(sent, Lists { reply: Some(&used), ..lists }.message(4, procedure, inline));
            assert_eq!(sink.is_valid(), private_data.is_empty());
            assert!(sink.deregister().starts_with(placed));
        }
    }
}

#[test]
fn an_error_or_a_wrapped_result_leaves_the_chunk_unused() {
    let rig = Rig::new("");
    let session = rig.connect();
    let with_integrity = words(&[5, 0, 2, 100_003, 3, 6, 6, 20, 1, 0, 1, 2, 0, 0, 0]);
    for (call, answer) in [
        // NFS3ERR_IO, NFS4ERR_IO and SYSTEM_ERR.
        (call(5, 3, 6), reply(5, &[&words(&[5, 0])])),
        (call(5, 4, 1), reply(5, &[&words(&[5, 0, 2, 22, 0, 25, 5])])),
        (call(5, 3, 6), words(&[5, 1, 0, 0, 0, 5])),
        (with_integrity, reply(5, &[&read3(8), &opaque(&noise(8))])),
    ] {
        let sink = session.sink(64);
        let lists = Lists { writes: &[&[sink.span()]], ..Lists::default() };
        let unused = Lists { writes: &[&[cut(sink.span(), 0)]], ..lists };
        assert_eq!(session.exchange(lists, &call, &answer), unused.message(5, MSG, &answer));
        assert_eq!(sink.deregister()[..], [0xee; 64]);
    }
}

#[test]
fn a_reply_that_cannot_be_placed_whole_is_an_error_and_places_nothing() {
    let rig = Rig::new("");
    let session = rig.connect();
    let sink = session.sink(5000);
    let chunk = [sink.span()];
    let write = Lists { writes: &[&chunk], ..Lists::default() };
    let long = Lists { reply: Some(&chunk), ..Lists::default() };
    let unknown_first = words(&[0, 0, 2, 9999, 0, 25, 0, 1, 4, 77]);
    for (lists, call, answer) in [
        (write, call(6, 3, 6), reply(6, &[&read3(5001), &opaque(&noise(5001))])),
        (write, call(6, 3, 6), reply(6, &[&read3(100), &words(&[100]), &noise(96)])),
        (write, call(6, 4, 1), reply(6, &[&unknown_first])),
        (long, call(6, 3, 16), reply(6, &[&noise(4980)])),
        (Lists::default(), call(6, 3, 16), reply(6, &[&noise(4048)])),
        (write, call(6, 3, 6), reply(6, &[&read3(4), &opaque(b"data"), &noise(3 * crate::MIB)])),
    ] {
        assert_eq!(session.exchange(lists, &call, &answer), err_chunk(6));
    }
    session.ping();
    assert!(sink.deregister()[..] == [0xee; 5000]);
}

#[test]
fn callbacks_have_credits_and_xids_of_their_own() {
    let rig = Rig::new("");
    let session = rig.connect();
    let callback = |xid| words(&[xid, 0, 2, 0x4000_0000, 1, 1, 0, 0, 0, 0]);
    let header = |xid, credits| words(&[xid, 1, credits, MSG, 0, 0, 0]);
    let system_error = |xid| words(&[xid, 1, 0, 0, 0, 5]);
    session.send(&short(1, &call(1, 4, 1)));
    session.server_takes();
    (1..=4).for_each(|xid| session.server_sends(&callback(xid)));
    assert_eq!(session.receive(), [header(1, 8), callback(1)].concat());
    session.ping();

    session.send(&[header(1, 2), reply(1, &[b"back"])].concat());
    assert_eq!(session.server_takes(), reply(1, &[b"back"]));
    for xid in [2, 3] {
        assert_eq!(session.receive(), [header(xid, 8), callback(xid)].concat());
    }
    // A reply to nothing is dropped, and frees no credit.
    session.send(&[header(77, 8), reply(77, &[])].concat());
    session.ping();

    session.send(&words(&[2, 1, 2, ERROR, 2]));
    assert_eq!(session.server_takes(), system_error(2));
    assert_eq!(session.receive(), [header(4, 8), callback(4)].concat());
    session.server_sends(&[callback(5), noise(4032)].concat());
    assert_eq!(session.server_takes(), system_error(5));
    session.server_sends(&reply(1, &[b"fore"]));
    assert_eq!(session.receive(), short(1, &reply(1, &[b"fore"])));
}

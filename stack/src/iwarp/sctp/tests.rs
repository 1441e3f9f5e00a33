//! Sessions against chunks that are written out by hand, with no kernel.

use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::time::Duration;

use placewire_sys::Time;
use proptest::prelude::*;

use super::association::BACKLOG_LIMIT;
use super::inbox::{ENDPOINT_LIMIT, SCARCE_LIMIT, SESSION_LIMIT};
use super::{Association, Budget, Flight, Pause, cost};
use crate::error::Violation;
use crate::iwarp::lower::{Input, LowerLayer, StartupFrame, Verdict};
use crate::iwarp::wire::code::Code;
use crate::iwarp::wire::startup::{EnhancedWord, RtrKinds, Side, StartupError};
use crate::stream::{StreamError, StreamStatus};

const WORD: EnhancedWord = EnhancedWord {
    peer_to_peer: true,
    rtr: RtrKinds { send: false, write: true, read: false },
    ird: Some(3),
    ord: Some(4),
};
const WORD_BYTES: [u8; 4] = [0x80, 3, 0x80, 4];

fn established(side: Side) -> Association {
    let mut association = Association::new(side, Budget::default());
    association.establish(4);
    association
}

fn control(number: u16, function: u8, data: &[u8]) -> Vec<u8> {
    [&number.to_be_bytes()[..], &[0, function], data].concat()
}

fn segment(number: u16, data: &[u8]) -> Vec<u8> {
    [&number.to_be_bytes(), data].concat()
}

fn startup(is_enhanced: bool, reject: bool) -> StartupFrame {
    StartupFrame {
        enhanced: is_enhanced.then_some(WORD),
        private_data: b"hi".into(),
        reject,
        extensions: false,
    }
}

/// The stream, protocol and bytes of all that is queued.
fn sent(association: &mut Association) -> Vec<(u16, u32, Vec<u8>)> {
    let next = || {
        let (chunk, _) = association.next_chunk()?;
        let chunk = (chunk.stream, chunk.protocol, chunk.bytes.to_vec());
        association.chunk_taken();
        Some(chunk)
    };
    std::iter::from_fn(next).collect()
}

/// Accepts a session on `stream`. Its next DDP-SSN is 1 in both directions.
fn accept(association: &mut Association, stream: u16) -> usize {
    let key = association.receive(stream, 17, &control(0, 1, b"")).unwrap();
    assert!(association.layer(key).send_startup(&StartupFrame::default()));
    sent(association);
    key
}

fn initiate(association: &mut Association, is_enhanced: bool) -> usize {
    let key = association.open_session(7).unwrap();
    assert!(association.layer(key).send_startup(&startup(is_enhanced, false)));
    key
}

fn send(association: &mut Association, key: usize, bytes: &[u8]) -> bool {
    let Ok(went) = association.layer(key).send(bytes.len(), |out, _| {
        out.copy_from_slice(bytes);
        Ok::<_, Infallible>(())
    });
    went
}

fn delivered(association: &mut Association, key: usize) -> (Vec<Vec<u8>>, Input) {
    let mut segments = Vec::new();
    let input = association.layer(key).receive(|segment| {
        segments.push(segment.head.to_vec());
        Verdict::Taken
    });
    (segments, input)
}

fn violation(association: &mut Association, key: usize) -> Option<Violation> {
    match association.layer(key).status() {
        StreamStatus::Failed(StreamError::Sctp(violation)) => Some(violation),
        _ => None,
    }
}

#[test]
fn each_greeting_has_its_function_code_in_both_directions() {
    let enhanced_data = [&WORD_BYTES[..], b"hi"].concat();
    for (is_enhanced, base, data) in [(false, 0, &b"hi"[..]), (true, 4, &enhanced_data)] {
        for (reject, answer) in [(false, 2), (true, 3)] {
            let (mut active, mut passive) =
                (established(Side::Initiator), established(Side::Responder));
            let near = initiate(&mut active, is_enhanced);
            let request = control(0, base + 1, data);
            assert_eq!(sent(&mut active), [(0, 17, request.clone())]);

            let far = passive.receive(0, 17, &request).unwrap();
            assert_eq!(passive.layer(far).take_startup(), Ok(Some(startup(is_enhanced, false))));
            passive.layer(far).send_startup(&startup(is_enhanced, reject));
            let reply = control(0, base + answer, data);
            assert_eq!(sent(&mut passive), [(0, 17, reply.clone())]);

            active.receive(0, 17, &reply);
            assert_eq!(active.layer(near).take_startup(), Ok(Some(startup(is_enhanced, reject))));
            // No Terminate follows a Reject (§6.3).
            active.release(near);
            assert_eq!(sent(&mut active).is_empty(), reject);
        }
    }
}

#[test]
fn reordered_chunks_are_delivered_in_order_and_may_overtake_the_accept() {
    let mut active = established(Side::Initiator);
    let key = initiate(&mut active, false);
    active.receive(0, 17, &control(4, 4, b""));
    active.receive(0, 16, &segment(3, b"c"));
    active.receive(0, 16, &segment(1, b"a"));
    assert_eq!(active.layer(key).take_startup(), Ok(None));
    active.receive(0, 17, &control(0, 2, b""));
    assert_eq!(delivered(&mut active, key), (vec![b"a".to_vec()], Input::Drained));
    assert!(!active.layer(key).peer_closed());
    active.receive(0, 16, &segment(2, b"b"));
    assert_eq!(delivered(&mut active, key), (vec![b"b".to_vec(), b"c".to_vec()], Input::Closed));
}

#[test]
fn the_numbers_wrap_in_both_directions_even_within_a_gap() {
    let mut passive = established(Side::Responder);
    let key = accept(&mut passive, 0);
    for first in (1..70_000u32).step_by(4) {
        let places = [first, first + 1, first + 2, first + 3];
        for place in places.into_iter().rev() {
            passive.receive(0, 16, &segment(place as u16, &place.to_be_bytes()));
        }
        assert_eq!(delivered(&mut passive, key).0, places.map(u32::to_be_bytes));
        assert_eq!(places.map(|_| send(&mut passive, key, b"x")), [true; 4]);
        assert_eq!(sent(&mut passive), places.map(|place| (0, 16, segment(place as u16, b"x"))));
    }
}

#[test]
fn a_chunk_that_fits_no_sequence_ends_its_session_and_no_other() {
    for (protocol, chunk, expected) in [
        (18, segment(2, b"x"), Violation::Protocol),
        (16, vec![0], Violation::Length),
        (17, segment(2, &[0]), Violation::Length),
        (17, control(2, 4, b"x"), Violation::Length),
        (17, control(2, 8, b""), Violation::Function),
        (17, control(2, 1, b""), Violation::Sequence),
        (17, control(2, 2, b""), Violation::Sequence),
        (16, segment(1, b"again"), Violation::Number),
        (16, segment(5, b"again"), Violation::Number),
        (16, segment(2 + 32_768, b"far"), Violation::Number),
    ] {
        let mut passive = established(Side::Responder);
        let (key, other) = (accept(&mut passive, 0), accept(&mut passive, 1));
        for number in [1, 5, 1 + 32_768] {
            passive.receive(0, 16, &segment(number, b"fine"));
        }
        assert_eq!(violation(&mut passive, key), None);
        passive.receive(0, protocol, &chunk);
        passive.receive(0, 16, &segment(2, b"too late"));
        assert_eq!(
            (violation(&mut passive, key), violation(&mut passive, other)),
            (Some(expected), None)
        );
        assert_eq!(delivered(&mut passive, key).0, [b"fine"]);
        assert_eq!(sent(&mut passive), [(0, 17, control(1, 4, b""))]);
    }
}

#[test]
fn a_session_that_starts_wrongly_is_answered_with_a_terminate() {
    for (protocol, chunk, expected) in [
        (17, control(0, 1, &[0; 513]), Violation::PrivateData),
        (17, control(0, 5, &[0; 513]), Violation::PrivateData),
        (17, control(0, 5, &[0; 3]), Violation::Length),
        (17, control(0, 2, b""), Violation::Sequence),
        (17, control(1, 1, b""), Violation::Sequence),
        (16, segment(0, b"x"), Violation::Sequence),
    ] {
        let mut passive = established(Side::Responder);
        let key = passive.receive(2, protocol, &chunk).unwrap();
        assert_eq!(passive.layer(key).take_startup(), Err(StartupError::Sctp(expected)));
        // However much follows, one Terminate waits.
        (0..10).for_each(|_| assert_eq!(passive.receive(2, protocol, &chunk), None));
        assert_eq!(sent(&mut passive), [(2, 17, control(0, 4, b""))]);
        passive.release(key);
        assert!(passive.sessions.is_empty());
    }
}

#[test]
fn nothing_is_kept_for_a_session_that_is_not_accepted_yet() {
    for number in [1, 2] {
        let mut passive = established(Side::Responder);
        let key = passive.receive(0, 17, &control(0, 1, &[0; 512])).unwrap();
        assert_eq!(violation(&mut passive, key), None);
        passive.receive(0, 16, &segment(number, b"x"));
        assert_eq!(violation(&mut passive, key), Some(Violation::Sequence));
    }
}

#[test]
fn a_terminate_waits_until_it_cannot_overtake_the_greeting() {
    let mut passive = established(Side::Responder);
    for (stream, is_answered) in [(0, true), (1, false)] {
        let key = accept(&mut passive, stream);
        passive.layer(key).shutdown();
        assert_eq!(sent(&mut passive), []);
        assert!(passive.awaits_acknowledgement() && !passive.layer(key).is_drained());
        if is_answered {
            passive.receive(stream, 16, &segment(1, b"x"));
        } else {
            passive.acknowledge(passive.chunks_taken());
        }
        assert_eq!(sent(&mut passive), [(stream, 17, control(1, 4, b""))]);
        assert!(!passive.layer(key).is_drained());
        passive.acknowledge(passive.chunks_taken());
        assert!(passive.layer(key).is_drained());
    }
}

#[test]
fn a_stream_is_used_again_only_when_no_chunk_is_outstanding() {
    let mut active = Association::new(Side::Initiator, Budget::default());
    active.establish(1);
    for is_heard_first in [true, false] {
        let key = initiate(&mut active, false);
        active.receive(0, 17, &control(0, 2, b""));
        active.release(key);
        assert_eq!(
            sent(&mut active),
            [control(0, 1, b"hi"), control(1, 4, b"")].map(|c| (0, 17, c))
        );
        for is_heard in [is_heard_first, !is_heard_first] {
            assert_eq!(active.open_session(0), None);
            if is_heard {
                active.receive(0, 17, &control(1, 4, b""));
            } else {
                active.acknowledge(active.chunks_taken());
            }
        }
    }
    assert!(active.open_session(0).is_some());
}

#[test]
fn a_session_beyond_the_peers_streams_fails() {
    let mut active = Association::new(Side::Initiator, Budget::default());
    let keys = [0, 1].map(|token| active.open_session(token).unwrap());
    active.establish(1);
    assert_eq!(keys.map(|key| violation(&mut active, key)), [None, Some(Violation::NoStream)]);
    active.abort(keys[1]);
    assert_eq!(active.open_session(0), None);
}

#[test]
fn a_terminate_as_the_answer_is_a_refusal_unless_the_plain_form_may_help() {
    for (is_enhanced, was_understood, is_refusal) in
        [(false, false, true), (true, false, false), (true, true, true)]
    {
        let mut active = established(Side::Initiator);
        initiate(&mut active, was_understood);
        active.receive(0, 17, &control(0, if was_understood { 6 } else { 2 }, &WORD_BYTES));
        let key = initiate(&mut active, is_enhanced);
        active.receive(1, 17, &control(0, 4, b""));
        let layer = active.layer(key);
        assert_eq!(layer.status() == StreamStatus::Failed(StreamError::Refused), is_refusal);
        assert_eq!(layer.peer_closed(), !is_refusal);
    }
}

/// Sends 1,000 bytes at a time until the session gives up. Returns the last DDP-SSN.
fn flood(passive: &mut Association, key: usize, first: u16) -> u16 {
    let is_lost = |number: &u16| {
        passive.receive(0, 16, &segment(*number, &[0; 1000]));
        passive.layer(key).receive(|_| Verdict::Held) == Input::Corrupt(Code::NO_BUFFER)
    };
    (first..30_000).find(is_lost).expect("a limit")
}

#[test]
fn a_session_that_is_held_back_or_has_a_gap_overflows_and_ends_in_good_order() {
    for (others, limit) in [(0, SESSION_LIMIT), (ENDPOINT_LIMIT, SCARCE_LIMIT)] {
        for first in [1, 2] {
            let budget = Budget::default();
            budget.0.store(others, Ordering::Relaxed);
            let mut passive = Association::new(Side::Responder, budget.clone());
            passive.establish(2);
            let (key, other) = (accept(&mut passive, 0), accept(&mut passive, 1));
            let last = flood(&mut passive, key, first);
            assert!((limit * 9 / 10..limit + 2000).contains(&(usize::from(last) * 1000)));
            // As much follows as a sender may have in flight.
            for number in last + 1..32_768 {
                passive.receive(0, 16, &segment(number, b"x"));
            }
            passive.receive(0, 17, &control(32_768, 4, b""));
            assert!(budget.0.load(Ordering::Relaxed) - others < 64 << 10);

            assert!(send(&mut passive, key, b"DDP's Terminate"));
            if first == 2 {
                assert!(!passive.layer(key).peer_closed());
                passive.receive(0, 16, &segment(1, b"late"));
            }
            assert_eq!(passive.layer(key).discard(), Input::Closed);
            assert_eq!(budget.0.load(Ordering::Relaxed), others);
            passive.release(key);
            let ending = [(0, 16, segment(1, b"DDP's Terminate")), (0, 17, control(2, 4, b""))];
            assert_eq!(sent(&mut passive), ending);
            accept(&mut passive, 0);
            passive.receive(1, 16, &segment(1, b"x"));
            assert_eq!(delivered(&mut passive, other).0, [b"x"]);
        }
    }
}

#[test]
fn a_session_that_discards_still_refuses_twins_and_a_flood_of_early_control_chunks() {
    let twins = vec![(16, segment(2, b"x")); 2];
    let flood = Vec::from_iter((2..32_000).map(|number| (17, control(number, 1, &[0; 512]))));
    for (chunks, expected) in [(twins, Violation::Number), (flood, Violation::Gap)] {
        let mut passive = established(Side::Responder);
        let key = accept(&mut passive, 0);
        passive.layer(key).discard();
        for (protocol, chunk) in chunks {
            passive.receive(0, protocol, &chunk);
        }
        assert_eq!(violation(&mut passive, key), Some(expected));
    }
}

#[test]
fn an_inbox_gives_its_memory_back_before_it_is_empty() {
    let mut passive = established(Side::Responder);
    let key = accept(&mut passive, 0);
    for number in 1..=15_000u16 {
        passive.receive(0, 16, &segment(number, &[number as u8; 1000]));
    }
    for number in 1..15_000u16 {
        let segments = &mut passive.sessions[key].inbox.segments;
        assert_eq!(segments.front(), Some(&[number as u8; 1000][..]));
        segments.pop();
        assert!(segments.capacity() <= (4 * segments.size()).max(512 << 10), "at {number}");
    }
}

#[test]
fn an_idle_session_keeps_no_room_and_a_busy_one_beside_it_does() {
    let mut passive = established(Side::Responder);
    let keys = [0, 1].map(|stream| accept(&mut passive, stream));
    for (number, streams) in [(1, 0..2), (2, 1..2)] {
        for stream in streams {
            passive.receive(stream, 16, &segment(number, &[0; 60_000]));
            delivered(&mut passive, keys[usize::from(stream)]);
        }
        passive.free_idle_inboxes();
    }
    assert_eq!(keys.map(|key| passive.sessions[key].inbox.segments.capacity() > 0), [false, true]);
}

#[test]
fn a_session_with_much_to_send_leaves_room_for_the_others_and_is_woken() {
    let mut passive = established(Side::Responder);
    let (bulk, other) = (accept(&mut passive, 0), accept(&mut passive, 1));
    passive.set_token(bulk, 7);
    let count = (0..).take_while(|_| send(&mut passive, bulk, &[0; 1024])).count();
    assert_eq!(count * 1024, BACKLOG_LIMIT);
    assert!(send(&mut passive, other, b"x") && passive.take_woken().next().is_none());
    assert_eq!(sent(&mut passive).len(), count + 1);
    assert!(passive.take_woken().eq([7]));
}

#[test]
fn a_failed_fill_sends_nothing_and_leaves_no_gap() {
    let mut passive = established(Side::Responder);
    let key = accept(&mut passive, 0);
    assert_eq!(passive.layer(key).send(100, |_, _| Err(())), Err(()));
    send(&mut passive, key, b"x");
    assert_eq!(sent(&mut passive), [(0, 16, segment(1, b"x"))]);
}

#[test]
fn a_shutdown_closes_each_session_and_fails_those_that_lose_segments() {
    let mut passive = established(Side::Responder);
    let [quiet, unsent, late] = [0, 1, 2].map(|stream| accept(&mut passive, stream));
    passive.receive(0, 16, &segment(1, b"last"));
    send(&mut passive, unsent, b"x");
    passive.shut_down();
    assert!(!send(&mut passive, late, b"x"));
    assert_eq!(delivered(&mut passive, quiet), (vec![b"last".to_vec()], Input::Closed));
    let reset = StreamStatus::Failed(StreamError::Reset);
    let states = [quiet, unsent, late].map(|key| passive.layer(key).status());
    assert_eq!(states, [StreamStatus::Open, reset, reset]);
}

#[test]
fn segments_fit_the_path_and_are_never_under_516_bytes() {
    let mut active = established(Side::Initiator);
    let key = initiate(&mut active, false);
    for (chunk_limit, expected) in [(0, 516), (528, 516), (1452, 1434), (65_484, 16_384)] {
        active.set_chunk_limit(chunk_limit);
        assert_eq!(active.layer(key).segment_limit(1 << 20), expected);
    }
}

/// Returns how many chunks of 1,000 bytes the window took.
fn fill(flight: &mut Flight, share: usize) -> usize {
    std::iter::from_fn(|| flight.has_room_after(&[], share).then(|| flight.add(1000))).count()
}

#[test]
fn a_window_ends_at_the_share_or_the_peers_room_and_is_proved_on_a_socket_that_stays_busy() {
    let mut flight = Flight::default();
    for (peer_window, share, chunks) in
        [(1 << 20, 10 * cost(1000), 10), (3000, 1 << 20, 3), (0, 0, 1)]
    {
        flight.peer_window = peer_window;
        assert_eq!(fill(&mut flight, share), chunks);
        flight.ask(5, 0);
        assert_eq!(flight.answer(7, true, 0), Some(7));
    }
}

#[test]
fn an_answer_that_may_be_old_proves_nothing_and_makes_no_room() {
    let mut flight = Flight::default();
    flight.ask(0, 0);
    assert_eq!(flight.answer(0, false, 0), Some(0));
    assert_eq!(fill(&mut flight, 0), 1);
    flight.ask(1, 0);
    for (is_quiet, is_corked) in [(false, false), (true, true)] {
        flight.is_corked = is_corked;
        assert_eq!(flight.answer(1, is_quiet, 0), None);
        assert!(flight.is_asking() && fill(&mut flight, 0) == 0);
    }
    flight.is_corked = false;
    assert_eq!(flight.answer(1, true, 0), Some(1));

    // Once the socket has been empty, the answer is new, and holds for what went before the question.
    flight.ask(1, 1);
    assert_eq!(fill(&mut flight, 0), 1);
    assert_eq!(flight.answer(2, false, 1), Some(1));
    assert_eq!(fill(&mut flight, 0), 0);
}

#[test]
fn a_socket_that_others_need_is_left_unread_for_a_millisecond_at_most() {
    for (round_micros, is_alone, unread) in
        [(1, false, 64), (100, false, 9), (5000, false, 0), (5000, true, 64)]
    {
        let (mut pause, mut now) = (Pause::default(), Time::default());
        for _ in 0..2 {
            let holds = |_: &u32| {
                (pause.is_wanted, now) = (true, now + Duration::from_micros(round_micros));
                pause.holds(now, || is_alone)
            };
            assert_eq!((0..100).take_while(holds).count(), unread);
        }
        assert!(!pause.holds(now, || is_alone));
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn any_script_of_calls_and_reorderings_delivers_in_order_and_leaves_nothing(
        script in proptest::collection::vec(any::<u8>(), 0..2000),
    ) {
        super::fuzz::feed(&script);
    }
}

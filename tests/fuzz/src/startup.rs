//! MPA start-up in both roles. Whatever the peer sends:
//!
//! - a connection starts only on a frame that RFC 5044 §7.1 and RFC 6581 §9 allow, and a responder
//!   answers every such frame in kind;
//! - the outcome is the same however the stream is cut;
//! - an initiator gives up in time, and its work is flushed once.

use std::time::Duration;

use lab::peer::Startup;
use placewire::internals::{Loopback, LoopbackSettings};
use placewire::{Buffer, ErrorKind, Span, State, Work};

use crate::script::Script;

const HEADER_LEN: usize = 20;
const CRC: u8 = 0x40;
const REJECT: u8 = 0x20;
const ENHANCED: u8 = 0x10;

pub fn run(data: &[u8]) {
    let script = &mut Script(data);
    let (settings, cut) = (script.settings(), usize::from(script.byte()) + 1);
    // An initiator may try again at revision 1, and so hear a second frame.
    let frames = [(); 2].map(|()| frame(script, settings.initiator));
    let play = |cut| play(&settings, &frames, script.0, cut);
    assert_eq!(play(usize::MAX), play(cut), "the outcome depends on how the stream is cut");
}

/// Mostly with the right key and length. Never longer than it says, but it may stop short.
fn frame(script: &mut Script, is_reply: bool) -> Vec<u8> {
    let mut frame = if is_reply { Startup::reply() } else { Startup::request() };
    (frame.flags, frame.revision) = (script.byte(), script.pick(&[2, 1]));
    frame.data = script.bytes(16).to_vec();
    frame.data.resize(frame.data.len() + script.pick(&[0, 0, 4, 500, 508]), 0);
    let mut bytes = frame.bytes();
    if script.rarely() {
        let at = script.up_to(HEADER_LEN - 1);
        bytes[at..].iter_mut().zip(script.bytes(HEADER_LEN)).for_each(|(old, new)| *old = *new);
    }
    bytes.truncate(HEADER_LEN + usize::from(u16::from_be_bytes([bytes[18], bytes[19]])));
    if script.rarely() {
        bytes.truncate(script.up_to(bytes.len()));
    }
    bytes
}

/// What a whole, well-formed frame says.
struct Valid {
    flags: u8,
    revision: u8,
    /// The halves of the enhanced word.
    word: Option<[u16; 2]>,
}

fn validate(frame: &[u8], is_reply: bool) -> Option<Valid> {
    let ([key @ .., flags, revision, high, low], data) = frame.split_first_chunk::<HEADER_LEN>()?;
    let right_key = if is_reply { Startup::reply() } else { Startup::request() }.key;
    let is_whole = data.len() == usize::from(u16::from_be_bytes([*high, *low]));
    let word = match (*revision == 2 && flags & ENHANCED != 0, data) {
        (true, &[a, b, c, d, ..]) => Some([[a, b], [c, d]].map(u16::from_be_bytes)),
        (true, _) => return None,
        (false, _) => None,
    };
    (key == right_key.as_bytes() && matches!(revision, 1 | 2) && is_whole && data.len() <= 512)
        .then_some(Valid { flags: *flags, revision: *revision, word })
}

/// The state, the kind of error and the output after each frame.
type Outcome = Vec<(State, Option<ErrorKind>, Vec<u8>)>;

fn play(settings: &LoopbackSettings, frames: &[Vec<u8>; 2], rest: &[u8], cut: usize) -> Outcome {
    let mut connection = Loopback::new(*settings).unwrap();
    let remote = Span { stag: 1, offset: 0, len: 8 };
    connection.post(Work::send(Buffer::from("early")).id(0)).unwrap();
    connection.post(Work::read(Buffer::zeroed(8), remote).id(1)).unwrap();
    connection.post_receive(2, Buffer::zeroed(8)).unwrap();
    let (mut outcome, mut request) = (Outcome::new(), connection.take_output(<[u8]>::to_vec));
    for frame in frames {
        frame.chunks(cut).for_each(|chunk| connection.feed(chunk));
        let (state, output) = (connection.state(), connection.take_output(<[u8]>::to_vec));
        if settings.initiator {
            check_initiator(&validate(&request, false).expect("a valid Request"), frame, state);
        } else {
            check_responder(settings, frame, state, &output);
        }
        outcome.push((state, connection.error().map(placewire::Error::kind), output.clone()));
        if state != State::Connecting || output.is_empty() {
            break;
        }
        request = output;
    }
    connection.feed(rest);
    connection.hang_up();
    for _ in 0..8 {
        connection.take_output(|_| {});
        connection.advance(Duration::from_secs(4));
    }
    check_end(&mut connection);
    outcome
}

fn check_initiator(request: &Valid, frame: &[u8], state: State) {
    if state != State::Connected {
        return;
    }
    let reply = validate(frame, true).expect("it connected on a malformed Reply");
    assert!(reply.flags & REJECT == 0, "it connected on a rejection");
    let mode = |frame: &Valid| frame.word.map(|[first, _]| first >> 15);
    assert_eq!(mode(request), mode(&reply), "it connected in a mode that it did not ask for");
}

fn check_responder(settings: &LoopbackSettings, frame: &[u8], state: State, output: &[u8]) {
    let Some(request) = validate(frame, false) else {
        // A Request of revision 0 is told which one we speak (RFC 5044 §C.2.1).
        let is_told = frame.get(17) == Some(&0)
            && validate(output, true).is_some_and(|reply| reply.flags & REJECT != 0);
        assert!(state != State::Connected, "it took a bad Request");
        return assert!(output.is_empty() || is_told, "it answered a bad Request");
    };
    assert_eq!(state, State::Connected, "it refused a valid Request");
    let reply = validate(output, true).expect("a valid Reply, and no FPDU before the initiator's");
    assert_eq!((reply.revision, reply.flags & REJECT), (request.revision, 0));
    assert_eq!(reply.flags & CRC != 0, settings.crc || request.flags & CRC != 0);
    assert_eq!(reply.word.is_some(), request.word.is_some());
    if let (Some([ird, _]), Some([first, ord])) = (request.word, reply.word) {
        assert_eq!(ird >> 15, first >> 15, "the Reply is in another mode");
        assert!(ord & 0x3fff <= ird & 0x3fff, "its ORD is above the peer's IRD");
    }
}

fn check_end(connection: &mut Loopback) {
    // A responder without a whole Request is still its listener's to time out.
    if connection.state() == State::Idle {
        return assert!(connection.poll().is_none());
    }
    assert_eq!(connection.state(), State::Closed);
    let text = connection.error().map(ToString::to_string).unwrap_or_default();
    assert!(!text.contains(char::is_control), "the peer's bytes reached the text: {text:?}");
    let mut ids: Vec<_> = std::iter::from_fn(|| connection.poll()).map(|done| done.id()).collect();
    ids.sort_unstable();
    assert_eq!(ids, [0, 1, 2], "work did not complete exactly once");
}

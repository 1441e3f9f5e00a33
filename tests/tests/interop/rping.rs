//! Both roles of rdma-core's `rping`, on connections that the tests can inspect.

use lab::PATIENCE;
use placewire::{Buffer, Listener, Span, Work};

use crate::common::*;

/// Each Send has an address, an STag and a length.
const MESSAGE_LEN: usize = 16;

fn message(span: Span) -> Buffer {
    let Span { stag, offset, len } = span;
    [&offset.to_be_bytes()[..], &stag.to_be_bytes(), &(len as u32).to_be_bytes()].concat().into()
}

fn take_span(end: &End) -> Span {
    let bytes = end.next_buffer();
    let word = |at: usize| u32::from_be_bytes(*bytes[at..].first_chunk().unwrap());
    let offset = u64::from_be_bytes(*bytes.first_chunk().unwrap());
    Span { stag: word(8), offset, len: word(12).into() }
}

/// Sends a message, and returns the answer.
pub fn ask(end: &End, span: Span) -> Span {
    end.post_receive(0, Buffer::zeroed(MESSAGE_LEN)).unwrap();
    end.run(Work::send(message(span)));
    take_span(end)
}

/// Has the server Read a text and Write it back.
pub fn ping(side: &Side, end: &End, len: usize, seed: usize) {
    let mut text = Vec::from_iter(patterned(seed, len).iter().map(|byte| byte | 1));
    text[len - 1] = 0;
    let (source, sink) = (side.share(text.clone().into()), side.share(vec![1; len].into()));
    ask(end, source.span());
    ask(end, sink.span());
    assert!(sink.deregister()[..] == text, "the text came back changed");
}

/// Serves one client of `count` pings, to its close.
pub fn serve(side: &Side, listener: &Listener, count: usize) -> End {
    let end = side.end();
    end.post_receive(0, Buffer::zeroed(MESSAGE_LEN)).unwrap();
    // The guest may take long to start its program.
    listener.wait(5 * PATIENCE).expect("a request from siw").accept(&end, ()).unwrap();
    for _ in 0..count {
        let source = take_span(&end);
        let text = end.run_for_buffer(Work::read(Buffer::zeroed(source.len as usize), source));
        end.run(Work::write(text, ask(&end, source)));
        end.post_receive(0, Buffer::zeroed(MESSAGE_LEN)).unwrap();
        end.run(Work::send(message(source)));
    }
    end.closed();
    end
}

//! The program's own containers, used where they lie.
#![forbid(unsafe_code)]

use bytes::{Bytes, BytesMut};
use placewire::{Access, Buffer, ErrorKind, Memory, Transport};

use crate::rig::*;

const LEN: usize = 100_000;

/// With room to spare, which must not cost a move.
fn roomy(seed: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(40 * LEN);
    bytes.extend(patterned(seed, LEN));
    bytes
}

async fn goes_all_ways_in_place<M>(memory: M)
where
    M: Memory + Into<Buffer> + From<Buffer> + AsRef<[u8]>,
{
    let (near, far) = connected(Transport::Shm).await;
    let address = memory.as_ref().as_ptr();
    let check = |memory: &M, seed| {
        assert!(memory.as_ref().as_ptr() == address && memory.as_ref() == patterned(seed, LEN));
    };
    let memory = soon(near.send(memory)).await.unwrap();
    check(&memory, 0);
    assert!(next(&far).await == patterned(0, LEN));

    let source = far.register(patterned(1, LEN), Access::REMOTE_READ).unwrap();
    let memory = soon(near.read_into(memory, source.span())).await.unwrap();
    check(&memory, 1);

    let both =
        async { tokio::join!(biased; near.receive_into(memory), far.send(patterned(2, LEN))) };
    let memory = soon(both).await.0.unwrap().unwrap();
    check(&memory, 2);

    // This one has come before its buffer.
    soon(far.send(patterned(3, LEN))).await.unwrap();
    soon(near.read(source.span())).await.unwrap();
    let memory = soon(near.receive_into(memory)).await.unwrap().unwrap();
    check(&memory, 3);

    let region = near.register(memory, Access::REMOTE_WRITE).unwrap();
    soon(far.write(patterned(4, LEN), region.span())).await.unwrap();
    far.send("done").await.unwrap();
    next(&near).await;
    check(&M::from(region.deregister()), 4);
}

#[tokio::test]
async fn each_container_is_sent_received_into_and_registered_in_place() {
    goes_all_ways_in_place(roomy(0)).await;
    goes_all_ways_in_place(Bytes::from(roomy(0))).await;
    goes_all_ways_in_place(BytesMut::from(Bytes::from(roomy(0)))).await;
    goes_all_ways_in_place(Buffer::from(roomy(0))).await;
}

#[tokio::test]
async fn shared_bytes_are_sent_in_place_and_never_written() {
    let (near, far) = connected(Transport::Kernel).await;
    let shared = Bytes::from(patterned(0, LEN));
    assert_eq!(soon(near.send(shared.clone())).await.unwrap().as_ptr(), shared.as_ptr());
    assert!(next(&far).await == shared);

    let mut region = far.register(shared.clone(), Access::REMOTE_READ).unwrap();
    let refusals = [
        near.read_into(shared.clone(), region.span()).await.unwrap_err().into(),
        near.read_into(String::from("text"), region.span()).await.unwrap_err().into(),
        near.read_into(&b"text"[..], region.span()).await.unwrap_err().into(),
        far.register(shared.clone(), Access::REMOTE_ATOMIC).unwrap_err().into(),
        region.reregister(Access::REMOTE_WRITE).unwrap_err(),
    ];
    for refusal in refusals {
        assert!(
            refusal.kind() == ErrorKind::LocalProtection
                && refusal.to_string().contains("read-only")
        );
    }
    assert!(region.window(0, 1, Access::REMOTE_WRITE).is_err());
    assert!(soon(near.read(region.span())).await.unwrap()[..] == shared);

    let both = async { tokio::join!(biased; near.receive_into(shared.clone()), far.send("other")) };
    assert_eq!(soon(both).await.0.unwrap().unwrap(), "other");
    let mut half = Buffer::from(shared.clone()).split_off(LEN / 2);
    half.fill(0);
    assert!(shared == patterned(0, LEN) && half[..] == [0; LEN / 2]);
}

#[tokio::test]
async fn an_empty_vec_grows_for_a_message_and_is_refused_for_a_read() {
    let (near, far) = connected(Transport::Kernel).await;
    let both =
        async { tokio::join!(biased; near.receive_into(vec![9; 3]), far.send(patterned(0, LEN))) };
    let long = soon(both).await.0.unwrap().unwrap();
    assert!(long == patterned(0, LEN));
    let both = async { tokio::join!(biased; near.receive_into(long), far.send(b"hi")) };
    assert_eq!(soon(both).await.0.unwrap().unwrap(), b"hi");

    let region = far.register(vec![1; 8], Access::REMOTE_READ).unwrap();
    let refusal = near.read_into(Vec::with_capacity(8), region.span()).await.unwrap_err();
    assert!(refusal.to_string().contains("needs a length"), "{refusal}");
    assert_eq!(soon(near.read_into([0; 4], region.span())).await.unwrap(), [1; 4]);
}

#[test]
fn the_parts_of_a_split_buffer_outlive_each_other() {
    let mut first = Buffer::from(BytesMut::from(&b"abcdef"[..]));
    let mut second = first.split_off(2);
    let third = second.split_off(2);
    let address = third.as_ptr();
    assert_eq!(Vec::from(first), b"ab");
    assert_eq!(BytesMut::from(second), b"cd"[..]);
    let third = Bytes::from(third);
    assert!(third == "ef" && third.as_ptr() == address);
}

#[tokio::test]
async fn a_copy_that_was_only_to_be_sent_can_be_received_into() {
    let (near, far) = connected(Transport::Shm).await;
    let region = far.register(vec![0; 100], Access::REMOTE_READ).unwrap();
    let refusal = near.read_into("a rather long text", region.span()).await.unwrap_err();
    far.send("short").await.unwrap();
    soon(near.read(region.span())).await.unwrap();
    let message = near.receive_into(refusal.into_buffers().next().unwrap()).await.unwrap();
    assert_eq!(message.unwrap()[..], *b"short");
}

#[tokio::test]
async fn short_messages_that_come_before_their_buffers_show_nothing_of_each_other() {
    let (near, far) = connected(Transport::Shm).await;
    let region = far.register(vec![0; 8], Access::REMOTE_READ).unwrap();
    let mut own = Vec::with_capacity(2000);
    let address = own.as_ptr();
    for (start, len) in [100, 3, 0, 1024, 1025, 7].into_iter().enumerate() {
        far.send(patterned(start, len)).await.unwrap();
        soon(near.read(region.span())).await.unwrap();
        own = soon(near.receive_into(own)).await.unwrap().unwrap();
        assert_eq!((&own, own.as_ptr()), (&patterned(start, len), address));
    }
    far.send("x").await.unwrap();
    assert_eq!(next(&near).await, b"x");
}

//! Messages and one-sided operations, each as a future.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use placewire::{Access, Buffer, Connection, ErrorKind, Server, Span, Transport, Work};
use tokio::task::JoinSet;

use crate::rig::*;

#[tokio::test]
async fn messages_of_any_length_arrive_whole_and_then_the_close_does() {
    for transport in TRANSPORTS {
        let (near, far) = connected(transport).await;
        let lengths = [0, 1, 1500, 65_536, 3 * MIB + 1, 0, 7];
        let sending = async {
            for len in lengths {
                near.send(patterned(len, len)).await.unwrap();
            }
            near.close().await.unwrap();
        };
        let receiving = async {
            for len in lengths {
                assert!(next(&far).await == patterned(len, len), "{transport} {len}");
            }
            assert!(far.receive().await.unwrap().is_none());
        };
        soon(async { tokio::join!(sending, receiving) }).await;
        let refusal = near.send(vec![1, 2]).await.unwrap_err();
        assert_eq!(refusal.error().kind(), ErrorKind::Flushed);
        assert_eq!(refusal.into_buffers().next().unwrap()[..], [1, 2]);
        assert!(near.feed("late").await.is_err());
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn many_tasks_share_a_connection_and_each_gets_its_own_result() {
    for transport in TRANSPORTS {
        let (near, far) = connected(transport).await;
        let all = Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
        let region = far.register(vec![0; 301 * 1000], all).unwrap();
        let (near, span, mut tasks) = (Arc::new(near), region.span(), JoinSet::new());
        for task in 1..=300 {
            let near = Arc::clone(&near);
            tasks.spawn(async move {
                let own = span.slice(task as u64 * 1000, 1000);
                for turn in 0..10 {
                    let written = near.write(patterned(task + turn, 1000), own).await.unwrap();
                    assert!(near.read(own).await.unwrap()[..] == written[..]);
                    near.fetch_add(span, 1).await.unwrap();
                }
            });
        }
        soon(tasks.join_all()).await;
        assert_eq!(near.compare_swap(span, 3000, 5).await.unwrap(), 3000);
        assert_eq!(near.fetch_add(span, 0).await.unwrap(), 5);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn of_many_receivers_exactly_one_gets_each_message() {
    for transport in TRANSPORTS {
        let (near, far) = connected(transport).await;
        let (far, mut tasks) = (Arc::new(far), JoinSet::new());
        for _ in 0..20 {
            let far = Arc::clone(&far);
            tasks.spawn(async move {
                let mut numbers = Vec::new();
                while let Some(message) = far.receive().await.unwrap() {
                    numbers.push(u32::from_le_bytes(*message.first_chunk().unwrap()));
                }
                numbers
            });
        }
        for number in 0..20_000u32 {
            soon(near.feed(number.to_le_bytes())).await.unwrap();
        }
        soon(near.close()).await.unwrap();
        let mut numbers = soon(tasks.join_all()).await.concat();
        numbers.sort();
        assert!(numbers.into_iter().eq(0..20_000), "{transport}");
    }
}

#[tokio::test]
async fn a_peer_that_does_not_receive_holds_the_sender_back_and_loses_nothing() {
    for transport in TRANSPORTS {
        let settings = builder(transport).receive_wait(Duration::from_millis(10));
        let (near, far) = Ends::new(settings).await.connect().await;
        let (sent, count) = (AtomicUsize::new(0), 1000);
        let sending = async {
            for number in 0..count {
                near.feed(vec![number as u8; 100_000]).await.unwrap();
                sent.fetch_add(1, SeqCst);
            }
            near.close().await.unwrap();
        };
        let receiving = async {
            tokio::time::sleep(Duration::from_millis(300)).await;
            assert!(far.info().bytes_received < 2 * MIB as u64 && sent.load(SeqCst) < count / 2);
            for number in 0..count {
                assert!(next(&far).await == vec![number as u8; 100_000]);
            }
        };
        soon(async { tokio::join!(sending, receiving) }).await;
    }
}

#[tokio::test]
async fn messages_outlast_their_senders_close() {
    for transport in TRANSPORTS {
        let (near, far) = connected(transport).await;
        // More than the inbox takes, and less than the transport does beside it.
        for number in 0..5000u32 {
            soon(near.send(number.to_le_bytes())).await.unwrap();
        }
        soon(near.close()).await.unwrap();
        soon(far.close()).await.unwrap();
        for number in 0..5000u32 {
            assert_eq!(next(&far).await, number.to_le_bytes());
        }
        assert!(soon(far.receive()).await.unwrap().is_none());
    }
}

#[tokio::test]
async fn a_message_above_the_limit_ends_its_connection_and_no_other() {
    for transport in TRANSPORTS {
        let ends = Ends::new(builder(transport).max_message(100_000)).await;
        let ((near, far), (other, other_far)) = (ends.connect().await, ends.connect().await);
        near.send(vec![1; 100_000]).await.unwrap();
        drop(near.send(vec![2; 100_001]).await);
        assert_eq!(next(&far).await.len(), 100_000);
        let error = soon(far.receive()).await.unwrap_err();
        assert!(error.to_string().contains("max_message"), "{error}");
        assert_eq!(soon(near.closed()).await.unwrap_err().kind(), ErrorKind::TerminateReceived);
        let huge = Span { stag: 1, offset: 0, len: u64::MAX };
        assert_eq!(other.read(huge).await.unwrap_err().kind(), ErrorKind::LimitReached);
        other.send("still here").await.unwrap();
        assert_eq!(next(&other_far).await, b"still here");
    }
}

#[tokio::test]
async fn a_connections_memory_is_its_peers_alone_and_the_servers_is_everyones() {
    let ends = Ends::new(builder(Transport::Kernel)).await;
    let ((first, far), (second, _far)) = (ends.connect().await, ends.connect().await);
    let own = far.register(b"own".to_vec(), Access::REMOTE_READ).unwrap();
    let public = ends.server.domain().register("public".into(), Access::REMOTE_READ).unwrap();
    assert_eq!(soon(second.read(public.span())).await.unwrap()[..], *b"public");
    assert_eq!(
        soon(second.read(own.span())).await.unwrap_err().kind(),
        ErrorKind::TerminateReceived
    );
    assert_eq!(soon(first.read(own.span())).await.unwrap()[..], *b"own");
}

#[tokio::test]
async fn any_work_can_be_awaited_and_immediate_data_is_a_message() {
    let (near, far) = connected(Transport::Shm).await;
    let region = far.register(vec![0; 4], Access::REMOTE_WRITE).unwrap();
    let pieces = [Buffer::from("ab"), Buffer::from("cd")];
    let work = Work::write(pieces, region.span()).with_immediate(7).signalled(false);
    assert_eq!(soon(near.run(work)).await.unwrap().into_buffers().count(), 2);
    assert_eq!(next(&far).await, 7u64.to_be_bytes());
    assert_eq!(region.deregister()[..], *b"abcd");
}

#[tokio::test]
async fn an_address_may_be_a_name_and_a_bad_one_names_its_fault() {
    let server = Server::bind("localhost:0").await.unwrap();
    let name = format!(" localhost:{} ", server.address().port());
    soon(async { tokio::try_join!(Connection::connect(&name), server.accept()) }).await.unwrap();
    drop(server);
    assert_eq!(soon(Connection::connect(name)).await.unwrap_err().kind(), ErrorKind::Refused);
    let error = Connection::connect("localhost").await.unwrap_err();
    assert!(error.to_string().contains("needs a port"), "{error}");
}

#[tokio::test]
async fn it_works_with_no_background_thread() {
    let ends = Ends::new(builder(Transport::Kernel).background(false)).await;
    let (near, far) = ends.connect().await;
    let (sent, got) = soon(async { tokio::join!(near.send(vec![7; 9 * MIB]), next(&far)) }).await;
    assert!(sent.unwrap() == got);
}

/// The runtime's one thread is blocked, with the engine's driver on it.
#[tokio::test]
async fn a_blocked_runtime_still_sends_and_serves_reads() {
    let (near, far) = connected(Transport::Kernel).await;
    let region = far.register(b"here".to_vec(), Access::REMOTE_READ).unwrap();
    far.send("wakes the driver").await.unwrap();
    far.feed("waits for a round").await.unwrap();
    let reader = std::thread::spawn(move || {
        let exchange = async {
            near.receive().await.unwrap();
            assert_eq!(near.receive().await.unwrap().unwrap()[..], *b"waits for a round");
            near.read(region.span()).await.unwrap()
        };
        // No runtime at all.
        let mut exchange = std::pin::pin!(exchange);
        lab::wait_for("the Read", || {
            match exchange.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(bytes) => Some(bytes),
                Poll::Pending => None,
            }
        })
    });
    assert_eq!(reader.join().unwrap()[..], *b"here");
}

#[tokio::test]
async fn a_message_that_was_fed_too_late_fails_the_close() {
    let (near, far) = connected(Transport::Kernel).await;
    // The peer holds these back, which keeps the connection from closing.
    let early = async {
        let sends = (0..4).map(|_| Box::pin(near.send(vec![0; 8 * MIB])));
        let mut sends = Vec::from_iter(sends);
        let context = &mut Context::from_waker(Waker::noop());
        sends.iter_mut().for_each(|send| drop(send.as_mut().poll(context)));
        near.close().await
    };
    let late = async {
        near.feed("too late").await.unwrap();
        while far.receive().await.unwrap().is_some() {}
    };
    let (closed, ()) = soon(async { tokio::join!(biased; early, late) }).await;
    assert_eq!(closed.unwrap_err().kind(), ErrorKind::Flushed);
}

#[tokio::test]
async fn what_was_sent_reaches_a_reader_that_is_slower_than_the_timeout() {
    let timeout = Duration::from_millis(300);
    let ends =
        Ends::new(builder(Transport::Kernel).timeout(timeout).wait_for_stopped_peers(true)).await;
    let ((near, far), mut sent) = (ends.connect().await, 0);
    while tokio::time::timeout(timeout, near.send(vec![1; 50_000])).await.is_ok() {
        sent += 1;
    }
    drop(near);
    lab::wait_until("the sender to let go", || ends.endpoint.counters().connections == 0);
    for _ in 0..sent {
        assert_eq!(next(&far).await.len(), 50_000);
    }
}

/// Enough of them for the kernel's sockets to be read and written in batches.
#[tokio::test]
async fn many_connections_keep_their_messages_apart_and_one_that_ends_harms_none() {
    let (ends, mut tasks) = (Ends::new(builder(Transport::Kernel)).await, JoinSet::new());
    let mut connections = Vec::new();
    for _ in 0..100 {
        connections.push(ends.connect().await);
    }
    for (number, (near, far)) in connections.into_iter().enumerate() {
        tasks.spawn(async move {
            while let Some(message) = far.receive().await.unwrap() {
                far.send(message).await.unwrap();
            }
        });
        tasks.spawn(async move {
            // Around the length of a batch's room, with its framing.
            for len in
                (0..number).map(|turn| [turn, 2000 + turn, 64, 70_000 * (turn % 2)][turn % 4])
            {
                let sent = near.send(patterned(number + len, len)).await.unwrap();
                assert!(next(&near).await == sent);
            }
        });
    }
    soon(tasks.join_all()).await;
}

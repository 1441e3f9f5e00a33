//! Each future is dropped at each of its waits, beside a task that has to go on unharmed.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use placewire::{Access, Buffer, Connection, Transport, Work};

use crate::rig::*;

/// Where a future is dropped.
#[derive(Clone, Copy, Debug)]
enum Point {
    /// At once, when it has had to wait so often.
    Waiting(usize),
    /// When it has been woken from that wait, and not polled again.
    Woken(usize),
}

const POINTS: [Point; 6] = [
    Point::Waiting(1),
    Point::Woken(1),
    Point::Waiting(2),
    Point::Woken(2),
    Point::Waiting(3),
    Point::Woken(3),
];

/// `None` if it was dropped. Nothing else may share its task, whose wake-ups it counts.
async fn until<T>(point: Point, future: impl Future<Output = T>) -> Option<T> {
    let (mut future, mut waits) = (pin!(future), 0);
    let polls = poll_fn(|context| {
        if matches!(point, Point::Woken(count) if count == waits) {
            return Poll::Ready(None);
        }
        let found = future.as_mut().poll(context).map(Some);
        waits += 1;
        let is_due = found.is_pending() && matches!(point, Point::Waiting(count) if count == waits);
        if is_due { Poll::Ready(None) } else { found }
    });
    soon(polls).await
}

/// The one buffer that was left behind.
async fn reclaimed(connection: &Connection) -> Buffer {
    loop {
        let mut left = connection.reclaim();
        if let Some(buffer) = left.next() {
            assert!(left.next().is_none());
            return buffer;
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

#[tokio::test]
async fn a_dropped_operation_runs_to_its_end_and_leaves_its_buffer() {
    for transport in TRANSPORTS {
        let (near, far) = connected(transport).await;
        let (near, far) = (Arc::new(near), Arc::new(far));
        let all = Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
        let [target, counter, fixed] = [vec![0; 2 * MIB], vec![0; 8], patterned(9, 5000)]
            .map(|it| far.register(it, all).unwrap());
        let (span, reader) = (target.span(), Arc::clone(&near));
        let bystander = tokio::spawn(async move {
            let mut reads = 0;
            while let Ok(bytes) = reader.read(fixed.span()).await {
                assert!(bytes[..] == patterned(9, 5000));
                reads += 1;
            }
            reads
        });
        let mut dropped = [0; 5];
        for (seed, point) in POINTS.into_iter().enumerate() {
            let bytes = patterned(seed, 2 * MIB);
            for (kind, count) in dropped.iter_mut().enumerate() {
                let own = Buffer::from(if kind == 1 { vec![0; 2 * MIB] } else { bytes.clone() });
                let address = own.as_ptr();
                let first = |it: placewire::Completion| it.into_buffers().next().unwrap();
                let ended = match kind {
                    0 => until(point, near.write(own, span)).await,
                    1 => until(point, near.read_into(own, span)).await,
                    2 => until(point, near.send(own)).await,
                    3 => until(point, near.run(Work::send(own))).await.map(|it| it.map(first)),
                    // It frees the buffer unless it is dropped.
                    _ => {
                        until(point, near.feed(own)).await.map(|it| it.map(|()| Buffer::default()))
                    }
                };
                *count += usize::from(ended.is_none());
                if kind >= 2 {
                    assert!(next(&far).await == bytes);
                }
                let back = match ended {
                    Some(_) if kind == 4 => continue,
                    Some(ended) => ended.unwrap(),
                    None => soon(reclaimed(&near)).await,
                };
                assert!(
                    back.as_ptr() == address && back[..] == bytes,
                    "{transport} {point:?} {kind}"
                );
            }
            if until(point, near.read(span)).await.is_none() {
                assert!(soon(reclaimed(&near)).await[..] == bytes);
            }
            until(point, near.fetch_add(counter.span(), 1)).await;
            until(
                point,
                near.compare_swap(counter.span(), 2 * seed as u64 + 1, 2 * seed as u64 + 2),
            )
            .await;
            assert_eq!(near.fetch_add(counter.span(), 0).await.unwrap(), 2 * seed as u64 + 2);
        }
        assert!(dropped.iter().all(|&count| count >= 2), "{dropped:?}");
        assert_eq!(near.reclaim().count(), 0);
        assert!(!bystander.is_finished());
        until(Point::Waiting(1), near.close()).await;
        soon(far.closed()).await.unwrap();
        assert!(soon(bystander).await.unwrap() > 0);
    }
}

#[tokio::test]
async fn a_dropped_receive_takes_no_message_and_passes_its_turn_on() {
    for transport in TRANSPORTS {
        let (near, far) = connected(transport).await;
        let far = Arc::new(far);
        for (point, brings_a_buffer) in POINTS[..2].iter().flat_map(|&it| [(it, false), (it, true)])
        {
            let (first, second) = (Arc::clone(&far), Arc::clone(&far));
            let own = Vec::with_capacity(MIB);
            let address = own.as_ptr();
            // The dropped one is first in line, so it is the one that the message wakes.
            let dropped = tokio::spawn(async move {
                match brings_a_buffer {
                    true => until(point, first.receive_into(own)).await.is_none(),
                    false => until(point, first.receive()).await.is_none(),
                }
            });
            let other = tokio::spawn(async move { next(&second).await });
            tokio::task::yield_now().await;
            soon(near.send(patterned(1, MIB))).await.unwrap();
            assert!(soon(dropped).await.unwrap());
            let message = soon(other).await.unwrap();
            assert!(message == patterned(1, MIB));
            let left = far.reclaim().next();
            let is_found =
                message.as_ptr() == address || left.is_some_and(|it| it.as_ptr() == address);
            assert!(is_found || !brings_a_buffer, "{transport} {point:?}");
        }
    }
}

#[tokio::test]
async fn a_dropped_accept_loses_no_client_and_a_dropped_connect_leaves_nothing() {
    for transport in TRANSPORTS {
        let ends = Ends::new(builder(transport)).await;
        let address = ends.server.address();
        for point in &POINTS[..2] {
            let endpoint = ends.endpoint.clone();
            let client = tokio::spawn(async move { endpoint.connect(address).await });
            assert!(until(*point, ends.server.accept()).await.is_none());
            let far = soon(ends.server.accept()).await.unwrap();
            soon(client).await.unwrap().unwrap().send("hello").await.unwrap();
            assert_eq!(next(&far).await, b"hello");
        }
        assert!(until(Point::Waiting(1), ends.endpoint.connect(address)).await.is_none());
        assert_eq!(ends.endpoint.counters().queue_pairs, 0);
        let accepted = tokio::spawn(async move {
            loop {
                // The one that left may have been accepted too.
                if let Ok(Some(message)) = ends.server.accept().await.unwrap().receive().await {
                    return message;
                }
            }
        });
        soon(ends.endpoint.connect(address)).await.unwrap().send("next").await.unwrap();
        assert_eq!(soon(accepted).await.unwrap()[..], *b"next");
    }
}

#[tokio::test]
async fn what_nobody_reclaims_is_limited() {
    let (near, far) = connected(Transport::Kernel).await;
    let region = far.register(vec![0; 8], Access::REMOTE_READ).unwrap();
    for _ in 0..3000 {
        assert!(until(Point::Waiting(1), near.read(region.span())).await.is_none());
    }
    soon(near.read(region.span())).await.unwrap();
    assert_eq!(near.reclaim().count(), 1024);
}

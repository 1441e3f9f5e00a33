//! The waits of the verbs, as futures.

use std::pin::{Pin, pin};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use placewire::{
    Access, Buffer, CompletionQueue, Endpoint, ErrorKind, Event, Listener, ProtectionDomain,
    QueuePair, Work,
};
use tokio::task::JoinSet;

use crate::rig::{PATIENCE, soon};

struct End {
    domain: ProtectionDomain,
    completions: CompletionQueue,
    pair: QueuePair,
}

fn end(endpoint: &Endpoint) -> End {
    let (domain, completions) =
        (endpoint.protection_domain(), endpoint.completion_queue(64).unwrap());
    End { pair: domain.queue_pair(&completions).unwrap(), domain, completions }
}

fn open() -> Endpoint {
    Endpoint::builder().timeout(2 * PATIENCE).receive_wait(PATIENCE).open().unwrap()
}

fn listen(endpoint: &Endpoint) -> Listener {
    endpoint.listen("127.0.0.1:0".parse().unwrap()).unwrap()
}

async fn connected(near: &Endpoint, far: &Endpoint) -> (End, End) {
    let (client, server, listener) = (end(near), end(far), listen(far));
    let accepting = async { listener.wait_async().await.accept(&server.pair, ()) };
    let connecting = client.pair.connect_async(listener.address(), ());
    soon(async { tokio::try_join!(connecting, accepting) }).await.unwrap();
    (client, server)
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

/// Polls a future once, and returns the count of its wake-ups.
#[track_caller]
fn start(future: Pin<&mut impl Future>) -> Arc<Wakes> {
    let wakes = Arc::<Wakes>::default();
    let waker = Waker::from(Arc::clone(&wakes));
    assert!(future.poll(&mut Context::from_waker(&waker)).is_pending());
    wakes
}

/// Drops a future at the worst time: after it was woken, and before it looks.
async fn drop_when_woken(future: impl Future, cause: impl FnOnce()) {
    let future = pin!(future);
    let wakes = start(future);
    cause();
    soon(async {
        while wakes.0.load(SeqCst) == 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_dropped_wait_leaves_the_completion_and_its_buffer() {
    let (client, server) = connected(&open(), &open()).await;
    let buffer = Buffer::zeroed(5);
    let address = buffer.as_ptr();
    server.pair.post_receive(7, buffer).unwrap();
    let send = || client.pair.post(Work::send(Buffer::from("hello"))).unwrap();
    drop_when_woken(server.completions.wait_async(), send).await;
    let completion = soon(server.completions.wait_async()).await;
    assert_eq!(completion.id(), 7);
    let buffer = completion.into_buffers().next().unwrap();
    assert_eq!((&buffer[..], buffer.as_ptr()), (&b"hello"[..], address));
}

#[tokio::test]
async fn dropped_waits_leave_the_request_the_event_and_the_connection() {
    let (near, far) = (open(), open());
    let (client, server, listener) = (end(&near), end(&far), listen(&far));
    let events = near.event_queue().unwrap();
    let give_up = || drop(start(pin!(client.pair.connect_async(listener.address(), b"hi"))));
    drop_when_woken(listener.wait_async(), give_up).await;
    let request = soon(listener.wait_async()).await;
    assert_eq!(request.info().private_data, b"hi");

    drop_when_woken(events.wait_async(), || request.accept(&server.pair, b"ho").unwrap()).await;
    assert_eq!(soon(events.wait_async()).await, Event::Connected(client.pair.id()));
    assert_eq!(soon(client.pair.wait_connected_async()).await.unwrap().private_data, b"ho");

    drop_when_woken(server.pair.wait_closed_async(), || client.pair.disconnect()).await;
    soon(server.pair.wait_closed_async()).await.unwrap();
}

#[tokio::test]
async fn a_waiter_that_is_dropped_does_not_take_the_wake_up_from_another() {
    let endpoint = open();
    let (own, other) = (end(&endpoint), end(&endpoint));
    let mut waits = [&own, &own, &own, &other].map(|end| Box::pin(end.completions.wait_async()));
    let wakes = waits.each_mut().map(|wait| start(wait.as_mut()));
    let [_first, _second, dropped, _unconcerned] = waits;
    drop(dropped);
    assert_eq!(Arc::strong_count(&wakes[2]), 1, "the dropped future's waker was kept");
    own.pair.post_receive(0, Buffer::zeroed(1)).unwrap();
    own.pair.abort();
    assert_eq!(wakes.map(|wakes| wakes.0.load(SeqCst)), [1, 1, 0, 0]);
}

#[tokio::test]
async fn an_aborted_task_ends_its_connection_in_the_middle_of_a_read() {
    const LEN: usize = 64 << 20;
    let near = open();
    // The far end moves only when this test polls it, so the Read cannot finish.
    let far = Endpoint::builder().background(false).timeout(PATIENCE).open().unwrap();
    let (client, server) = connected(&near, &far).await;
    let region = server.domain.register(Buffer::zeroed(LEN), Access::REMOTE_READ).unwrap();
    client.pair.post(Work::read(Buffer::zeroed(LEN), region.span())).unwrap();
    while client.pair.info().unwrap().bytes_received == 0 {
        far.progress();
    }
    let task = tokio::spawn(async move {
        let client = client;
        client.completions.wait_async().await
    });
    tokio::task::yield_now().await;
    task.abort();
    assert!(task.await.unwrap_err().is_cancelled());
    assert_eq!(near.counters().queue_pairs, 0);
    let _ = soon(server.pair.wait_closed_async()).await;
}

#[tokio::test]
async fn failures_reach_the_task_that_waits() {
    let (near, far) = (open(), open());
    let (client, listener) = (end(&near), listen(&far));
    client.pair.post_receive(0, Buffer::from("kept")).unwrap();
    let all = async {
        tokio::join!(
            client.pair.connect_async(listener.address(), ()),
            client.pair.wait_closed_async(),
            client.completions.wait_async(),
            async { listener.wait_async().await.reject(b"no").unwrap() },
        )
    };
    let (connecting, closing, flushed, ()) = soon(all).await;
    assert_eq!(connecting.unwrap_err().private_data(), Some(&b"no"[..]));
    assert_eq!(closing.unwrap_err().kind(), ErrorKind::Rejected);
    assert_eq!(flushed.result().unwrap_err().kind(), ErrorKind::Flushed);
    assert_eq!(&flushed.into_buffers().next().unwrap()[..], b"kept");
}

#[tokio::test]
async fn a_task_whose_completions_are_always_ready_lets_others_run() {
    let end = end(&open());
    end.pair.abort();
    let other = tokio::spawn(async {});
    for _ in 0..1000 {
        end.pair.post(Work::send(())).unwrap();
        end.completions.wait_async().await;
    }
    assert!(other.is_finished());
}

/// Each wait that is not over at once is given up, and begun again.
async fn echo_with_cancellations(end: End, serves: bool) {
    for round in 0..100_u64 {
        let send = || end.pair.post(Work::immediate(round).signalled(false)).unwrap();
        end.pair.post_receive(round, ()).unwrap();
        if !serves {
            send();
        }
        let received = tokio::select! {
            received = end.completions.wait_async() => received,
            () = tokio::task::yield_now() => end.completions.wait_async().await,
        };
        assert_eq!((received.id(), received.value()), (round, Some(round)));
        if serves {
            send();
        }
    }
    end.pair.disconnect();
    end.pair.wait_closed_async().await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn many_tasks_lose_nothing_with_or_without_the_background_thread() {
    for background in [true, false] {
        let open = || Endpoint::builder().background(background).timeout(PATIENCE).open().unwrap();
        let (near, far) = (open(), open());
        let mut tasks = JoinSet::new();
        for _ in 0..20 {
            let (client, server) = connected(&near, &far).await;
            tasks.spawn(soon(echo_with_cancellations(client, false)));
            tasks.spawn(soon(echo_with_cancellations(server, true)));
        }
        tasks.join_all().await;
    }
}

#[test]
fn the_futures_can_move_between_threads() {
    fn is_send(_: impl Send) {}
    let endpoint = open();
    let (End { completions, pair, .. }, listener) = (end(&endpoint), listen(&endpoint));
    is_send((completions.wait_async(), listener.wait_async()));
    is_send(endpoint.event_queue().unwrap().wait_async());
    is_send((pair.connect_async(listener.address(), ()), pair.wait_closed_async()));
}

/// A task as simple executors have them: its waker owns it, and waking it polls it.
struct Task(Mutex<Option<Pin<Box<dyn Future<Output = ()> + Send>>>>);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        let waker = Waker::from(Arc::clone(&self));
        let mut context = Context::from_waker(&waker);
        self.0.lock().unwrap().take_if(|future| future.as_mut().poll(&mut context).is_ready());
    }
}

#[test]
fn a_waker_may_use_the_endpoint_and_drop_its_last_handle() {
    // The request arrives on the background thread, and then on one that waits for something else.
    for is_blocked in [false, true] {
        let endpoint = open();
        let listener = listen(&endpoint);
        let address = listener.address();
        if is_blocked {
            let idle = endpoint.completion_queue(1).unwrap();
            std::thread::spawn(move || idle.wait(2 * PATIENCE));
            std::thread::sleep(Duration::from_millis(100));
        }
        drop(endpoint);
        let (done, finished) = std::sync::mpsc::channel();
        let task = async move {
            drop(listener.wait_async().await);
            drop(listener);
            done.send(()).unwrap();
        };
        Arc::new(Task(Mutex::new(Some(Box::pin(task))))).wake();
        let rejected = std::thread::spawn(move || end(&open()).pair.connect(address, ()));
        finished.recv_timeout(PATIENCE).unwrap();
        assert_eq!(rejected.join().unwrap().unwrap_err().kind(), ErrorKind::Rejected);
    }
}

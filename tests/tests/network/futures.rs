//! The futures between two hosts.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use lab::peer::{Carrier, Peer, Segment, Startup};
use lab::{Bridge, Host, Link, PATIENCE, Pair};
use placewire::{
    Access, Buffer, Connection, Endpoint, ErrorKind, MappedFile, Server, Span, Transport, Work,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::common::*;

on_each_transport!(
    tasks_share_a_lossy_connection_while_others_give_up,
    an_async_stream_talks_to_the_kernel,
);

/// Runs it on a runtime of its own, in `host`.
fn run<T: Send>(host: &Host, future: impl Future<Output = T> + Send) -> T {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    host.run(|| runtime().block_on(async { timeout(PATIENCE, future).await }).unwrap())
}

fn bind(host: &Host, transport: Transport) -> Server {
    run(host, async { builder(transport).open()?.bind("192.0.2.2:0").await }).unwrap()
}

fn connected(a: &Host, b: &Host, transport: Transport) -> (Connection, Connection) {
    let server = bind(b, transport);
    let address = server.address();
    std::thread::scope(|scope| {
        let far = scope.spawn(|| run(b, server.accept()));
        let near = run(a, async { builder(transport).open()?.connect(address).await });
        (near.unwrap(), far.join().unwrap().unwrap())
    })
}

fn tasks_share_a_lossy_connection_while_others_give_up(transport: Transport) {
    let net = Bridge::new(Link::default());
    let (near, far) = connected(&net.a, &net.b, transport);
    assert_eq!(near.info().transport.transport(), transport);
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&patterned(0, 4 * MIB)).unwrap();
    let region = far.register_file(&MappedFile::new(&file).unwrap(), Access::REMOTE_READ).unwrap();
    let (near, span) = (Arc::new(near), region.span());
    net.lose_percent(1.0);
    run(&net.a, async {
        let mut tasks = JoinSet::new();
        for task in 0..16 {
            let (near, start) = (Arc::clone(&near), task * 100_001);
            tasks.spawn(async move {
                let own = span.slice(start as u64, 300_000);
                drop(timeout(Duration::from_micros(100), near.read(own)).await);
                let bytes = near.read(own).await.unwrap();
                check(start, &bytes);
                near.send(bytes).await.unwrap();
            });
        }
        for _ in 0..16 {
            assert_eq!(far.receive().await.unwrap().unwrap().len(), 300_000);
        }
        tasks.join_all().await;
        near.close().await.unwrap();
    });
}

#[test]
fn a_bypassed_send_returns_only_once_the_peer_has_it() {
    let net = Bridge::new(Link::default());
    let (near, far) = connected(&net.a, &net.b, Transport::Auto);
    net.cut();
    run(&net.a, async {
        near.feed("fed").await.unwrap();
        let mut sending = std::pin::pin!(near.send("sent"));
        assert!(timeout(Duration::from_millis(200), &mut sending).await.is_err());
        net.heal();
        sending.await.unwrap();
        assert_eq!(far.receive().await.unwrap().unwrap()[..], *b"fed");
        assert_eq!(far.receive().await.unwrap().unwrap()[..], *b"sent");
    });
}

#[test]
fn a_peer_cannot_make_a_message_hold_more_memory_than_it_has_bytes() {
    let begun = Segment::send(2, &[7; 1000]).not_last();
    is_refused(&[begun.clone().advanced(60 << 20)]);
    is_refused(&[begun, Segment::send(2, b"")]);
}

fn is_refused(segments: &[Segment]) {
    let net = Pair::new(Link::default());
    let server = bind(&net.b, Transport::Kernel);
    let mut peer = Peer::connect(&net.a, server.address());
    peer.send_startup(&Startup::request().enhanced(1, 1));
    let connection = run(&net.b, server.accept()).unwrap();
    let _ = peer.recv_startup();
    peer.send(Segment::send(1, b"first"));
    segments.iter().for_each(|segment| peer.send(segment.clone()));
    assert_eq!(run(&net.b, connection.receive()).unwrap().unwrap()[..], *b"first");
    assert_eq!(run(&net.b, connection.receive()).unwrap_err().kind(), ErrorKind::TerminateSent);
}

fn an_async_stream_talks_to_the_kernel(transport: Transport) {
    let net = Pair::new(Link::default());
    let listener = net.b.run(|| TcpListener::bind("192.0.2.2:7000")).unwrap();
    let echo = net.b.thread(move || {
        let (mut socket, mut bytes) = (listener.accept().unwrap().0, Vec::new());
        socket.read_to_end(&mut bytes).and_then(|_| socket.write_all(&bytes)).unwrap();
    });
    let echoed = run(&net.a, async {
        let endpoint = builder(transport).open().unwrap();
        let (mut stream, mut echoed) =
            (endpoint.connect_stream_async("192.0.2.2:7000").await?, Vec::new());
        AsyncWriteExt::write_all(&mut stream, &patterned(0, 8 * MIB)).await?;
        AsyncWriteExt::shutdown(&mut stream).await?;
        AsyncReadExt::read_to_end(&mut stream, &mut echoed).await.map(|_| echoed)
    });
    echo.join().unwrap();
    assert!(echoed.unwrap()[..] == patterned(0, 8 * MIB)[..]);
}

#[tokio::test]
async fn futures_are_woken_over_packet() {
    let net = Pair::new(Link::default());
    let [near, far] = [&net.a, &net.b].map(|host| host.run(|| Endpoint::new().unwrap()));
    let listener = net.b.run(|| far.listen((net.b.v4, 7000).into()).unwrap());
    let completions = near.completion_queue(1).unwrap();
    let client = near.protection_domain().queue_pair(&completions).unwrap();
    net.a.run(|| client.start_connect(listener.address(), ()).unwrap());
    let serving = async {
        let domain = far.protection_domain();
        let region = domain.register(vec![7; 1 << 20].into(), Access::REMOTE_READ)?;
        let server = domain.queue_pair(&far.completion_queue(1)?)?;
        listener.wait_async().await.accept(&server, region.span().to_bytes())?;
        server.wait_closed_async().await
    };
    let reading = async {
        let info = client.wait_connected_async().await?;
        assert_eq!(info.transport.transport(), Transport::Packet);
        client.post(Work::read(Buffer::zeroed(1 << 20), Span::from_bytes(&info.private_data)?))?;
        let completion = completions.wait_async().await;
        client.disconnect();
        completion.result().map(|()| completion.into_buffers().next().unwrap())
    };
    let both = tokio::time::timeout(PATIENCE, async { tokio::try_join!(serving, reading) });
    assert!(both.await.unwrap().unwrap().1.iter().all(|&byte| byte == 7));
}

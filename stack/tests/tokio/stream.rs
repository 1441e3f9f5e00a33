//! `Stream` as `AsyncRead` and `AsyncWrite`, against tokio's own.

use placewire::{ErrorKind, Transport};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::rig::*;

async fn echo(stream: impl AsyncRead + AsyncWrite) {
    let (mut input, mut output) = tokio::io::split(stream);
    tokio::io::copy(&mut input, &mut output).await.unwrap();
    output.shutdown().await.unwrap();
}

/// The two directions have a task each, and more bytes than any buffer takes.
async fn check_echo(stream: impl AsyncRead + AsyncWrite + Send + 'static) {
    let ((mut input, mut output), mut echoed) = (tokio::io::split(stream), Vec::new());
    let writer = tokio::spawn(async move {
        output.write_all(&patterned(0, 20 * MIB)).await.unwrap();
        output.shutdown().await.unwrap();
        assert_eq!(output.write(b"late").await.unwrap_err().kind(), std::io::ErrorKind::BrokenPipe);
    });
    input.read_to_end(&mut echoed).await.unwrap();
    writer.await.unwrap();
    assert!(echoed == patterned(0, 20 * MIB));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_stream_talks_to_a_socket_in_both_roles() {
    let endpoint = builder(Transport::Auto).open().unwrap();
    let theirs = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let stream = soon(endpoint.connect_stream_async(theirs.local_addr().unwrap())).await.unwrap();
    let accepted = theirs.accept().await.unwrap().0;
    soon(async { tokio::join!(check_echo(stream), echo(accepted)) }).await;

    let ours = endpoint.listen_stream("127.0.0.1:0".parse().unwrap()).unwrap();
    let socket = TcpStream::connect(ours.address()).await.unwrap();
    soon(async {
        tokio::join!(check_echo(socket), async { echo(ours.accept_async().await).await })
    })
    .await;
}

#[tokio::test]
async fn a_reset_wakes_a_reader_and_a_refusal_is_told() {
    let endpoint = builder(Transport::Auto).open().unwrap();
    let theirs = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = theirs.local_addr().unwrap();
    let mut stream = soon(endpoint.connect_stream_async(address)).await.unwrap();
    let reset = async move {
        socket2::SockRef::from(&theirs.accept().await.unwrap().0)
            .set_linger(Some(Default::default()))
            .unwrap()
    };
    let (read, ()) = soon(async { tokio::join!(stream.read_u8(), reset) }).await;
    assert_eq!(read.unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
    assert_eq!(
        soon(endpoint.connect_stream_async(address)).await.unwrap_err().kind(),
        ErrorKind::Refused
    );
}

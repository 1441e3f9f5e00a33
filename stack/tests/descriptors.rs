//! A process that runs out of descriptors. It lowers the limit, so it needs a process to itself.

use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use placewire::Endpoint;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[test]
fn silent_peers_that_use_up_the_descriptors_make_way_for_a_real_one() {
    let endpoint =
        Endpoint::builder().background(false).timeout(Duration::from_secs(600)).open().unwrap();
    let listener = endpoint.listen("127.0.0.1:0".parse::<SocketAddr>().unwrap()).unwrap();
    let mut peers: Vec<_> =
        (0..100).map(|_| TcpStream::connect(listener.address()).unwrap()).collect();
    std::io::Write::write_all(&mut peers[99], b"MPA ID Req Frame\x40\x01\0\x02hi").unwrap();
    let open = std::fs::read_dir("/proc/self/fd").unwrap().count() as u64;
    setrlimit(Resource::Nofile, Rlimit { current: Some(open + 10), ..getrlimit(Resource::Nofile) })
        .unwrap();
    let request = listener.wait(Duration::from_secs(20)).expect("the real peer was kept out");
    assert_eq!(request.info().private_data, b"hi");
    request.reject(()).unwrap();
    drop(peers);
}

//! `placewire stat`. Each test names its own processes, since other tests run beside it.

use std::io::{IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use lab::{
    Bridge, Command, Host, Link, Output, Pair, Process, Signal, TwoLinks, placewire,
    prometheus_samples, wait_for, wait_until,
};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::thread::{Uid, set_thread_uid};
use serde_json::{Value, json};

use crate::rig::*;

fn stat(host: &Host, process: &Process) -> Command {
    program(host, &format!("stat {}", process.id()))
}

/// Asks until the process's one endpoint is as `wanted`, since a busy machine may delay an answer.
#[track_caller]
fn endpoint(host: &Host, process: &Process, wanted: impl Fn(&Value) -> bool) -> Value {
    wait_for("the endpoint", || {
        assert!(process.is_running(), "{process}");
        let answer = stat(host, process).arg("--json").output().json();
        answer["endpoints"].get(0).filter(|endpoint| wanted(endpoint)).cloned()
    })
}

fn has_traffic(endpoint: &Value) -> bool {
    endpoint["connections"][0]["bytes_received"].as_u64() > Some(0)
}

#[test]
fn it_names_shared_memory() {
    let host = Host::new();
    let server = listen(&host, "ping --listen 127.0.0.1");
    let client = program(&host, "ping 127.0.0.1 --count 0").spawn();
    for end in [&client, &server] {
        assert_eq!(endpoint(&host, end, has_traffic)["connections"][0]["transport"], "shm");
    }
}

#[test]
fn it_shows_both_ends_from_another_namespace() {
    for transport in ["xdp", "kernel"] {
        let (net, outside) = (Pair::new(Link::default()), Host::new());
        let server = listen(&net.b, &format!("ping --listen 192.0.2.2 --transport {transport}"));
        let ping = format!("ping 192.0.2.2 --count 0 --markers --transport {transport}");
        let client = program(&net.a, &ping).spawn();
        let [near, far] = [&client, &server].map(|end| endpoint(&outside, end, has_traffic));
        assert!(near["pid"] == client.id() && near["program"] == "placewire", "{near}");
        assert_eq!(far["listeners"][0]["address"], "192.0.2.2:7174");
        assert_eq!(near["frames_sent"] != 0, transport == "xdp", "{near}");
        let (near, far) = (&near["connections"][0], &far["connections"][0]);
        assert!(near["remote"] == "192.0.2.2:7174" && near["local"] == far["remote"], "{near}");
        assert!(far["transport"] == transport && far["state"] == "connected", "{far}");
        let terms = json!({
            "mpa_revision": 2, "crc": true, "peer_to_peer": true, "ird": 1, "ord": 1,
            "sends_markers": true, "receives_markers": false,
        });
        assert_eq!(far["negotiated"], terms);

        let text = stat(&net.b, &server).succeed().stdout;
        for part in [
            &format!("placewire[{}], user 0", server.id()),
            &format!("listening on 192.0.2.2:7174 over {transport}"),
            "192.0.2.2:7174 with 192.0.2.1:",
            "revision 2, CRC on, markers out on and in off",
        ] {
            assert!(text.contains(part), "no {part:?} in {text}");
        }
    }
}

#[test]
fn it_counts_retransmissions_and_keeps_the_last_error() {
    for transport in ["xdp", "kernel"] {
        let net = Bridge::new(Link::default().offloads_off());
        let options = format!("--transport {transport} --timeout 60");
        let server = listen(&net.b, &format!("ping --listen 192.0.2.2 {options}"));
        let client = program(&net.a, &format!("ping 192.0.2.2 --count 0 --size 60k {options}"));
        let client = client.spawn();
        assert_eq!(endpoint(&net.b, &server, has_traffic)["last_error"], Value::Null);
        net.lose_percent(2.0);
        endpoint(&net.a, &client, |it| it["connections"][0]["retransmissions"].as_u64() > Some(0));
        net.heal();
        drop(client);
        endpoint(&net.b, &server, |it| it["connections"] == json!([]));

        let mut stranger = net.a.run(|| std::net::TcpStream::connect("192.0.2.2:7174")).unwrap();
        stranger.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").unwrap();
        let is_told = |it: &Value| it["last_error"].to_string().contains("not an iWARP client");
        endpoint(&net.b, &server, is_told);
    }
}

#[test]
fn it_shows_paths_and_a_connection_that_was_lost() {
    let net = TwoLinks::new(Link::default());
    net.set_up_mptcp();
    let server = listen(&net.b, "ping --listen 192.0.2.2 --transport mptcp --timeout 3");
    let _client = program(&net.a, "ping 192.0.2.2 --count 0 --transport mptcp").spawn();
    endpoint(&net.b, &server, |it| it["connections"][0]["paths"][1]["up"] == true);
    let text = stat(&net.b, &server).succeed().stdout;
    assert!(text.contains("path 198.51.100.2:7174 to 198.51.100.1:"), "{text}");
    [0, 1].into_iter().for_each(|link| net.cut(link, lab::Cut::Silent));
    let is_lost = |it: &Value| it["last_error"].to_string().contains("192.0.2.1");
    endpoint(&net.b, &server, |it| is_lost(it) && it["connections"] == json!([]));
}

#[test]
fn without_arguments_it_lists_every_process() {
    // A process id namespace hides the other tests.
    let script = r#"
        "$0" stat
        "$0" ping --listen 127.0.0.1 2>a & unshare --net sh -c 'exec "$0" ping --listen 0.0.0.0:1' "$0" 2>b &
        until grep -qs listening a && grep -qs listening b; do sleep 0.02; done
        "$0" stat --json"#;
    let directory = tempfile::tempdir().unwrap();
    let shell = Host::new().command("unshare").words("--pid --kill-child --mount-proc sh -ec");
    let output = shell.arg(script).arg(placewire()).current_dir(&directory).succeed();
    assert_eq!(output.stderr, "no process has a placewire endpoint\n");
    let answer = output.json();
    let listeners = answer["endpoints"].as_array().unwrap().iter().map(|it| &it["listeners"][0]);
    let addresses = Vec::from_iter(listeners.map(|listener| &listener["address"]));
    assert_eq!(addresses, ["127.0.0.1:7174", "0.0.0.0:1"]);
}

#[test]
fn only_the_same_user_and_root_are_answered() {
    let host = Host::new();
    let roots = listen(&host, "ping --listen 127.0.0.1:7000");
    let nobodys = ready(program(&host, "ping --listen 127.0.0.1:7001").unprivileged());
    assert_one_sentence(&stat(&host, &roots).unprivileged().output(), 1, "another user");
    for asker in [stat(&host, &nobodys).unprivileged(), stat(&host, &nobodys)] {
        let text = asker.succeed().stdout;
        assert!(text.contains("user 65534") && text.contains("127.0.0.1:7001"), "{text}");
    }
}

#[test]
fn another_user_cannot_keep_an_endpoint_busy() {
    let host = Host::new();
    let server = listen(&host, "ping --listen 127.0.0.1");
    let name = host.sh("grep -o 'placewire/stat/.*' /proc/net/unix");
    let name = SocketAddr::from_abstract_name(name.trim()).unwrap();
    let start = Instant::now();
    host.run(|| {
        set_thread_uid(Uid::from_raw(65_534)).unwrap();
        // An endpoint refuses up to 65 before it rests, so these take at least five rests.
        for _ in 0..6 {
            let askers = [(); 60].map(|()| UnixStream::connect_addr(&name).unwrap());
            askers.into_iter().for_each(|mut asker| asker.read_exact(&mut [0]).unwrap());
        }
    });
    assert!(start.elapsed() >= Duration::from_millis(400), "only {:?}", start.elapsed());
    endpoint(&host, &server, |it| it["listeners"][0]["address"] == "127.0.0.1:7174");
}

#[test]
fn a_stopped_process_delays_no_other_and_a_killed_one_leaves_nothing() {
    let host = Host::new();
    let [stopped, running] =
        [7000, 7001].map(|port| listen(&host, &format!("ping --listen 127.0.0.1:{port}")));
    stopped.freeze();
    let output = stat(&host, &stopped).arg(running.id().to_string()).output();
    assert!(output.code == 1 && output.stdout.contains("127.0.0.1:7001"), "{output}");
    assert!(output.stderr.contains(&format!("{} does not answer", stopped.id())), "{output}");
    stopped.signal(Signal::CONT);
    endpoint(&host, &stopped, |it| it["listeners"][0]["address"] == "127.0.0.1:7000");

    let sockets = || host.sh("grep -c placewire/stat /proc/net/unix || :");
    let ask_again = stat(&host, &stopped);
    // A process closes a question's socket only after its answer.
    wait_until("only the listening sockets", || sockets() == "2\n");
    drop([stopped, running].map(|process| process.stop(Signal::KILL)));
    assert_eq!(sockets(), "0\n");
    assert_one_sentence(&ask_again.output(), 1, "has no endpoint");
}

#[test]
fn a_process_that_may_write_no_file_survives_the_question() {
    let host = Host::new();
    let server = listen(&host, "ping --listen 127.0.0.1");
    host.command("prlimit").words(&format!("--pid {} --fsize=10", server.id())).succeed();
    assert_one_sentence(&stat(&host, &server).output(), 1, "is at a limit");
    assert!(server.is_running(), "{server}");
}

/// What `stat` makes of a socket of this test's that answers with `file`, given 256 MiB.
fn shown(file: OwnedFd, options: &str) -> Output {
    // `stat` looks in the host of each of our threads, so it could find another test's socket.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let (host, pid) = (Host::new(), std::process::id());
    let name = SocketAddr::from_abstract_name(format!("placewire/stat/{pid}/0")).unwrap();
    let listener = host.run(|| UnixListener::bind_addr(&name)).unwrap();
    let limited = host.command("prlimit").arg(format!("--data={}", 256 << 20)).arg(placewire());
    let asker = limited.words(&format!("stat {pid} {options}")).spawn();
    let (socket, _) = listener.accept().unwrap();
    let (mut space, files) = ([MaybeUninit::uninit(); 64], [file.as_fd()]);
    let mut attached = SendAncillaryBuffer::new(&mut space);
    assert!(attached.push(SendAncillaryMessage::ScmRights(&files)));
    sendmsg(socket, &[IoSlice::new(&[0])], &mut attached, SendFlags::empty()).unwrap();
    asker.wait()
}

fn holding(text: &str) -> OwnedFd {
    let file = memfd_create("answer", MemfdFlags::CLOEXEC).unwrap();
    rustix::io::write(&file, text.as_bytes()).unwrap();
    file
}

#[test]
fn an_answer_stays_text_and_a_bad_one_is_refused() {
    let claim = json!({"pid": 1, "uid": 7, "last_error": "\u{1b}[2J\nforged", "listeners": 3});
    let text = shown(holding(&format!("{claim}\n{{}}")), "").success().stdout;
    assert!(text.contains(r"last error: \u{1b}[2J\nforged"), "{text}");
    assert!(text.contains(&format!("[{}], user 0", std::process::id())), "{text}");

    let (endless, _writer) = std::io::pipe().unwrap();
    let huge = holding("");
    rustix::fs::ftruncate(&huge, 1 << 40).unwrap();
    for file in [holding(""), holding("[]"), holding("{}\n{"), endless.into(), huge] {
        assert_one_sentence(&shown(file, ""), 1, "cannot be read");
    }
}

/// Parsed, each of these objects takes 90 times its length.
#[test]
fn no_answer_takes_much_memory() {
    let line = |objects| format!("{{\"a\":[{}0]}}\n", r#"{"":0},"#.repeat(objects));
    assert_one_sentence(&shown(holding(&line(500_000)), ""), 1, "cannot be read");
    let output = shown(holding(&line(1000).repeat(500)), "--json").success();
    assert_eq!(output.stdout.matches(r#"{"":0}"#).count(), 500_000);
}

#[test]
fn prometheus_gets_each_series_once_from_several_endpoints_of_one_process() {
    let host = Host::new();
    let server = listen(&host, "perf --listen 127.0.0.1 --threads 2");
    let samples = wait_for("both endpoints", || {
        let output = stat(&host, &server).arg("--prometheus").output();
        (output.code == 0).then(|| prometheus_samples(&output.stdout))
    });
    let listeners = samples.iter().filter(|it| it.name == "placewire_listeners");
    assert_eq!(Vec::from_iter(listeners.map(|it| &it.labels["endpoint"])), ["0", "1"]);

    let output = program(&host, "stat --prometheus 2147483647").output();
    assert!(output.code == 1 && prometheus_samples(&output.stdout)[0].value == 1, "{output}");
    assert_one_sentence(&program(&host, "stat --prometheus --json").output(), 2, "cannot be used");
}

#[test]
fn no_answer_breaks_the_metrics_or_reaches_the_terminal() {
    let words = "\"} 1\nforged\\\u{1b}\u{9b}\u{202e}";
    let claim = json!({"regions": "1\nforged 1", "srp": {"disks": [3, {"path": words, "size": 1}]}, "nfs": 7});
    let connection = json!({"local": words, "bytes_sent": u64::MAX});
    let answer = format!("{claim}\n{connection}\n{connection}");
    for options in ["", "--json", "--prometheus"] {
        let text = shown(holding(&answer), options).success().stdout;
        assert!(text.contains("forged") && text.is_ascii() && !text.contains('\u{1b}'), "{text}");
    }
    let endpoint = &shown(holding(&answer), "--json").json()["endpoints"][0];
    assert_eq!(endpoint["connections"][0]["local"], words);
    let samples = prometheus_samples(&shown(holding(&answer), "--prometheus").stdout);
    assert_eq!(Vec::from_iter(samples.iter().map(|it| it.value)), [0, 2, u64::MAX, 1]);

    let line = |number| format!("{}\n", json!({"state": format!("{number:60000}")}));
    let output = shown(holding(&String::from_iter((0..300).map(line))), "--prometheus");
    assert!(output.code == 1 && output.stderr.contains("too many metrics"), "{output}");
    assert_eq!(prometheus_samples(&output.stdout).len(), 1);
}

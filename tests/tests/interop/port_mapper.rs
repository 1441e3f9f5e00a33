//! siw with rdma-core's `iwpmd` beside it, as on the host of an adapter.

use lab::{Bridge, Capture, Guest, Link, placewire};

use crate::siw::start_server;

#[test]
fn each_reaches_the_other_and_no_question_goes_unanswered() {
    let net = Bridge::new(Link::default());
    let guest = Guest::boot_for_verbs(&net);
    guest
        .run("iwpmd >/dev/null 2>&1 && until grep -q ':0F5F ' /proc/net/udp; do sleep 0.05; done")
        .success();
    let capture = Capture::start(&net.switch, &guest.port);
    let ping =
        |words: String| net.a.command(placewire()).words(&format!("ping --timeout 60 {words}"));

    let listener = ping(format!("--listen {}:7174", net.a.v4)).spawn();
    listener.wait_for_line("listening on");
    guest.run(&format!("rping -c -V -C 3 -a {} -p 7174", net.a.v4)).success();
    let server = start_server(&guest, "rping -s -V -a", (guest.v4, 7175));
    ping(format!("{server} --count 3")).succeed();
    lab::assert_one_sentence(&ping(format!("{}:7176", guest.v4)).output(), 1, "refused");

    let messages = capture.finish().fields("udp.port == 3935 && !icmp", &["ip.src", "udp.payload"]);
    let is_ours = |message: &Vec<String>| message[0] == net.a.v4.to_string();
    let mut kinds = Vec::from_iter(messages.iter().map(|it| (is_ours(it), &it[1][..2])));
    kinds.dedup();
    // Its request, our accept and its acknowledgement. Then our request, and its rejection.
    assert_eq!(kinds, [(false, "04"), (true, "14"), (false, "24"), (true, "04"), (false, "34")]);
}

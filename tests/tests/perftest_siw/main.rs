//! perftest against Linux siw. It shows a known fault, which docs/verbs.md describes.

#[allow(dead_code)]
#[path = "../verbs/rig.rs"]
mod rig;

use lab::{Bridge, Guest, Link};

use crate::rig::*;

const PORT: u16 = 18515;

#[test]
fn with_siw_in_both_roles() {
    let _turn = alone();
    let net = Bridge::new(Link::default());
    let guest = Guest::boot(&net);
    for (index, operation) in ["write", "read", "send"].into_iter().enumerate() {
        let port = PORT + 2 * index as u16;
        let test = |port| format!("ib_{operation}_bw -R -F -s 4096 -n 50 -p {port}");

        let theirs = guest.spawn(&test(port));
        guest.wait_for_listener(port);
        let ours = over_xdp(&net.a, &format!("{} {}", test(port), guest.v4)).succeed();
        theirs.wait().success();
        assert_has_row(&ours.stdout, "4096");
        assert_moved(&ours, "xdp", 50 * 4096);

        let ours = over_xdp(&net.a, &test(port + 1)).spawn();
        wait_for_port(&net.a, &ours, port + 1);
        let theirs = guest.run(&format!("{} {}", test(port + 1), net.a.v4));
        assert!(theirs.code == 0, "{theirs}\nours: {}{}", ours.stdout(), ours.stderr());
        assert_has_row(&theirs.stdout, "4096");
        assert_moved(&ours.wait().success(), "xdp", 50 * 4096);
    }
}

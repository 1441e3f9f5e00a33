//! Which settings of an interface would make it faster.

use placewire_nic::host::{Features, Interface};

const JUMBO_MTU: usize = 9000;

/// The largest MTU at which these drivers take an XDP program, with pages of 4 KiB.
const ENA_XDP_MTU: usize = 3498;
const GVE_XDP_MTU: usize = 2032;

/// Each is a sentence with its command. `has_xdp` says that this process could use `xdp` there.
pub(super) fn advice(interface: &Interface, has_xdp: bool) -> Vec<String> {
    let Interface { name, features, mtu, most_mtu, .. } = interface;
    let (name, mut advice) = (name.escape_debug(), Vec::new());
    if !interface.is_up || !interface.is_ethernet {
        return advice;
    }
    let is_adapter = interface.kind.is_none();
    let could_have = |feature| features.changeable & !features.active & feature != 0;
    if could_have(Features::TSO) {
        advice.push(format!("send large frames whole: `ethtool -K {name} sg on tx on tso on`"));
    }
    if is_adapter && could_have(Features::GRO) {
        advice.push(format!("merge the segments that arrive: `ethtool -K {name} gro on`"));
    }
    let native = native_xdp(interface).filter(|_| has_xdp);
    // The MTU that counts for a member is that of its bond or bridge.
    if is_adapter && interface.master.is_none() && *mtu < JUMBO_MTU && *most_mtu >= JUMBO_MTU {
        let unless = if native.is_some() { " and you do not use xdp" } else { "" };
        advice.push(format!(
            "use jumbo frames, if every host and switch on the link does{unless}: \
             `ip link set {name} mtu {JUMBO_MTU}`"
        ));
    }
    let needs = native.into_iter().flatten();
    advice.extend(needs.map(|need| format!("only for xdp, whose native mode needs {need}")));
    advice
}

/// What the native mode still lacks, if the driver is one that sets conditions for it.
fn native_xdp(interface: &Interface) -> Option<Vec<String>> {
    let Interface { name, driver, features, receive_queues, most_queues, mtu, .. } = interface;
    let (name, driver, half) = (name.escape_debug(), driver.as_deref()?, most_queues / 2);
    let (channels, most_mtu) = match driver {
        // With one queue, none can be freed.
        _ if half == 0 => return None,
        "ena" => (format!("combined {half}"), ENA_XDP_MTU),
        "gve" => (format!("rx {half} tx {half}"), GVE_XDP_MTU),
        _ => return None,
    };
    let mut needs = Vec::new();
    if *receive_queues > half {
        needs.push(format!("half the queues free: `ethtool -L {name} {channels}`"));
    }
    if *mtu > most_mtu {
        needs.push(format!("a smaller MTU: `ip link set {name} mtu {most_mtu}`"));
    }
    if driver == "gve" && features.active & Features::LRO != 0 {
        needs.push(format!("LRO off: `ethtool -K {name} lro off`"));
    }
    Some(needs)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn adapter(driver: &str, mtu: usize, most_mtu: usize) -> Interface {
        let mut it = placewire_nic::host::interfaces().unwrap().remove(0);
        (it.name, it.driver, it.kind, it.master) = ("ens5".into(), Some(driver.into()), None, None);
        (it.is_up, it.is_ethernet, it.features) = (true, true, Features::default());
        (it.receive_queues, it.most_queues, it.mtu, it.most_mtu) = (8, 8, mtu, most_mtu);
        it
    }

    #[test]
    fn a_cloud_adapter_is_told_to_free_half_its_queues_until_it_has() {
        let mut interface = adapter("ena", 1500, 1500);
        assert!(advice(&interface, true).concat().contains("`ethtool -L ens5 combined 4`"));
        interface.receive_queues = 4;
        assert_eq!(advice(&interface, true), [""; 0]);
    }

    #[test]
    fn whoever_cannot_use_xdp_is_not_told_to_give_up_queues_for_it() {
        assert_eq!(advice(&adapter("ena", 1500, 1500), false), [""; 0]);
    }

    #[test]
    fn native_xdp_and_jumbo_frames_rule_each_other_out() {
        for (driver, cure) in [("ena", "mtu 3498`"), ("gve", "mtu 2032`")] {
            assert!(advice(&adapter(driver, 8896, 9216), true).concat().contains(cure));
            let small = adapter(driver, 1500, 9216);
            assert!(advice(&small, true)[0].contains("and you do not use xdp"));
        }
    }

    #[test]
    fn a_member_and_a_port_that_is_down_are_not_told_to_use_jumbo_frames() {
        let mut port = adapter("igb", 1500, 9216);
        assert!(advice(&port, true).concat().contains("link does: `ip link set ens5 mtu 9000`"));
        port.master = Some(9);
        assert_eq!(advice(&port, true), [""; 0]);
        (port.master, port.is_up) = (None, false);
        assert_eq!(advice(&port, true), [""; 0]);
    }
}

//! Which settings of an interface would make it faster.

use placewire_nic::host::{Features, Interface};

const JUMBO_MTU: usize = 9000;

/// Each is a sentence with its command.
pub(super) fn advice(interface: &Interface) -> Vec<String> {
    let Interface { name, features, receive_queues, most_queues, mtu, most_mtu, .. } = interface;
    let (name, driver) = (name.escape_debug(), interface.driver.as_deref().unwrap_or_default());
    let is_adapter = interface.kind.is_none() && interface.is_ethernet;
    let could_have = |feature| features.changeable & !features.active & feature != 0;
    let mut advice = Vec::new();
    if interface.is_ethernet && could_have(Features::TSO) {
        advice.push(format!("send large frames whole: `ethtool -K {name} sg on tx on tso on`"));
    }
    if is_adapter && could_have(Features::GRO) {
        advice.push(format!("merge the segments that arrive: `ethtool -K {name} gro on`"));
    }
    if is_adapter && *mtu < JUMBO_MTU && *most_mtu >= JUMBO_MTU {
        advice.push(format!(
            "use jumbo frames, if every host and switch on the link does: `ip link set {name} mtu {JUMBO_MTU}`"
        ));
    }
    let half = most_queues / 2;
    let channels = match driver {
        "ena" => Some(format!("combined {half}")),
        "gve" => Some(format!("rx {half} tx {half}")),
        _ => None,
    };
    if let Some(channels) = channels.filter(|_| (1..*receive_queues).contains(&half)) {
        advice.push(format!(
            "xdp's native mode needs half the queues free: `ethtool -L {name} {channels}`"
        ));
    }
    if driver == "gve" && features.active & Features::LRO != 0 {
        advice.push(format!("xdp's native mode needs LRO off: `ethtool -K {name} lro off`"));
    }
    advice
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cloud_adapter_is_told_to_free_half_its_queues_until_it_has() {
        let mut interface = placewire_nic::host::interfaces().unwrap().remove(0);
        (interface.name, interface.driver) = ("ens5".into(), Some("ena".into()));
        (interface.receive_queues, interface.most_queues) = (8, 8);
        assert!(advice(&interface).concat().contains("`ethtool -L ens5 combined 4`"));
        interface.receive_queues = 4;
        assert_eq!(advice(&interface), [""; 0]);
    }
}

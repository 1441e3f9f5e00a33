//! An answer, for people.

use serde_json::Value;

use super::answer::{Answer, list, text};
use crate::failure::Result;
use crate::output::print;
use crate::units::show_size;

fn transport(object: &Value) -> String {
    format!("{} ({})", text(object, "transport"), text(object, "reason"))
}

pub fn show_endpoint(answer: &Answer) -> Result<()> {
    let it = &answer.endpoint;
    print(format_args!("{}[{}], user {}", text(it, "program"), it["pid"], it["uid"]))?;
    for listener in list(it, "listeners") {
        let address = text(listener, "address");
        print(format_args!("  listening on {address} over {}", transport(listener)))?;
    }
    list(&it["srp"], "disks").iter().try_for_each(show_disk)?;
    it.get("nfs").map_or(Ok(()), show_gateway)?;
    answer.connections().try_for_each(|connection| show_connection(&connection))?;
    if it["frames_sent"] != 0 || it["frames_received"] != 0 || it["frames_dropped"] != 0 {
        print(format_args!(
            "  frames: {} sent, {} of them again; {} received, {} dropped, {} with a bad checksum",
            it["frames_sent"],
            it["retransmissions"],
            it["frames_received"],
            it["frames_dropped"],
            it["bad_checksums"]
        ))?;
    }
    it["last_error"].as_str().map_or(Ok(()), |error| print(format_args!("  last error: {error}")))
}

fn show_connection(it: &Value) -> Result<()> {
    let [local, remote, state] = ["local", "remote", "state"].map(|key| text(it, key));
    print(format_args!("  {local} with {remote}, {state}, over {}", transport(it)))?;
    if let Some(negotiated) = it.get("negotiated") {
        let on = |key: &str| if negotiated[key] == true { "on" } else { "off" };
        print(format_args!(
            "    revision {}, CRC {}, markers out {} and in {}, peer-to-peer {}, IRD {}, ORD {}",
            negotiated["mpa_revision"],
            on("crc"),
            on("sends_markers"),
            on("receives_markers"),
            on("peer_to_peer"),
            negotiated["ird"],
            negotiated["ord"]
        ))?;
    }
    let bytes = it.get("bytes_sent").map_or(String::new(), |sent| {
        format!("bytes sent {sent}, bytes received {}, ", it["bytes_received"])
    });
    print(format_args!("    {bytes}retransmissions {}", it["retransmissions"]))?;
    for path in list(it, "paths") {
        let from = path["local"].as_str().map_or(String::new(), |local| format!("{local} "));
        let state = if path["up"] == true { "up" } else { "down" };
        print(format_args!("    path {from}to {}, {state}", text(path, "remote")))?;
    }
    it["error"].as_str().map_or(Ok(()), |error| print(format_args!("    error: {error}")))
}

fn show_disk(it: &Value) -> Result<()> {
    print(format_args!(
        "  LUN {}: {}, {}, {}, serial number {}",
        it["lun"],
        text(it, "path"),
        show_size(it["size"].as_u64().unwrap_or(0) as usize),
        if it["read_only"] == true { "read-only" } else { "writable" },
        text(it, "serial")
    ))?;
    print(format_args!(
        "    commands {}, bytes read {}, bytes written {}, errors {} ({} of the disk), resizes {}",
        it["commands"],
        it["bytes_read"],
        it["bytes_written"],
        it["errors"],
        it["disk_errors"],
        it["resizes"]
    ))?;
    if it["failed"] == true {
        print("    failed: a flush has failed, so all access does until the target is restarted")?;
    }
    Ok(())
}

fn show_gateway(it: &Value) -> Result<()> {
    let traffic = |it: &Value| {
        format!(
            "calls {} ({} bytes), replies {} ({} bytes), refused calls {}",
            it["calls"], it["call_bytes"], it["replies"], it["reply_bytes"], it["refused_calls"]
        )
    };
    let (server, clients) = (text(it, "server"), list(it, "clients"));
    let rights = if it["gateway_rights"] == true { "the gateway's" } else { "each client's" };
    print(format_args!("  gateway to the NFS server {server}, with {rights} rights"))?;
    print(format_args!(
        "    clients: {} now, {} accepted, {} rejected",
        clients.len(),
        it["accepted_clients"],
        it["rejected_clients"]
    ))?;
    print(format_args!("    in all: {}", traffic(it)))?;
    clients.iter().try_for_each(|client| {
        print(format_args!("    client {}: {}", text(client, "address"), traffic(client)))
    })
}

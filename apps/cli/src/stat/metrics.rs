//! The metrics of `stat --prometheus`, and the key of the JSON that each comes from.

/// Where a metric's objects are in an answer, which also decides its labels.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Endpoint,
    Listener,
    /// The connections, by their transport and state.
    ConnectionKind,
    Connection,
    Disk,
    Gateway,
    GatewayClient,
}

pub struct Metric {
    /// After `placewire_`. That of a counter ends in `_total`, and all others are gauges.
    pub name: &'static str,
    /// A flag counts as 0 or 1, and a list as its length. With no key, each object counts as 1.
    pub key: Option<&'static str>,
    pub help: &'static str,
}

const fn metric(name: &'static str, key: &'static str, help: &'static str) -> Metric {
    Metric { name, key: Some(key), help }
}

const fn count(name: &'static str, help: &'static str) -> Metric {
    Metric { name, key: None, help }
}

#[rustfmt::skip]
pub const METRICS: [(Scope, &[Metric]); 7] = [
    (Scope::Endpoint, &[
        metric("queue_pairs", "queue_pairs", "Queue pairs that the endpoint has."),
        metric("regions", "regions", "Memory regions that the endpoint has."),
        metric("frames_sent_total", "frames_sent", "Frames that placewire's own TCP has sent."),
        metric("frames_received_total", "frames_received", "Frames that placewire's own TCP has received."),
        metric("frames_dropped_total", "frames_dropped", "Frames lost because a receive ring was full."),
        metric("bad_checksums_total", "bad_checksums", "Frames that arrived with a bad checksum."),
        metric("retransmissions_total", "retransmissions", "Segments that placewire's own TCP has sent again."),
    ]),
    (Scope::Listener, &[count("listeners", "Listeners on the address.")]),
    (Scope::ConnectionKind, &[count("connections", "Connections with this transport and state.")]),
    (Scope::Connection, &[
        metric("connection_sent_bytes_total", "bytes_sent", "Payload that the connection has sent."),
        metric("connection_received_bytes_total", "bytes_received", "Payload that the connection has received."),
        metric("connection_retransmissions_total", "retransmissions", "Segments that the connection has sent again."),
    ]),
    (Scope::Disk, &[
        metric("srp_disk_size_bytes", "size", "The present size of the disk."),
        metric("srp_disk_read_only", "read_only", "1 if the disk refuses writes."),
        metric("srp_disk_failed", "failed", "1 if a flush has failed, so that all access does."),
        metric("srp_disk_resizes_total", "resizes", "Changes of the disk's size."),
        metric("srp_commands_total", "commands", "SCSI commands that were answered."),
        metric("srp_read_bytes_total", "bytes_read", "Data of the READs that succeeded."),
        metric("srp_written_bytes_total", "bytes_written", "Data of the WRITEs that succeeded."),
        metric("srp_errors_total", "errors", "SCSI commands that failed, for any reason."),
        metric("srp_disk_errors_total", "disk_errors", "SCSI commands that failed because the disk did, or was full."),
    ]),
    (Scope::Gateway, &[
        metric("nfs_clients", "clients", "Connections that the gateway has from clients."),
        metric("nfs_accepted_clients_total", "accepted_clients", "Connections that the gateway has accepted."),
        metric("nfs_rejected_clients_total", "rejected_clients", "Connections that the gateway has turned away."),
        metric("nfs_calls_total", "calls", "Calls that were passed on to the server."),
        metric("nfs_replies_total", "replies", "Replies that were passed back to clients."),
        metric("nfs_refused_calls_total", "refused_calls", "Calls that got an error from the gateway."),
        metric("nfs_call_bytes_total", "call_bytes", "Length of the calls that were passed on."),
        metric("nfs_reply_bytes_total", "reply_bytes", "Length of the replies that were passed back."),
    ]),
    (Scope::GatewayClient, &[
        metric("nfs_client_calls_total", "calls", "Calls of this client that were passed on."),
        metric("nfs_client_replies_total", "replies", "Replies that were passed back to this client."),
        metric("nfs_client_refused_calls_total", "refused_calls", "Calls of this client that got an error from the gateway."),
        metric("nfs_client_call_bytes_total", "call_bytes", "Length of this client's calls."),
        metric("nfs_client_reply_bytes_total", "reply_bytes", "Length of the replies to this client."),
    ]),
];

impl Scope {
    /// The name of each label, and the key that it comes from.
    pub fn labels(self) -> &'static [(&'static str, &'static str)] {
        const TRANSPORT: (&str, &str) = ("transport", "transport");
        match self {
            Self::Endpoint => &[],
            Self::Listener => &[("address", "address"), TRANSPORT],
            Self::ConnectionKind => &[TRANSPORT, ("state", "state")],
            Self::Connection => &[("local", "local"), ("remote", "remote"), TRANSPORT],
            Self::Disk => &[("lun", "lun"), ("path", "path"), ("serial", "serial")],
            Self::Gateway => &[("server", "server")],
            Self::GatewayClient => &[("client", "address")],
        }
    }
}

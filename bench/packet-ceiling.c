// The most that a packet socket can carry over a link, with no protocol on top. See ceiling.h for
// the roles.
//
//   packet-ceiling sink|source|echo|ping FRAME_BYTES SECONDS IFACE
//
// A frame above MTU 1500 is handed to the device to segment, which veth never does. The sender takes
// the CRC32c of the payload. The receiver takes it too, and then copies the payload to its place.
// Build: cc -O2 -o packet-ceiling packet-ceiling.c -lisal
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <isa-l/crc.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/ip.h>
#include <linux/tcp.h>
#include <linux/virtio_net.h>
#include <net/if.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "ceiling.h"

enum { SLOT_BYTES = 2048, SLOT_COUNT = 512, SOCKET_BUFFER = 1 << 20 };

struct __attribute__((packed)) headers {
    struct ethhdr link;
    struct iphdr network;
    struct tcphdr transport;
    char timestamps[12];
};

enum { HEADER_BYTES = sizeof(struct headers), MSS = ETH_FRAME_LEN - HEADER_BYTES };

// With a socket for each direction, the kernel does not pass one from core to core.
static int incoming, outgoing;
static char *slots;

static void option(int socket, int level, int name, int value) {
    must(setsockopt(socket, level, name, &value, sizeof value), "setsockopt");
}

static void attach(int socket, int ifindex, int protocol) {
    struct sockaddr_ll link = {.sll_family = AF_PACKET, .sll_protocol = htons(protocol), .sll_ifindex = ifindex};
    must(bind(socket, (struct sockaddr *)&link, sizeof link), "bind");
}

static void open_outgoing(int ifindex) {
    outgoing = must(socket(AF_PACKET, SOCK_RAW, 0), "socket");
    option(outgoing, SOL_PACKET, PACKET_VNET_HDR, 1);
    option(outgoing, SOL_PACKET, PACKET_QDISC_BYPASS, 1);
    option(outgoing, SOL_SOCKET, SO_SNDBUFFORCE, SOCKET_BUFFER);
    attach(outgoing, ifindex, 0);
}

// The sending core fills the slots. They are short, so that it leaves a large frame to this core.
static void open_incoming(int ifindex) {
    incoming = must(socket(AF_PACKET, SOCK_RAW, 0), "socket");
    option(incoming, SOL_PACKET, PACKET_VERSION, TPACKET_V2);
    option(incoming, SOL_PACKET, PACKET_COPY_THRESH, 1);
    option(incoming, SOL_SOCKET, SO_RCVBUFFORCE, SOCKET_BUFFER);
    struct tpacket_req ring = {.tp_block_size = SLOT_COUNT * SLOT_BYTES, .tp_block_nr = 1,
                               .tp_frame_size = SLOT_BYTES, .tp_frame_nr = SLOT_COUNT};
    must(setsockopt(incoming, SOL_PACKET, PACKET_RX_RING, &ring, sizeof ring), "make the ring");
    slots = mmap(0, ring.tp_block_size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, incoming, 0);
    must(slots == MAP_FAILED ? -1 : 0, "mmap ring");
    attach(incoming, ifindex, ETH_P_IP);
}

static void take_crc(char *payload, int len) { crc32_iscsi((unsigned char *)payload, len, ~0u); }

// The frames are for a MAC address that no host has, so the far kernel's IP drops them unread.
static void send_frames(int count, int bytes) {
    int len = bytes - HEADER_BYTES;
    struct virtio_net_hdr offloads = {
        .flags = VIRTIO_NET_HDR_F_NEEDS_CSUM,
        .csum_start = offsetof(struct headers, transport),
        .csum_offset = offsetof(struct tcphdr, check),
        .hdr_len = HEADER_BYTES,
    };
    if (len > MSS) offloads.gso_type = VIRTIO_NET_HDR_GSO_TCPV4, offloads.gso_size = MSS;
    struct headers headers = {
        .link = {.h_dest = {2, 0, 0, 0, 0, 2}, .h_source = {2, 0, 0, 0, 0, 1}, .h_proto = htons(ETH_P_IP)},
        .network = {.version = 4, .ihl = 5, .tot_len = htons(bytes - ETH_HLEN), .ttl = 1, .protocol = IPPROTO_TCP},
        .transport = {.doff = (sizeof headers.transport + sizeof headers.timestamps) / 4, .ack = 1},
    };
    struct iovec frame[] = {{&offloads, sizeof offloads}, {&headers, sizeof headers}, {message, len}};
    while (count--) {
        take_crc(message, len);
        // A frame that the far end has no room for is lost, and the sink does not count it.
        if (writev(outgoing, frame, 3) < 0 && errno != ENOBUFS) must(-1, "send");
    }
}

static int receive_frames(int bytes) {
    static char queued[MESSAGE] __attribute__((aligned(64)));
    static unsigned turn;
    struct tpacket2_hdr *slot = (void *)(slots + turn % SLOT_COUNT * SLOT_BYTES);
    unsigned status = LOAD(&slot->tp_status);
    if (!(status & TP_STATUS_USER)) return 0;
    char *frame = status & TP_STATUS_COPY ? queued : (char *)slot + slot->tp_mac;
    // Once the socket's queue is full, only the start of a large frame arrives.
    int arrived = frame == queued ? must(recv(incoming, queued, sizeof queued, 0), "receive") : (int)slot->tp_snaplen;
    if (arrived == bytes) {
        take_crc(frame + HEADER_BYTES, bytes - HEADER_BYTES);
        memcpy(message, frame + HEADER_BYTES, bytes - HEADER_BYTES);
    }
    STORE(&slot->tp_status, TP_STATUS_KERNEL);
    turn++;
    return arrived == bytes;
}

int main(int argc, char **argv) {
    if (argc != 5) fail("usage: packet-ceiling sink|source|echo|ping FRAME_BYTES SECONDS IFACE");
    int bytes = frame_length(argv[2], HEADER_BYTES, MESSAGE - 1), ifindex = if_nametoindex(argv[4]);
    must(ifindex ? 0 : -1, argv[4]);
    open_outgoing(ifindex);
    open_incoming(ifindex);
    play(argv[1], bytes, atof(argv[3]));
}

// Hands our TCP segments, and the ICMP errors that quote ours, to the AF_XDP socket of the queue
// that they arrived on. Everything else goes to the kernel.
//
// With READS_VLAN_TAGS it has to be bound to its device. TAKEOVER adds what takeover.bpf.h tells.

#include "frame.bpf.h"
#ifdef TAKEOVER
#include "takeover.bpf.h"
#endif

enum { XDP_PASS = 2 };
static long (*const redirect_map)(void *map, u64 key, u64 otherwise) = (void *)51;

enum { ICMP_UNREACHABLE = 3, ICMP_TIME_EXCEEDED = 11, ICMP_PARAMETER_PROBLEM = 12 };
enum { ICMPV6_FIRST_ERROR = 1, ICMPV6_LAST_ERROR = 4 };
struct icmp { u8 type, code; u16 checksum, rest[2]; };

// The steered connections, and the listeners, whose remote end is all zeroes. A listener's address
// of zeroes stands for all in `addresses`.
struct {
    int (*type)[MAP_HASH], (*map_flags)[NO_PREALLOC], (*max_entries)[MOST_STEERED];
    int (*key_size)[sizeof(struct key)], (*value_size)[1];
} steered SECTION(".maps");

// The interface's own addresses, with port 0.
struct {
    int (*type)[MAP_HASH], (*map_flags)[NO_PREALLOC], (*max_entries)[16384];
    int (*key_size)[sizeof(struct key)], (*value_size)[1];
} addresses SECTION(".maps");

struct {
    int (*type)[MAP_XSK], (*max_entries)[1024], (*key_size)[4], (*value_size)[4];
} sockets SECTION(".maps");

#ifdef READS_VLAN_TAGS
// The kernel lets only a program whose licence goes with its own call this, as MIT does.
SECTION("license") char licence[] = "Dual MIT/GPL";
extern int bpf_xdp_metadata_rx_vlan_tag(const struct xdp_md *frame, u16 *protocol, u16 *tag) __attribute__((section(".ksyms")));

// A device may have taken the tag out of the frame. VLAN 0 is only a priority.
INLINE int is_of_a_vlan(struct xdp_md *frame) {
    u16 protocol = 0, tag = 0;
    return !bpf_xdp_metadata_rx_vlan_tag(frame, &protocol, &tag) && tag & 0xfff;
}
#else
INLINE int is_of_a_vlan(struct xdp_md *frame) { return 0; }
#endif

// Makes `key` that of the segment of ours that an error quotes (RFC 792, RFC 4443 section 2.1).
INLINE int read_error(struct icmp *icmp, u8 protocol, void *end, struct key *key) {
    int is_error = key->is_ipv6
        ? protocol == ICMPV6 && icmp->type >= ICMPV6_FIRST_ERROR && icmp->type <= ICMPV6_LAST_ERROR
        : protocol == ICMP && (icmp->type == ICMP_UNREACHABLE || icmp->type == ICMP_TIME_EXCEEDED || icmp->type == ICMP_PARAMETER_PROBLEM);
    struct key outer = *key;
    if (!is_error || !read_ip(icmp + 1, end, 1, key, &protocol) || protocol != TCP) return 0;
#pragma unroll
    for (int i = 0; i < 8; i++)
        if (outer.local[i] != key->local[i]) return 0;
    return 1;
}

INLINE int is_steered(struct key *key) {
    if (map_lookup(&steered, key)) return 1;
    struct key listener = {.local_port = key->local_port, .is_ipv6 = key->is_ipv6};
    int takes_all_addresses = !!map_lookup(&steered, &listener);
    __builtin_memcpy(listener.local, key->local, sizeof key->local);
    if (map_lookup(&steered, &listener)) return 1;
    listener.local_port = 0;
    return takes_all_addresses && map_lookup(&addresses, &listener);
}

SECTION("xdp.frags") int placewire(struct xdp_md *frame) {
    void *start = (void *)(long)frame->data, *end = (void *)(long)frame->data_end;
    struct key key = {};
    u8 protocol;
    void *body = read_frame(start, end, 0, &key, &protocol);
    if (!body || (protocol != TCP && !read_error(body, protocol, end, &key))) return XDP_PASS;
    if (is_of_a_vlan(frame)) return XDP_PASS;
    if (is_steered(&key)) return redirect_map(&sockets, frame->rx_queue_index, XDP_PASS);
#ifdef TAKEOVER
    if (protocol == TCP) note_incoming(frame, body, end, &key);
#endif
    return XDP_PASS;
}

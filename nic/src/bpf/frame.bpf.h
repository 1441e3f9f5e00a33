// What the programs know of the kernel, and of a frame.
//
// It includes no header of the system, so that it builds wherever clang does.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define SECTION(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))

#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
#define BIG_ENDIAN16(value) __builtin_bswap16(value)
#else
#define BIG_ENDIAN16(value) (value)
#endif

// From the kernel's linux/bpf.h.
enum { MAP_HASH = 1, MAP_ARRAY = 2, MAP_PERCPU_ARRAY = 6, MAP_LRU_HASH = 9, MAP_XSK = 17, NO_PREALLOC = 1, MAPPABLE = 1024 };
enum { TCX_NEXT = -1, TCX_DROP = 2, ONLY_IF_NEW = 1 };
struct bpf_sock { u32 bound_dev_if, family; };
struct __sk_buff { u32 len, pkt_type, mark, unused[2], vlan_present, vlan_tci, vlan_proto, priority, ingress_ifindex, ifindex, unused_also[31]; struct bpf_sock *sk; };
static void *(*const map_lookup)(void *map, const void *key) = (void *)1;
static long (*const map_update)(void *map, const void *key, const void *value, u64 flags) = (void *)2;

// VLAN 0 is only a priority.
INLINE int has_vlan_tag(struct __sk_buff *frame) { return frame->vlan_present && frame->vlan_tci & 0xfff; }

// `MOST_STEERED` in mod.rs.
enum { MOST_STEERED = 1 << 17 };

enum { ETHERNET_IPV4 = 0x0800, ETHERNET_IPV6 = 0x86dd };
enum { HOP_BY_HOP = 0, ICMP = 1, TCP = 6, ICMPV6 = 58 };
enum { MORE_FRAGMENTS = 0x2000, FRAGMENT_OFFSET = 0x1fff };
enum { ICMP_UNREACHABLE = 3, ICMP_TIME_EXCEEDED = 11, ICMP_PARAMETER_PROBLEM = 12, ICMP_LEN = 8 };
enum { ICMPV6_FIRST_ERROR = 1, ICMPV6_LAST_ERROR = 4 };
enum { SYN = 0x02, RST = 0x04 };

// Fields are in halves because the IP header is aligned to only two bytes.
struct ethernet { u8 destination[6], source[6]; u16 type; };
struct ipv4 { u8 version_and_words, service; u16 length, id, fragment; u8 ttl, protocol; u16 checksum, source[2], destination[2]; };
struct ipv6 { u16 flow[2], length; u8 protocol, hop_limit; u16 source[8], destination[8]; };
struct ports { u16 source, destination; };
struct tcp { struct ports ports; u16 numbers[4]; u8 words, flags; u16 window, checksum, urgent; };

// `Key` in mod.rs. An IPv4 address fills the first four bytes.
struct key { u16 local[8], remote[8], local_port, remote_port; u8 is_ipv6, is_outgoing; };

// The connections whose frames are ours, and the listeners, whose remote end is all zeroes.
struct {
    int (*type)[MAP_HASH], (*map_flags)[NO_PREALLOC], (*max_entries)[MOST_STEERED];
    int (*key_size)[sizeof(struct key)], (*value_size)[1];
} steered SECTION(".maps");

// Copies bytes out of the frame, if it has them. Each kind of program has its own way.
INLINE int load(void *frame, u32 at, void *to, u32 len);

// Puts the ends of an IP packet in `key`, and returns where its header ends, or 0. Of fragments it
// takes only the first of a packet that we sent.
INLINE u32 read_ip(void *frame, u32 at, int is_outgoing, struct key *key, u8 *protocol) {
    u16 *source = is_outgoing ? key->local : key->remote, *destination = is_outgoing ? key->remote : key->local;
    if (key->is_ipv6) {
        struct ipv6 header;
        if (!load(frame, at, &header, sizeof header)) return 0;
        __builtin_memcpy(source, header.source, sizeof header.source);
        __builtin_memcpy(destination, header.destination, sizeof header.destination);
        *protocol = header.protocol;
        at += sizeof header;
        // With BIG TCP, older kernels put a jumbo payload option before a segment above 64 KiB.
        if (header.protocol == HOP_BY_HOP && !header.length && load(frame, at, protocol, 1)) at += 8;
    } else {
        struct ipv4 header;
        if (!load(frame, at, &header, sizeof header)) return 0;
        u32 length = (header.version_and_words & 0xf) * 4;
        u16 pieces = is_outgoing ? FRAGMENT_OFFSET : MORE_FRAGMENTS | FRAGMENT_OFFSET;
        if (length < sizeof header || header.fragment & BIG_ENDIAN16(pieces)) return 0;
        __builtin_memcpy(source, header.source, sizeof header.source);
        __builtin_memcpy(destination, header.destination, sizeof header.destination);
        *protocol = header.protocol;
        at += length;
    }
    struct ports ports;
    if (!load(frame, at, &ports, sizeof ports)) return 0;
    key->local_port = is_outgoing ? ports.source : ports.destination;
    key->remote_port = is_outgoing ? ports.destination : ports.source;
    return at;
}

// The same for a whole frame.
INLINE u32 read_frame(void *frame, int is_outgoing, struct key *key, u8 *protocol) {
    u16 type;
    if (!load(frame, __builtin_offsetof(struct ethernet, type), &type, sizeof type)) return 0;
    key->is_ipv6 = type == BIG_ENDIAN16(ETHERNET_IPV6);
    if (!key->is_ipv6 && type != BIG_ENDIAN16(ETHERNET_IPV4)) return 0;
    return read_ip(frame, sizeof(struct ethernet), is_outgoing, key, protocol);
}

// Makes `key` that of an incoming segment, or of the segment of ours that an error quotes (RFC 792,
// RFC 4443 section 2.1).
INLINE int read_incoming(void *frame, struct key *key) {
    u8 protocol, type;
    u32 body = read_frame(frame, 0, key, &protocol);
    if (!body || protocol == TCP) return !!body;
    if (!load(frame, body, &type, sizeof type)) return 0;
    int is_error = key->is_ipv6
        ? protocol == ICMPV6 && type >= ICMPV6_FIRST_ERROR && type <= ICMPV6_LAST_ERROR
        : protocol == ICMP && (type == ICMP_UNREACHABLE || type == ICMP_TIME_EXCEEDED || type == ICMP_PARAMETER_PROBLEM);
    struct key outer = *key;
    if (!is_error || !read_ip(frame, body + ICMP_LEN, 1, key, &protocol) || protocol != TCP) return 0;
#pragma unroll
    for (int i = 0; i < 8; i++)
        if (outer.local[i] != key->local[i]) return 0;
    return 1;
}

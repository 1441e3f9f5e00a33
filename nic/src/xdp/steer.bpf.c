// Hands our TCP segments, and the ICMP errors that quote ours, to the AF_XDP socket of the queue
// that they arrived on. Everything else goes to the kernel.
//
// It includes no header, so that it builds wherever clang does.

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
enum { XDP_PASS = 2, MAP_HASH = 1, MAP_XSK = 17, NO_PREALLOC = 1 };
struct xdp_md { u32 data, data_end, data_meta, ingress_ifindex, rx_queue_index; };
static void *(*const map_lookup)(void *map, const void *key) = (void *)1;
static long (*const redirect_map)(void *map, u64 key, u64 otherwise) = (void *)51;

enum { ETHERNET_IPV4 = 0x0800, ETHERNET_IPV6 = 0x86dd };
enum { ICMP = 1, TCP = 6, ICMPV6 = 58 };
enum { MORE_FRAGMENTS = 0x2000, FRAGMENT_OFFSET = 0x1fff };
enum { ICMP_UNREACHABLE = 3, ICMP_TIME_EXCEEDED = 11, ICMP_PARAMETER_PROBLEM = 12 };
enum { ICMPV6_FIRST_ERROR = 1, ICMPV6_LAST_ERROR = 4 };

// Addresses are in halves because the IP header is aligned to only two bytes.
struct ethernet { u8 destination[6], source[6]; u16 type; };
struct ipv4 { u8 version_and_words, service; u16 length, id, fragment; u8 ttl, protocol; u16 checksum, source[2], destination[2]; };
struct ipv6 { u16 flow[2], length; u8 protocol, hop_limit; u16 source[8], destination[8]; };
struct icmp { u8 type, code; u16 checksum, rest[2]; };
struct ports { u16 source, destination; };

// `Key` in program.rs. An IPv4 address fills the first four bytes.
struct key { u16 address[8], port, is_ipv6; };

// The steered addresses and ports. An address of zeroes stands for all in `addresses`.
struct {
    int (*type)[MAP_HASH], (*map_flags)[NO_PREALLOC], (*max_entries)[65536];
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

INLINE void *after_ipv4(struct ipv4 *ip) {
    u32 length = (ip->version_and_words & 0xf) * 4;
    return length < sizeof *ip ? 0 : (void *)ip + length;
}

// Finds our end of an IPv4 segment, or of the one that an error quotes (RFC 792).
INLINE int our_end_ipv4(struct ipv4 *ip, void *end, struct key *key) {
    if ((void *)(ip + 1) > end || ip->fragment & BIG_ENDIAN16(MORE_FRAGMENTS | FRAGMENT_OFFSET))
        return 0;
    __builtin_memcpy(key->address, ip->destination, sizeof ip->destination);
    if (ip->protocol == TCP) {
        struct ports *ports = after_ipv4(ip);
        if (!ports || (void *)(ports + 1) > end) return 0;
        key->port = ports->destination;
        return 1;
    }
    struct icmp *icmp = after_ipv4(ip);
    if (ip->protocol != ICMP || !icmp) return 0;
    struct ipv4 *quoted = (void *)(icmp + 1);
    if ((void *)(quoted + 1) > end) return 0;
    if (icmp->type != ICMP_UNREACHABLE && icmp->type != ICMP_TIME_EXCEEDED && icmp->type != ICMP_PARAMETER_PROBLEM)
        return 0;
    if (quoted->protocol != TCP || quoted->fragment & BIG_ENDIAN16(FRAGMENT_OFFSET)) return 0;
    if (quoted->source[0] != key->address[0] || quoted->source[1] != key->address[1]) return 0;
    struct ports *ports = after_ipv4(quoted);
    if (!ports || (void *)(ports + 1) > end) return 0;
    key->port = ports->source;
    return 1;
}

// The same for IPv6 (RFC 4443 section 2.1). A fragment's protocol is neither TCP nor ICMPv6.
INLINE int our_end_ipv6(struct ipv6 *ip, void *end, struct key *key) {
    struct ports *ports = (void *)(ip + 1);
    if ((void *)(ports + 1) > end) return 0;
    key->is_ipv6 = 1;
    __builtin_memcpy(key->address, ip->destination, sizeof ip->destination);
    if (ip->protocol == TCP) {
        key->port = ports->destination;
        return 1;
    }
    struct icmp *icmp = (void *)(ip + 1);
    struct ipv6 *quoted = (void *)(icmp + 1);
    ports = (void *)(quoted + 1);
    if (ip->protocol != ICMPV6 || (void *)(ports + 1) > end) return 0;
    if (icmp->type < ICMPV6_FIRST_ERROR || icmp->type > ICMPV6_LAST_ERROR || quoted->protocol != TCP)
        return 0;
#pragma unroll
    for (int i = 0; i < 8; i++)
        if (quoted->source[i] != key->address[i]) return 0;
    key->port = ports->source;
    return 1;
}

INLINE int is_steered(struct key *key) {
    if (map_lookup(&steered, key)) return 1;
    struct key wildcard = {.port = key->port, .is_ipv6 = key->is_ipv6};
    key->port = 0;
    return map_lookup(&steered, &wildcard) && map_lookup(&addresses, key);
}

SECTION("xdp.frags") int placewire(struct xdp_md *frame) {
    struct ethernet *ethernet = (void *)(long)frame->data;
    void *ip = ethernet + 1, *end = (void *)(long)frame->data_end;
    if (ip > end) return XDP_PASS;
    struct key key = {};
    int found = ethernet->type == BIG_ENDIAN16(ETHERNET_IPV4)   ? our_end_ipv4(ip, end, &key)
                : ethernet->type == BIG_ENDIAN16(ETHERNET_IPV6) ? our_end_ipv6(ip, end, &key)
                                                                : 0;
    if (!found || !is_steered(&key)) return XDP_PASS;
    return redirect_map(&sockets, frame->rx_queue_index, XDP_PASS);
}

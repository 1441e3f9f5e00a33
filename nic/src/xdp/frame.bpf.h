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
enum { MAP_HASH = 1, MAP_ARRAY = 2, MAP_LRU_HASH = 9, MAP_XSK = 17, NO_PREALLOC = 1, MAPPABLE = 1024 };
struct xdp_md { u32 data, data_end, data_meta, ingress_ifindex, rx_queue_index; };
static void *(*const map_lookup)(void *map, const void *key) = (void *)1;

// `MOST_STEERED` in program.rs.
enum { MOST_STEERED = 1 << 17 };

enum { ETHERNET_IPV4 = 0x0800, ETHERNET_IPV6 = 0x86dd };
enum { ICMP = 1, TCP = 6, ICMPV6 = 58 };
enum { MORE_FRAGMENTS = 0x2000, FRAGMENT_OFFSET = 0x1fff };
enum { SYN = 0x02, RST = 0x04 };

// Fields are in halves because the IP header is aligned to only two bytes.
struct ethernet { u8 destination[6], source[6]; u16 type; };
struct ipv4 { u8 version_and_words, service; u16 length, id, fragment; u8 ttl, protocol; u16 checksum, source[2], destination[2]; };
struct ipv6 { u16 flow[2], length; u8 protocol, hop_limit; u16 source[8], destination[8]; };
struct ports { u16 source, destination; };
struct tcp { struct ports ports; u16 numbers[4]; u8 words, flags; u16 window, checksum, urgent; };

// `Key` in bpf.rs. An IPv4 address fills the first four bytes.
struct key { u16 local[8], remote[8], local_port, remote_port; u8 is_ipv6, is_outgoing; };

// Puts the addresses of an IP packet in `key`, and returns what follows its header, which has room
// for the ports. Of fragments it takes only the first of a packet that we sent.
INLINE void *read_ip(void *ip, void *end, int is_outgoing, struct key *key, u8 *protocol) {
    u16 *source = is_outgoing ? key->local : key->remote, *destination = is_outgoing ? key->remote : key->local;
    struct ports *body;
    if (key->is_ipv6) {
        struct ipv6 *header = ip;
        body = (void *)(header + 1);
        if ((void *)body > end) return 0;
        __builtin_memcpy(source, header->source, sizeof header->source);
        __builtin_memcpy(destination, header->destination, sizeof header->destination);
        *protocol = header->protocol;
    } else {
        struct ipv4 *header = ip;
        if ((void *)(header + 1) > end) return 0;
        u32 length = (header->version_and_words & 0xf) * 4;
        u16 pieces = is_outgoing ? FRAGMENT_OFFSET : MORE_FRAGMENTS | FRAGMENT_OFFSET;
        if (length < sizeof *header || header->fragment & BIG_ENDIAN16(pieces)) return 0;
        body = ip + length;
        __builtin_memcpy(source, header->source, sizeof header->source);
        __builtin_memcpy(destination, header->destination, sizeof header->destination);
        *protocol = header->protocol;
    }
    if ((void *)(body + 1) > end) return 0;
    key->local_port = is_outgoing ? body->source : body->destination;
    key->remote_port = is_outgoing ? body->destination : body->source;
    return body;
}

// The same for a whole frame.
INLINE void *read_frame(struct ethernet *ethernet, void *end, int is_outgoing, struct key *key, u8 *protocol) {
    if ((void *)(ethernet + 1) > end) return 0;
    key->is_ipv6 = ethernet->type == BIG_ENDIAN16(ETHERNET_IPV6);
    if (!key->is_ipv6 && ethernet->type != BIG_ENDIAN16(ETHERNET_IPV4)) return 0;
    return read_ip(ethernet + 1, end, is_outgoing, key, protocol);
}

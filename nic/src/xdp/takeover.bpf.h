// What it takes to carry on a connection of the kernel's: a record of the handshakes that pass the
// interface, and a say in what the kernel still sends for a connection that is ours.

// From the kernel's linux/bpf.h.
enum { TCX_NEXT = -1, TCX_DROP = 2 };
struct __sk_buff { u32 len, unused[4], vlan_present, unused_too[13], data, data_end; };
static long (*const map_update)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static long (*const skb_store_bytes)(struct __sk_buff *frame, u32 at, const void *from, u32 len, u64 flags) = (void *)9;
static long (*const l4_csum_replace)(struct __sk_buff *frame, u32 at, u64 from, u64 to, u64 size) = (void *)11;
static long (*const skb_load_bytes)(struct __sk_buff *frame, u32 at, void *to, u32 len) = (void *)26;
static long (*const xdp_load_bytes)(struct xdp_md *frame, u32 at, void *to, u32 len) = (void *)189;

// `Syn` in takeover.rs. It has room for the longest headers.
struct syn { u8 len, was_followed, frame[126]; };

// The latest SYN of each connection and direction. When it is full, the oldest make way.
struct {
    int (*type)[MAP_LRU_HASH], (*max_entries)[16384];
    int (*key_size)[sizeof(struct key)], (*value_size)[sizeof(struct syn)];
} syns SECTION(".maps");

// The connections that were taken over, each with its index in `resets`.
struct {
    int (*type)[MAP_HASH], (*map_flags)[NO_PREALLOC], (*max_entries)[MOST_STEERED];
    int (*key_size)[sizeof(struct key)], (*value_size)[4];
} taken SECTION(".maps");

// The sequence and acknowledgement numbers that a reset has to carry, or zeroes if none may go.
struct {
    int (*type)[MAP_ARRAY], (*map_flags)[MAPPABLE], (*max_entries)[MOST_STEERED];
    int (*key_size)[4], (*value_size)[8];
} resets SECTION(".maps");

// A length that the verifier can tell fits `struct syn`, or 0.
INLINE u64 fitting(u64 len) {
    asm volatile("" : "+r"(len));
    return len <= sizeof(((struct syn *)0)->frame) ? len : 0;
}

INLINE void note_incoming(struct xdp_md *frame, struct tcp *tcp, void *end, struct key *key) {
    if ((void *)(tcp + 1) > end || !(tcp->flags & SYN)) return;
    u64 len = fitting(end - (void *)(long)frame->data);
    struct syn syn = {.len = len};
    if (len && !xdp_load_bytes(frame, 0, syn.frame, len)) map_update(&syns, key, &syn, 0);
}

INLINE void note_outgoing(struct __sk_buff *frame, u8 flags, struct key *key) {
    key->is_outgoing = 1;
    if (flags & SYN) {
        u64 len = fitting(frame->len);
        struct syn syn = {.len = len};
        if (len && !skb_load_bytes(frame, 0, syn.frame, len)) map_update(&syns, key, &syn, 0);
        return;
    }
    struct syn *syn = map_lookup(&syns, key);
    if (syn) syn->was_followed = 1;
}

// The kernel's socket still has the numbers of the handshake. When our process dies it sends a
// reset, which the peer believes only with the present ones.
INLINE int renumber(struct __sk_buff *frame, u32 tcp_at, u32 *index) {
    u64 *present = map_lookup(&resets, index);
    union { u64 both; u32 each[2]; } new = {present ? *(volatile u64 *)present : 0}, old;
    u32 at = tcp_at + __builtin_offsetof(struct tcp, numbers);
    if (!new.both || skb_load_bytes(frame, at, &old, sizeof old)) return TCX_DROP;
    l4_csum_replace(frame, tcp_at + __builtin_offsetof(struct tcp, checksum), old.each[0], new.each[0], 4);
    l4_csum_replace(frame, tcp_at + __builtin_offsetof(struct tcp, checksum), old.each[1], new.each[1], 4);
    return skb_store_bytes(frame, at, &new, sizeof new, 0) ? TCX_DROP : TCX_NEXT;
}

// Our own frames do not pass here.
SECTION("tc") int placewire_out(struct __sk_buff *frame) {
    void *start = (void *)(long)frame->data, *end = (void *)(long)frame->data_end;
    struct key key = {};
    u8 protocol;
    struct tcp *tcp = read_frame(start, end, 1, &key, &protocol);
    if (!tcp || protocol != TCP || (void *)(tcp + 1) > end || frame->vlan_present) return TCX_NEXT;
    u32 *index = map_lookup(&taken, &key);
    if (index) return tcp->flags & RST ? renumber(frame, (void *)tcp - start, index) : TCX_DROP;
    note_outgoing(frame, tcp->flags, &key);
    return TCX_NEXT;
}

// What it takes to carry on a connection of the kernel's: a record of the handshakes that pass the
// interface, a filter that gives our packet socket just the connections that are ours, and a say in
// what the kernel still sees and sends of those.

#include "../bpf/frame.bpf.h"

// From the kernel's linux/bpf.h, linux/if_packet.h and linux/socket.h.
enum { PACKET_HOST = 0, AF_PACKET = 17 };
static long (*const skb_store_bytes)(struct __sk_buff *frame, u32 at, const void *from, u32 len, u64 flags) = (void *)9;
static long (*const l4_csum_replace)(struct __sk_buff *frame, u32 at, u64 from, u64 to, u64 size) = (void *)11;
static long (*const skb_load_bytes)(void *frame, u32 at, void *to, u32 len) = (void *)26;

INLINE int load(void *frame, u32 at, void *to, u32 len) { return !skb_load_bytes(frame, at, to, len); }

// `Syn` in takeover.rs. It has room for the longest headers.
struct syn { u8 len, was_followed, is_marked, frame[125]; };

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

INLINE int is_for_this_interface(struct __sk_buff *frame) {
    return frame->pkt_type == PACKET_HOST && !has_vlan_tag(frame);
}

// Returns where the TCP header starts, or 0.
INLINE u32 read_segment(struct __sk_buff *frame, int is_outgoing, struct key *key, u8 *flags) {
    u8 protocol;
    u32 at = read_frame(frame, is_outgoing, key, &protocol);
    return at && protocol == TCP && load(frame, at + __builtin_offsetof(struct tcp, flags), flags, 1) ? at : 0;
}

INLINE void note_syn(struct __sk_buff *frame, struct key *key) {
    u64 len = frame->len - 1;
    // The verifier has to see the length bounded in the register that is passed.
    asm volatile("" : "+r"(len));
    if (len >= sizeof(((struct syn *)0)->frame)) return;
    struct syn syn = {.len = len + 1, .is_marked = frame->mark || frame->priority};
    if (load(frame, 0, syn.frame, len + 1)) map_update(&syns, key, &syn, 0);
}

// The kernel's socket still has the numbers of the handshake. When our process dies it sends a
// reset, which the peer believes only with the present ones.
INLINE int renumber(struct __sk_buff *frame, u32 tcp_at, u32 *index) {
    u64 *present = map_lookup(&resets, index);
    union { u64 both; u32 each[2]; } new = {present ? *(volatile u64 *)present : 0}, old;
    u32 at = tcp_at + __builtin_offsetof(struct tcp, numbers);
    if (!new.both || !load(frame, at, &old, sizeof old)) return TCX_DROP;
    l4_csum_replace(frame, tcp_at + __builtin_offsetof(struct tcp, checksum), old.each[0], new.each[0], 4);
    l4_csum_replace(frame, tcp_at + __builtin_offsetof(struct tcp, checksum), old.each[1], new.each[1], 4);
    return skb_store_bytes(frame, at, &new, sizeof new, 0) ? TCX_DROP : TCX_NEXT;
}

// Returns how much of the frame the socket gets.
SECTION("socket") int placewire_take(struct __sk_buff *frame) {
    struct key key = {};
    return is_for_this_interface(frame) && read_incoming(frame, &key) && map_lookup(&steered, &key) ? -1 : 0;
}

// Our socket has had its frames by now. The firewall would see only half of each connection.
SECTION("tc") int placewire_in(struct __sk_buff *frame) {
    struct key key = {};
    u8 flags;
    if (!is_for_this_interface(frame) || !read_segment(frame, 0, &key, &flags)) return TCX_NEXT;
    if (map_lookup(&taken, &key)) return TCX_DROP;
    if (flags & SYN) note_syn(frame, &key);
    return TCX_NEXT;
}

SECTION("tc") int placewire_out(struct __sk_buff *frame) {
    struct bpf_sock *sender = frame->sk;
    if ((sender && sender->family == AF_PACKET) || frame->vlan_present) return TCX_NEXT;
    struct key key = {};
    u8 flags;
    u32 at = read_segment(frame, 1, &key, &flags);
    if (!at) return TCX_NEXT;
    u32 *index = map_lookup(&taken, &key);
    if (index) return flags & RST ? renumber(frame, at, index) : TCX_DROP;
    key.is_outgoing = 1;
    if (flags & SYN) {
        note_syn(frame, &key);
    } else {
        struct syn *syn = map_lookup(&syns, &key);
        if (syn) syn->was_followed = 1;
    }
    return TCX_NEXT;
}

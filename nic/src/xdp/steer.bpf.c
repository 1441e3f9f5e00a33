// Hands our TCP segments, and the ICMP errors that quote ours, to the AF_XDP socket of the queue
// that they arrived on. Everything else goes to the kernel.
//
// With READS_VLAN_TAGS it has to be bound to its device. VETS_PEERS is for generic mode.

#include "../bpf/frame.bpf.h"

// From the kernel's linux/bpf.h.
enum { XDP_PASS = 2 };
struct xdp_md { u32 data, data_end, data_meta, ingress_ifindex, rx_queue_index; };
static long (*const redirect_map)(void *map, u64 key, u64 otherwise) = (void *)51;
static long (*const xdp_load_bytes)(void *frame, u32 at, void *to, u32 len) = (void *)189;

INLINE int load(void *frame, u32 at, void *to, u32 len) { return !xdp_load_bytes(frame, at, to, len); }

// The interface's own addresses, with port 0. A listener's address of zeroes stands for them all.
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

INLINE int is_listened_for(struct key *key) {
    struct key listener = {.local_port = key->local_port, .is_ipv6 = key->is_ipv6};
    int takes_all_addresses = !!map_lookup(&steered, &listener);
    __builtin_memcpy(listener.local, key->local, sizeof key->local);
    if (map_lookup(&steered, &listener)) return 1;
    listener.local_port = 0;
    return takes_all_addresses && map_lookup(&addresses, &listener);
}

#ifdef VETS_PEERS
// Generic mode shows no tag that has been taken out of its frame, but traffic control does, next.
// So a new peer's first frame goes on to there, and comes round again if it has no tag.
static long (*const redirect)(u32 interface, u64 flags) = (void *)23;
enum { TO_INGRESS = 1 };

struct {
    int (*type)[MAP_LRU_HASH], (*max_entries)[4096];
    int (*key_size)[sizeof(struct key)], (*value_size)[1];
} vetted SECTION(".maps");

// The ends of the frame that is on its way between the two programs. Their port is 0 if it is not ours.
struct {
    int (*type)[MAP_PERCPU_ARRAY], (*max_entries)[1], (*key_size)[4], (*value_size)[sizeof(struct key)];
} candidate SECTION(".maps");

SECTION("tc") int placewire_vet(struct __sk_buff *frame) {
    struct key *key = map_lookup(&candidate, &(u32){0});
    if (!key || !key->local_port || has_vlan_tag(frame) || map_update(&vetted, key, &(u8){0}, ONLY_IF_NEW)) return TCX_NEXT;
    return redirect(frame->ifindex, TO_INGRESS);
}
#endif

SECTION("xdp.frags") int placewire(struct xdp_md *frame) {
    struct key key = {};
    int is_tcp = read_incoming(frame, &key) && !is_of_a_vlan(frame);
    if (!is_tcp || !map_lookup(&steered, &key)) {
        int is_ours = is_tcp && is_listened_for(&key);
#ifdef VETS_PEERS
        struct key *next = map_lookup(&candidate, &(u32){0});
        if (next) *next = is_ours ? key : (struct key){};
        is_ours = is_ours && map_lookup(&vetted, &key);
#endif
        if (!is_ours) return XDP_PASS;
    }
    return redirect_map(&sockets, frame->rx_queue_index, XDP_PASS);
}

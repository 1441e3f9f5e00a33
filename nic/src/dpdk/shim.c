// The parts of DPDK that Rust cannot call: inline functions, and structures whose layout changes
// between releases. Functions return a negative errno on failure.

#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include <linux/virtio_net.h>

#include <rte_alarm.h>
#include <rte_bus.h>
#include <rte_cycles.h>
#include <rte_dev.h>
#include <rte_devargs.h>
#include <rte_eal.h>
#include <rte_eal_memconfig.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_mbuf.h>
#include <rte_memory.h>
#include <rte_net.h>
#include <rte_pause.h>

#define BURST 32
enum { POOL_CACHE = 256, RESETS_A_SECOND = 10 };
// Large frames are chains of these. Some adapters take under 16 KiB in one descriptor.
enum { LARGE_BUFFER = 8192, LARGE_BUFFERS = 2047, LARGE_POOL_CACHE = 64 };
// An adapter that is told how much to merge may set that many buffers aside for every frame.
enum { MERGED_BUFFERS = 8 };

struct pw_device_info {
    char driver[64], bus[32], name[64], arguments[1024];
    uint32_t max_frame;
    uint8_t mac[6];
};

struct pw_settings {
    uint16_t mtu;
    uint16_t buffer; // The room for a frame in each buffer.
    uint16_t ring;
    bool may_segment, may_merge;
    bool is_zero_copy;
};

struct pw_offloads {
    bool fills_checksums, verifies_checksums, merges;
    uint16_t large_frame; // The longest that it cuts up, or 0.
};

struct pw_segment {
    const uint8_t *data;
    struct rte_mbuf *next;
    uint16_t len;
    bool is_verified; // Only a frame's first segment tells.
};

struct pw_bytes {
    const uint8_t *data;
    uint32_t len;
};

// How to give the kernel a frame.
struct pw_delivery {
    uint8_t virtio_header[10];
    uint16_t checksum_at; // Unless it is 0, `checksum` replaces the two bytes there.
    uint8_t checksum[2];
};

struct pw_device {
    uint16_t port, pending_count;
    unsigned lcore;
    bool is_zero_copy, merges, is_running;
    struct pw_settings settings;
    uint64_t reset_at; // The earliest for the next try.
    // DPDK's interrupt thread sets these.
    atomic_bool wants_reset, is_removed;
    struct rte_mempool *pool, *large_pool;
    struct rte_mbuf *reserved, *pending[BURST];
};

// A pool's cache belongs to an lcore. One thread at a time uses the device, so whichever does
// takes the place of the main lcore, whose own thread has ended.
static inline void enter(struct pw_device *device) { RTE_PER_LCORE(_lcore_id) = device->lcore; }

int pw_start_eal(int count, char **arguments) {
    if (rte_eal_init(count, arguments) >= 0) return 0;
    return rte_errno > 0 ? -rte_errno : -EINVAL;
}

int pw_probe(const char *bus, const char *name, const char *arguments) {
    return rte_eal_hotplug_add(bus, name, arguments);
}

// Removes the first port's device, which has not been started.
void pw_remove(void) {
    struct rte_eth_dev_info info;
    if (rte_eth_dev_info_get(rte_eth_find_next(0), &info) == 0) rte_dev_remove(info.device);
}

static int take_first(const struct rte_memseg_list *list, const struct rte_memseg *page, void *out) {
    (void)list;
    *(const struct rte_memseg **)out = page;
    return 1;
}

// The descriptor behind the first of DPDK's memory. Huge pages come and go, in several files.
int pw_memory_file(void) {
    const struct rte_memseg *page = NULL;
    if (!rte_mcfg_get_single_file_segments() || rte_memseg_walk(take_first, &page) != 1) return -ENOENT;
    int file = rte_memseg_get_fd(page);
    return file < 0 ? -ENOENT : file;
}

// Returns how many ports there are, and describes the first.
int pw_describe(struct pw_device_info *out) {
    uint16_t port = rte_eth_find_next(0);
    struct rte_eth_dev_info info;
    if (port == RTE_MAX_ETHPORTS) return 0;
    int error = rte_eth_dev_info_get(port, &info);
    if (error) return error;
    const struct rte_devargs *given = rte_dev_devargs(info.device);
    snprintf(out->driver, sizeof out->driver, "%s", info.driver_name);
    snprintf(out->bus, sizeof out->bus, "%s", rte_bus_name(rte_dev_bus(info.device)));
    snprintf(out->name, sizeof out->name, "%s", rte_dev_name(info.device));
    snprintf(out->arguments, sizeof out->arguments, "%s", given && given->args ? given->args : "");
    out->max_frame = RTE_MIN(info.max_rx_pktlen - RTE_ETHER_CRC_LEN, info.max_mtu + (uint32_t)RTE_ETHER_HDR_LEN);
    struct rte_ether_addr mac;
    if ((error = rte_eth_macaddr_get(port, &mac))) return error;
    memcpy(out->mac, mac.addr_bytes, sizeof out->mac);
    return rte_eth_dev_count_avail();
}

static bool has_all(uint64_t flags, uint64_t wanted) { return (flags & wanted) == wanted; }

static int configure(uint16_t port, const struct rte_eth_dev_info *info, struct pw_settings given, struct pw_offloads *out) {
    const uint64_t merging = RTE_ETH_RX_OFFLOAD_TCP_CKSUM | RTE_ETH_RX_OFFLOAD_TCP_LRO | RTE_ETH_RX_OFFLOAD_SCATTER;
    const uint64_t cutting = RTE_ETH_TX_OFFLOAD_TCP_CKSUM | RTE_ETH_TX_OFFLOAD_TCP_TSO | RTE_ETH_TX_OFFLOAD_MULTI_SEGS;
    uint64_t receive = RTE_ETH_RX_OFFLOAD_TCP_CKSUM, transmit = RTE_ETH_TX_OFFLOAD_TCP_CKSUM;
    if (given.mtu > RTE_ETHER_MTU) receive |= RTE_ETH_RX_OFFLOAD_SCATTER;
    if (given.may_merge && has_all(info->rx_offload_capa, merging)) receive |= merging;
    // Each segment needs its own IPv4 checksum. virtio sees to that without offering it.
    if (given.may_segment && has_all(info->tx_offload_capa, cutting)) transmit |= cutting | RTE_ETH_TX_OFFLOAD_IPV4_CKSUM;
    receive &= info->rx_offload_capa, transmit &= info->tx_offload_capa;

    // A driver that leaves its limit at 0 has named none.
    uint32_t chain = info->tx_desc_lim.nb_seg_max ? info->tx_desc_lim.nb_seg_max : UINT16_MAX;
    *out = (struct pw_offloads){
        .fills_checksums = transmit & RTE_ETH_TX_OFFLOAD_TCP_CKSUM,
        .verifies_checksums = receive & RTE_ETH_RX_OFFLOAD_TCP_CKSUM,
        .merges = receive & RTE_ETH_RX_OFFLOAD_TCP_LRO,
        .large_frame = transmit & RTE_ETH_TX_OFFLOAD_TCP_TSO ? RTE_MIN(chain * LARGE_BUFFER, (uint32_t)UINT16_MAX) : 0,
    };
    struct rte_eth_conf settings = {.rxmode = {.mtu = given.mtu, .offloads = receive}, .txmode.offloads = transmit};
    settings.intr_conf.rmv = !!(*info->dev_flags & RTE_ETH_DEV_INTR_RMV);
    if (out->merges) settings.rxmode.max_lro_pkt_size = RTE_MIN(info->max_lro_pkt_size, (uint32_t)MERGED_BUFFERS * given.buffer);
    return rte_eth_dev_configure(port, 1, 1, &settings);
}

static struct rte_mempool *make_pool(unsigned buffers, unsigned cache, uint16_t room, int node) {
    static unsigned made;
    char name[RTE_MEMPOOL_NAMESIZE];
    snprintf(name, sizeof name, "placewire%u", made++);
    return rte_pktmbuf_pool_create(name, buffers, cache, 0, room + RTE_PKTMBUF_HEADROOM, node);
}

static const enum rte_eth_event_type EVENTS[] = {RTE_ETH_EVENT_INTR_RESET, RTE_ETH_EVENT_INTR_RMV};

static int on_event(uint16_t port, enum rte_eth_event_type event, void *argument, void *unused) {
    (void)port, (void)unused;
    struct pw_device *device = argument;
    atomic_store(event == RTE_ETH_EVENT_INTR_RMV ? &device->is_removed : &device->wants_reset, true);
    return 0;
}

// After a reset it keeps the pools that it has.
int pw_start(struct pw_device *device, struct pw_settings settings, struct pw_offloads *offloads) {
    enter(device);
    uint16_t port = device->port, receive_ring = settings.ring, transmit_ring = settings.ring;
    struct rte_eth_dev_info info;
    int error = rte_eth_dev_info_get(port, &info);
    if (error) return error;

    if ((error = configure(port, &info, settings, offloads))) {
        // Not every model or host has all that its driver offers.
        settings.may_segment = settings.may_merge = false;
        if ((error = configure(port, &info, settings, offloads))) return error;
    }
    device->is_zero_copy = settings.is_zero_copy, device->merges = offloads->merges, device->settings = settings;
    if (offloads->merges) receive_ring *= 2;
    if ((error = rte_eth_dev_adjust_nb_rx_tx_desc(port, &receive_ring, &transmit_ring))) return error;

    unsigned buffers = receive_ring + transmit_ring + 2 * POOL_CACHE + 4 * BURST;
    if (offloads->merges) buffers += BURST * (UINT16_MAX / settings.buffer);
    int node = rte_eth_dev_socket_id(port);
    if (!device->pool && !(device->pool = make_pool(buffers, POOL_CACHE, settings.buffer, node))) return -ENOMEM;
    if (offloads->large_frame && !device->large_pool && !(device->large_pool = make_pool(LARGE_BUFFERS, LARGE_POOL_CACHE, LARGE_BUFFER, node)))
        return -ENOMEM;
    if ((error = rte_eth_rx_queue_setup(port, 0, receive_ring, node, NULL, device->pool))) return error;
    if ((error = rte_eth_tx_queue_setup(port, 0, transmit_ring, node, NULL))) return error;
    if ((error = rte_eth_dev_start(port))) return error;
    // Neighbour discovery needs it. A driver without the setting has no filter either.
    rte_eth_allmulticast_enable(port);
    device->is_running = true;
    return 0;
}

// A virtual function asks for a reset after its physical function has had one. A device that is gone
// must not be touched. Until a device runs again, its link counts as down.
static inline bool is_usable(struct pw_device *device) {
    if (atomic_load_explicit(&device->is_removed, memory_order_relaxed)) return false;
    if (atomic_load_explicit(&device->wants_reset, memory_order_relaxed) && rte_get_timer_cycles() >= device->reset_at) {
        struct pw_offloads as_before;
        atomic_store(&device->wants_reset, false);
        device->is_running = false;
        // Some drivers ask for a reset and have none. It fails while the physical function is down.
        int error = rte_eth_dev_reset(device->port);
        if (error == -ENOTSUP) error = rte_eth_dev_stop(device->port);
        if (error || pw_start(device, device->settings, &as_before)) atomic_store(&device->wants_reset, true);
        device->reset_at = rte_get_timer_cycles() + rte_get_timer_hz() / RESETS_A_SECOND;
    }
    return device->is_running;
}

// Closes the port and removes its device, which pw_probe can bring back.
void pw_close(struct pw_device *device) {
    enter(device);
    rte_pktmbuf_free(device->reserved);
    rte_pktmbuf_free_bulk(device->pending, device->pending_count);
    for (unsigned i = 0; i < RTE_DIM(EVENTS); i++)
        while (rte_eth_dev_callback_unregister(device->port, EVENTS[i], on_event, device) == -EAGAIN) rte_pause();
    struct rte_eth_dev_info info;
    bool is_known = rte_eth_dev_info_get(device->port, &info) == 0;
    rte_eth_dev_stop(device->port);
    rte_eth_dev_close(device->port);
    if (is_known) rte_dev_remove(info.device);
    // A memif server uses the buffers in the rings until it notices that we have left. It has done
    // so once a later connection has put buffers of its own there.
    static struct rte_mempool *still_shared;
    if (device->is_zero_copy && device->pool && !rte_mempool_full(device->pool)) {
        rte_mempool_free(still_shared);
        still_shared = device->pool;
    } else {
        rte_mempool_free(device->pool);
    }
    rte_mempool_free(device->large_pool);
    free(device);
}

// Takes the first port. Returns null for want of memory.
struct pw_device *pw_open(void) {
    struct pw_device *device = calloc(1, sizeof *device);
    if (!device) return NULL;
    device->port = rte_eth_find_next(0), device->lcore = rte_get_main_lcore();
    for (unsigned i = 0; i < RTE_DIM(EVENTS); i++) rte_eth_dev_callback_register(device->port, EVENTS[i], on_event, device);
    return device;
}

bool pw_link_is_up(struct pw_device *device) {
    struct rte_eth_link link;
    if (!device->is_running || atomic_load(&device->is_removed)) return false;
    return rte_eth_link_get_nowait(device->port, &link) != 0 || link.link_status == RTE_ETH_LINK_UP;
}

uint64_t pw_dropped(struct pw_device *device) {
    struct rte_eth_stats statistics;
    return atomic_load(&device->is_removed) || rte_eth_stats_get(device->port, &statistics) ? 0 : statistics.imissed;
}

// Takes up to BURST frames, which are the caller's until pw_free.
uint32_t pw_receive(struct pw_device *device, struct rte_mbuf **frames) {
    enter(device);
    uint16_t count = is_usable(device) ? rte_eth_rx_burst(device->port, 0, frames, BURST) : 0;
    for (unsigned i = 0; i < count; i++) rte_prefetch0(rte_pktmbuf_mtod(frames[i], void *));
    return count;
}

// With "none" the bytes are sound, but the checksum field is not, as when a host left it unfinished.
static bool is_verified(const struct rte_mbuf *frame) {
    uint64_t state = frame->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK;
    return state == RTE_MBUF_F_RX_L4_CKSUM_GOOD || state == RTE_MBUF_F_RX_L4_CKSUM_NONE;
}

struct pw_segment pw_segment(const struct rte_mbuf *buffer) {
    return (struct pw_segment){rte_pktmbuf_mtod(buffer, uint8_t *), buffer->next, buffer->data_len, is_verified(buffer)};
}

static uint32_t parse(const struct rte_mbuf *frame, struct rte_net_hdr_lens *headers) {
    return rte_net_get_ptype(frame, headers, RTE_PTYPE_L2_MASK | RTE_PTYPE_L3_MASK | RTE_PTYPE_L4_MASK);
}

// The kernel would drop a sound frame whose checksum is unfinished, or stale from merging. So it is
// given those as a virtual machine gives them: to be finished, and cut up, if they go any further.
struct pw_delivery pw_delivery(const struct pw_device *device, const struct rte_mbuf *frame, uint32_t max_frame) {
    struct pw_delivery out = {0};
    if (!is_verified(frame)) return out;
    struct rte_net_hdr_lens lens = {0};
    uint32_t type = parse(frame, &lens), start = lens.l2_len + lens.l3_len, end = start + lens.l4_len;
    bool is_tcp = (type & RTE_PTYPE_L4_MASK) == RTE_PTYPE_L4_TCP, is_udp = (type & RTE_PTYPE_L4_MASK) == RTE_PTYPE_L4_UDP;
    bool is_unfinished = (frame->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK) == RTE_MBUF_F_RX_L4_CKSUM_NONE;
    if (!(is_tcp ? is_unfinished || device->merges : is_udp && is_unfinished)) return out;
    uint16_t field = is_tcp ? offsetof(struct rte_tcp_hdr, cksum) : offsetof(struct rte_udp_hdr, dgram_cksum);
    if (start + field + 2 > end || end > frame->data_len || end >= max_frame) return out;

    bool is_ipv6 = RTE_ETH_IS_IPV6_HDR(type);
    const struct rte_ipv4_hdr *v4 = rte_pktmbuf_mtod_offset(frame, void *, lens.l2_len);
    const struct rte_ipv6_hdr *v6 = (const void *)v4;
    uint32_t ip_len = is_ipv6 ? sizeof *v6 + rte_be_to_cpu_16(v6->payload_len) : rte_be_to_cpu_16(v4->total_length);
    uint32_t sum = is_ipv6 ? rte_raw_cksum((const char *)v6 + offsetof(struct rte_ipv6_hdr, src_addr), 32)
                           : rte_raw_cksum((const char *)v4 + offsetof(struct rte_ipv4_hdr, src_addr), 8);
    uint16_t words[] = {sum, rte_cpu_to_be_16(is_tcp ? IPPROTO_TCP : IPPROTO_UDP), rte_cpu_to_be_16(ip_len - lens.l3_len)};
    uint16_t pseudo_header = rte_raw_cksum(words, sizeof words);
    memcpy(out.checksum, &pseudo_header, sizeof out.checksum);
    out.checksum_at = start + field;

    struct virtio_net_hdr header = {.flags = VIRTIO_NET_HDR_F_NEEDS_CSUM, .hdr_len = end, .csum_start = start, .csum_offset = field};
    bool tells_segment = frame->ol_flags & RTE_MBUF_F_RX_LRO && frame->tso_segsz;
    if (is_tcp && (tells_segment || frame->pkt_len > max_frame)) {
        header.gso_type = is_ipv6 ? VIRTIO_NET_HDR_GSO_TCPV6 : VIRTIO_NET_HDR_GSO_TCPV4;
        header.gso_size = tells_segment ? frame->tso_segsz : max_frame - end;
    }
    memcpy(out.virtio_header, &header, sizeof out.virtio_header);
    return out;
}

void pw_free(struct pw_device *device, struct rte_mbuf **frames, uint32_t count) {
    enter(device);
    rte_pktmbuf_free_bulk(frames, count);
}

// Offers the queued frames to the driver, and returns how many are left.
uint32_t pw_flush(struct pw_device *device) {
    enter(device);
    uint16_t taken = is_usable(device) ? rte_eth_tx_burst(device->port, 0, device->pending, device->pending_count) : 0;
    device->pending_count -= taken;
    memmove(device->pending, device->pending + taken, device->pending_count * sizeof *device->pending);
    return device->pending_count;
}

void pw_discard_pending(struct pw_device *device) {
    enter(device);
    rte_pktmbuf_free_bulk(device->pending, device->pending_count);
    device->pending_count = 0;
}

// Room for one frame, the same until it is committed. Null while a whole burst is queued.
uint8_t *pw_reserve(struct pw_device *device) {
    enter(device);
    if (device->pending_count == BURST) return NULL;
    if (!device->reserved) device->reserved = rte_pktmbuf_alloc(device->pool);
    return device->reserved ? rte_pktmbuf_mtod(device->reserved, uint8_t *) : NULL;
}

// The first puts in the pseudo-header's sum, without the length if the frame is to be cut. Not every
// driver does that for itself. The second turns it into what the driver wants, and checks its limits.
static bool prepare(struct pw_device *device, struct rte_mbuf *frame) {
    return device->is_running && rte_net_intel_cksum_prepare(frame) == 0 && rte_eth_tx_prepare(device->port, 0, &frame, 1) == 1;
}

// Queues the reserved frame. With `offload`, the device fills in its checksum if it is TCP.
// False if the driver refuses it.
bool pw_commit(struct pw_device *device, uint16_t len, bool offload) {
    struct rte_mbuf *buffer = device->reserved;
    buffer->pkt_len = buffer->data_len = len;
    buffer->ol_flags = 0;
    struct rte_net_hdr_lens headers;
    uint32_t type = offload ? parse(buffer, &headers) : 0;
    if ((type & RTE_PTYPE_L4_MASK) == RTE_PTYPE_L4_TCP) {
        buffer->l2_len = headers.l2_len, buffer->l3_len = headers.l3_len, buffer->l4_len = headers.l4_len;
        buffer->ol_flags = RTE_MBUF_F_TX_TCP_CKSUM | (RTE_ETH_IS_IPV6_HDR(type) ? RTE_MBUF_F_TX_IPV6 : RTE_MBUF_F_TX_IPV4);
        if (!prepare(device, buffer)) return false;
    }
    device->pending[device->pending_count++] = buffer;
    device->reserved = NULL;
    return true;
}

// Queues a TCP frame, given as its headers and two pieces of payload, for the device to cut up.
// There has to be room in the burst. False if the driver refuses it, or holds all the large buffers.
bool pw_send_large(struct pw_device *device, const struct pw_bytes parts[3], uint16_t tcp_at, uint16_t segment) {
    enter(device);
    uint32_t len = parts[0].len + parts[1].len + parts[2].len, count = (len + LARGE_BUFFER - 1) / LARGE_BUFFER;
    struct rte_mbuf *chain[UINT16_MAX / LARGE_BUFFER + 1];
    if (rte_pktmbuf_alloc_bulk(device->large_pool, chain, count)) return false;
    for (uint32_t part = 0, at = 0; part < 3; part++) {
        for (uint32_t done = 0, piece; done < parts[part].len; done += piece, at += piece) {
            struct rte_mbuf *buffer = chain[at / LARGE_BUFFER];
            piece = RTE_MIN(parts[part].len - done, (uint32_t)LARGE_BUFFER - buffer->data_len);
            memcpy(rte_pktmbuf_mtod_offset(buffer, void *, buffer->data_len), parts[part].data + done, piece);
            buffer->data_len += piece;
        }
    }
    for (uint32_t i = 1; i < count; i++) chain[i - 1]->next = chain[i];

    struct rte_mbuf *frame = chain[0];
    frame->pkt_len = len, frame->nb_segs = count, frame->tso_segsz = segment;
    frame->l2_len = RTE_ETHER_HDR_LEN, frame->l3_len = tcp_at - RTE_ETHER_HDR_LEN, frame->l4_len = parts[0].len - tcp_at;
    bool is_ipv4 = parts[0].data[RTE_ETHER_HDR_LEN] >> 4 == 4;
    frame->ol_flags = RTE_MBUF_F_TX_TCP_SEG | RTE_MBUF_F_TX_TCP_CKSUM |
                      (is_ipv4 ? RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM : RTE_MBUF_F_TX_IPV6);
    if (!prepare(device, frame)) {
        rte_pktmbuf_free(frame);
        return false;
    }
    device->pending[device->pending_count++] = frame;
    return true;
}

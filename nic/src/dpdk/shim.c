// The parts of DPDK that Rust cannot call: inline functions, and structures whose layout changes
// between releases. Functions return a negative errno on failure.

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include <rte_alarm.h>
#include <rte_bus.h>
#include <rte_dev.h>
#include <rte_devargs.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_mbuf.h>
#include <rte_net.h>

#define BURST 32
enum { RING = 1024, POOL_CACHE = 256 };

struct pw_device_info {
    char driver[64], bus[32], name[64], arguments[1024];
    uint32_t max_frame;
    uint8_t mac[6];
};

struct pw_segment {
    const uint8_t *data;
    struct rte_mbuf *next;
    uint16_t len;
    bool checksum_is_good; // Only a frame's first segment tells.
};

struct pw_device {
    uint16_t port, pending_count;
    unsigned lcore;
    struct rte_mempool *pool;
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

// `buffer` is the room for a frame in each buffer.
int pw_start(struct pw_device *device, uint16_t mtu, uint16_t buffer, bool *offloads) {
    enter(device);
    uint16_t port = device->port, receive_ring = RING, transmit_ring = RING;
    struct rte_eth_dev_info info;
    int error = rte_eth_dev_info_get(port, &info);
    if (error) return error;

    struct rte_eth_conf settings = {.rxmode.mtu = mtu};
    if (mtu > RTE_ETHER_MTU) settings.rxmode.offloads = info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_SCATTER;
    *offloads = info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_TCP_CKSUM && info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_TCP_CKSUM;
    if (*offloads) {
        settings.rxmode.offloads |= RTE_ETH_RX_OFFLOAD_TCP_CKSUM;
        settings.txmode.offloads |= RTE_ETH_TX_OFFLOAD_TCP_CKSUM;
    }
    if ((error = rte_eth_dev_configure(port, 1, 1, &settings))) return error;
    if ((error = rte_eth_dev_adjust_nb_rx_tx_desc(port, &receive_ring, &transmit_ring))) return error;

    unsigned buffers = receive_ring + transmit_ring + 2 * POOL_CACHE + 4 * BURST;
    int node = rte_eth_dev_socket_id(port);
    device->pool = rte_pktmbuf_pool_create("placewire", buffers, POOL_CACHE, 0, buffer + RTE_PKTMBUF_HEADROOM, node);
    if (!device->pool) return -ENOMEM;
    if ((error = rte_eth_rx_queue_setup(port, 0, receive_ring, node, NULL, device->pool))) return error;
    if ((error = rte_eth_tx_queue_setup(port, 0, transmit_ring, node, NULL))) return error;
    if ((error = rte_eth_dev_start(port))) return error;
    // Neighbour discovery needs it. A driver without the setting has no filter either.
    rte_eth_allmulticast_enable(port);
    return 0;
}

// Closes the port and removes its device, which pw_probe can bring back.
void pw_close(struct pw_device *device) {
    enter(device);
    rte_pktmbuf_free(device->reserved);
    rte_pktmbuf_free_bulk(device->pending, device->pending_count);
    struct rte_eth_dev_info info;
    bool is_known = rte_eth_dev_info_get(device->port, &info) == 0;
    rte_eth_dev_stop(device->port);
    rte_eth_dev_close(device->port);
    if (is_known) rte_dev_remove(info.device);
    rte_mempool_free(device->pool);
    free(device);
}

// Takes the first port. Returns null for want of memory.
struct pw_device *pw_open(void) {
    struct pw_device *device = calloc(1, sizeof *device);
    if (device) device->port = rte_eth_find_next(0), device->lcore = rte_get_main_lcore();
    return device;
}

bool pw_link_is_up(struct pw_device *device) {
    struct rte_eth_link link;
    return rte_eth_link_get_nowait(device->port, &link) != 0 || link.link_status == RTE_ETH_LINK_UP;
}

uint64_t pw_dropped(struct pw_device *device) {
    struct rte_eth_stats statistics;
    return rte_eth_stats_get(device->port, &statistics) ? 0 : statistics.imissed;
}

// Takes up to BURST frames, which are the caller's until pw_free.
uint32_t pw_receive(struct pw_device *device, struct rte_mbuf **frames) {
    enter(device);
    uint16_t count = rte_eth_rx_burst(device->port, 0, frames, BURST);
    for (unsigned i = 0; i < count; i++) rte_prefetch0(rte_pktmbuf_mtod(frames[i], void *));
    return count;
}

struct pw_segment pw_segment(const struct rte_mbuf *buffer) {
    bool is_good = (buffer->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK) == RTE_MBUF_F_RX_L4_CKSUM_GOOD;
    return (struct pw_segment){rte_pktmbuf_mtod(buffer, uint8_t *), buffer->next, buffer->data_len, is_good};
}

void pw_free(struct pw_device *device, struct rte_mbuf **frames, uint32_t count) {
    enter(device);
    rte_pktmbuf_free_bulk(frames, count);
}

// Offers the queued frames to the driver, and returns how many are left.
uint32_t pw_flush(struct pw_device *device) {
    enter(device);
    uint16_t taken = rte_eth_tx_burst(device->port, 0, device->pending, device->pending_count);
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

// Queues the reserved frame. With `offload`, the device fills in its checksum if it is TCP.
// False if the driver refuses it.
bool pw_commit(struct pw_device *device, uint16_t len, bool offload) {
    struct rte_mbuf *buffer = device->reserved;
    buffer->pkt_len = buffer->data_len = len;
    buffer->ol_flags = 0;
    struct rte_net_hdr_lens headers;
    uint32_t type = offload ? rte_net_get_ptype(buffer, &headers, RTE_PTYPE_L2_MASK | RTE_PTYPE_L3_MASK | RTE_PTYPE_L4_MASK) : 0;
    if ((type & RTE_PTYPE_L4_MASK) == RTE_PTYPE_L4_TCP) {
        buffer->l2_len = headers.l2_len, buffer->l3_len = headers.l3_len, buffer->l4_len = headers.l4_len;
        buffer->ol_flags = RTE_MBUF_F_TX_TCP_CKSUM | (RTE_ETH_IS_IPV6_HDR(type) ? RTE_MBUF_F_TX_IPV6 : RTE_MBUF_F_TX_IPV4);
        // The first puts in the pseudo-header's sum, which not every driver does for itself.
        if (rte_net_intel_cksum_prepare(buffer) || rte_eth_tx_prepare(device->port, 0, &buffer, 1) != 1) return false;
    }
    device->pending[device->pending_count++] = buffer;
    device->reserved = NULL;
    return true;
}

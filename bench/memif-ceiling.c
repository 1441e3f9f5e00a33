// The most that a DPDK memif link can carry, with no protocol on top. See ceiling.h for the roles.
//
//   memif-ceiling sink|source|echo|ping FRAME_BYTES SECONDS copy|untouched EAL_ARGUMENT...
//
// With `copy` each side copies every byte once, as an RDMA stack must. With `untouched` only the
// driver handles the bytes, as in testpmd's txonly and rxonly modes. It shares no code with
// placewire's port, whose costs must not lower the ceiling.
// Build: cc -O2 -o memif-ceiling memif-ceiling.c $(pkg-config --cflags --libs libdpdk)
#include <signal.h>
#include <stdbool.h>
#include <unistd.h>

#include <rte_eal.h>
#include <rte_ethdev.h>
#include <rte_mbuf.h>

#include "ceiling.h"

enum { PORT = 0, RING = 1024, BUFFERS = 2047, POOL_CACHE = 256, LEAST_BUFFER = 2048 };

static struct rte_mempool *pool;
static bool copies;

static void send_frames(int count, int bytes) {
    struct rte_mbuf *frames[BATCH];
    if (rte_pktmbuf_alloc_bulk(pool, frames, count)) fail("out of buffers");
    for (int i = 0; i < count; i++) {
        char *data = rte_pktmbuf_append(frames[i], bytes);
        if (copies) memcpy(data, next_piece(bytes), bytes);
    }
    for (int sent = 0; sent < count;) sent += rte_eth_tx_burst(PORT, 0, frames + sent, count - sent);
}

static int receive_frames(void) {
    struct rte_mbuf *frames[BATCH];
    int count = rte_eth_rx_burst(PORT, 0, frames, BATCH);
    for (int i = 0; copies && i < count; i++)
        memcpy(next_piece(frames[i]->data_len), rte_pktmbuf_mtod(frames[i], char *), frames[i]->data_len);
    if (count) rte_pktmbuf_free_bulk(frames, count);
    return count;
}

static void start_port(int bytes) {
    struct rte_eth_conf settings = {0};
    int room = RTE_MAX(bytes, (int)LEAST_BUFFER) + RTE_PKTMBUF_HEADROOM;
    pool = rte_pktmbuf_pool_create("ceiling", BUFFERS, POOL_CACHE, 0, room, SOCKET_ID_ANY);
    if (!pool) fail("no memory for the buffers");
    if (rte_eth_dev_configure(PORT, 1, 1, &settings) ||
        rte_eth_rx_queue_setup(PORT, 0, RING, SOCKET_ID_ANY, NULL, pool) ||
        rte_eth_tx_queue_setup(PORT, 0, RING, SOCKET_ID_ANY, NULL) || rte_eth_dev_start(PORT))
        fail("the port did not start");
}

// When the peer leaves, the driver unmaps the rings even in the middle of a burst.
static void leave_without_a_core_dump(int signal) { _exit(128 + signal); }

int main(int argc, char **argv) {
    if (argc < 6) fail("usage: memif-ceiling ROLE FRAME_BYTES SECONDS copy|untouched EAL_ARGUMENT...");
    const char *role = argv[1];
    int bytes = atoi(argv[2]);
    double seconds = atof(argv[3]);
    copies = !strcmp(argv[4], "copy");
    if (rte_eal_init(argc - 4, argv + 4) < 0) fail("DPDK did not start");
    start_port(bytes);
    signal(SIGSEGV, leave_without_a_core_dump);
    // A burst waits for as long as the link is down or full.
    alarm(seconds + 30);
    play(role, bytes, seconds);
    _exit(0);
}

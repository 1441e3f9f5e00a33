// The most that a DPDK memif link can carry, with no protocol on top. See ceiling.h for the roles.
//
//   memif-ceiling sink|source|echo|ping FRAME_BYTES SECONDS EAL_ARGUMENT...
//
// Each side copies every byte once, as an RDMA stack must. It shares no code with placewire's port,
// whose costs must not lower the ceiling.
// Build: cc -O2 -o memif-ceiling memif-ceiling.c $(pkg-config --cflags --libs libdpdk)
#include <signal.h>
#include <unistd.h>

#include <rte_eal.h>
#include <rte_ethdev.h>
#include <rte_mbuf.h>

#include "ceiling.h"

// In zero-copy mode the client's buffers fill both rings.
enum { PORT = 0, RING = 1024, BUFFERS = 4095, POOL_CACHE = 256, BUFFER_BYTES = 2048 };

static struct rte_mempool *pool;

static void send_frames(int count, int bytes) {
    struct rte_mbuf *frames[BATCH];
    if (rte_pktmbuf_alloc_bulk(pool, frames, count)) fail("out of buffers");
    for (int i = 0; i < count; i++) memcpy(rte_pktmbuf_append(frames[i], bytes), next_piece(bytes), bytes);
    for (int sent = 0; sent < count;) sent += rte_eth_tx_burst(PORT, 0, frames + sent, count - sent);
}

static int receive_frames(int bytes) {
    struct rte_mbuf *frames[BATCH];
    int count = rte_eth_rx_burst(PORT, 0, frames, BATCH), whole = 0;
    for (int i = 0; i < count; i++) {
        int len = frames[i]->data_len;
        memcpy(next_piece(len), rte_pktmbuf_mtod(frames[i], char *), len);
        whole += len == bytes;
    }
    if (count) rte_pktmbuf_free_bulk(frames, count);
    return whole;
}

static void start_port(void) {
    struct rte_eth_conf settings = {0};
    int room = BUFFER_BYTES + RTE_PKTMBUF_HEADROOM;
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
    if (argc < 5) fail("usage: memif-ceiling ROLE FRAME_BYTES SECONDS EAL_ARGUMENT...");
    const char *role = argv[1];
    int bytes = frame_length(argv[2], 60, BUFFER_BYTES);
    double seconds = atof(argv[3]);
    if (rte_eal_init(argc - 3, argv + 3) < 0) fail("DPDK did not start");
    start_port();
    signal(SIGSEGV, leave_without_a_core_dump);
    // A burst waits for as long as the link is down or full.
    alarm(seconds + 30);
    play(role, bytes, seconds);
    _exit(0);
}

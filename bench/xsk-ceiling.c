// The most that AF_XDP can carry over a link, with no protocol on top. See ceiling.h for the roles.
//
//   xsk-ceiling sink|source|echo|ping FRAME_BYTES SECONDS IFACE native|generic
//
// Each side copies every byte once, as an RDMA stack must. Frames above one UMEM chunk use
// multi-buffer. In generic mode it can be the sink of packet-ceiling's large frames, which native
// mode would make a veth segment.
// Build: cc -O2 -o xsk-ceiling xsk-ceiling.c -lbpf
#define _GNU_SOURCE
#include <bpf/bpf.h>
#include <linux/if_link.h>
#include <linux/if_xdp.h>
#include <net/if.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "ceiling.h"

enum { CHUNK = 4096, RING = 2048 };
enum { USE_SG = 1 << 4, CONTINUED = 1, HAS_FRAGS = 1 << 5 };

struct ring { uint32_t *producer, *consumer; void *slots; };

static struct ring rx, tx, fill, done;
static char *umem;
// With a socket for each direction, the kernel does not pass one from core to core.
static int xsk, sender;

static struct ring map_ring(int socket, struct xdp_ring_offset at, size_t slot, off_t page) {
    char *base = mmap(0, at.desc + RING * slot, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, socket, page);
    must(base == MAP_FAILED ? -1 : 0, "mmap ring");
    return (struct ring){(void *)(base + at.producer), (void *)(base + at.consumer), base + at.desc};
}

static void make_ring(int socket, int name) {
    must(setsockopt(socket, SOL_XDP, name, &(int){RING}, sizeof(int)), "setsockopt");
}

static void open_sockets(int ifindex) {
    xsk = must(socket(AF_XDP, SOCK_RAW, 0), "socket");
    sender = must(socket(AF_XDP, SOCK_RAW, 0), "socket");
    size_t size = 2ul * RING * CHUNK;
    umem = aligned_alloc(1 << 21, size);
    madvise(umem, size, MADV_HUGEPAGE);
    struct { uint64_t addr, len; uint32_t chunk, headroom, flags, metadata; } reg = {(uint64_t)umem, size, CHUNK};
    must(setsockopt(xsk, SOL_XDP, XDP_UMEM_REG, &reg, sizeof reg), "register UMEM");
    make_ring(xsk, XDP_RX_RING), make_ring(sender, XDP_TX_RING);
    make_ring(xsk, XDP_UMEM_FILL_RING), make_ring(xsk, XDP_UMEM_COMPLETION_RING);
    struct xdp_mmap_offsets at;
    socklen_t len = sizeof at;
    must(getsockopt(xsk, SOL_XDP, XDP_MMAP_OFFSETS, &at, &len), "ring offsets");
    rx = map_ring(xsk, at.rx, sizeof(struct xdp_desc), XDP_PGOFF_RX_RING);
    tx = map_ring(sender, at.tx, sizeof(struct xdp_desc), XDP_PGOFF_TX_RING);
    fill = map_ring(xsk, at.fr, sizeof(uint64_t), XDP_UMEM_PGOFF_FILL_RING);
    done = map_ring(xsk, at.cr, sizeof(uint64_t), XDP_UMEM_PGOFF_COMPLETION_RING);
    for (int i = 0; i < RING; i++) ((uint64_t *)fill.slots)[i] = (uint64_t)(RING + i) * CHUNK;
    STORE(fill.producer, RING);
    struct sockaddr_xdp addr = {AF_XDP, XDP_COPY | USE_SG, ifindex};
    must(bind(xsk, (void *)&addr, sizeof addr), "bind");
    struct sockaddr_xdp shared = {AF_XDP, XDP_SHARED_UMEM, ifindex, 0, xsk};
    must(bind(sender, (void *)&shared, sizeof shared), "bind");
}

// Attaches `return bpf_redirect_map(&sockets, 0, XDP_PASS)` until the process ends.
static void redirect_everything(int ifindex, int mode) {
    int map = must(bpf_map_create(BPF_MAP_TYPE_XSKMAP, "sockets", 4, 4, 1, 0), "create map"), queue = 0;
    must(bpf_map_update_elem(map, &queue, &xsk, 0), "update map");
    struct bpf_insn code[] = {
        {BPF_LD | BPF_DW | BPF_IMM, 1, BPF_PSEUDO_MAP_FD, 0, map}, {0},
        {BPF_ALU64 | BPF_MOV, 2, 0, 0, 0}, {BPF_ALU64 | BPF_MOV, 3, 0, 0, XDP_PASS},
        {BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_redirect_map}, {BPF_JMP | BPF_EXIT}};
    LIBBPF_OPTS(bpf_prog_load_opts, load, .prog_flags = HAS_FRAGS, .expected_attach_type = BPF_XDP);
    int program = must(bpf_prog_load(BPF_PROG_TYPE_XDP, "ceiling", "MIT", code, 6, &load), "load program");
    LIBBPF_OPTS(bpf_link_create_opts, link, .flags = mode);
    must(bpf_link_create(program, ifindex, BPF_XDP, &link), "attach program");
}

static void send_frames(int count, int bytes) {
    uint32_t head = *tx.producer;
    for (int i = 0; i < count; i++)
        for (int left = bytes, len; left; left -= len, head++) {
            len = left < CHUNK ? left : CHUNK;
            uint64_t addr = (uint64_t)(head % 256) * CHUNK;
            memcpy(umem + addr, next_piece(len), len);
            ((struct xdp_desc *)tx.slots)[head % RING] = (struct xdp_desc){addr, len, left > len ? CONTINUED : 0};
        }
    STORE(tx.producer, head);
    while (LOAD(tx.consumer) != head) {
        sendto(sender, 0, 0, MSG_DONTWAIT, 0, 0);
        STORE(done.consumer, LOAD(done.producer));
    }
}

static int receive_frames(int bytes) {
    static int arrived;
    uint32_t tail = *rx.consumer, head = LOAD(rx.producer), refill = *fill.producer;
    if (tail == head) return 0;
    int frames = 0;
    for (; tail != head; tail++) {
        struct xdp_desc d = ((struct xdp_desc *)rx.slots)[tail % RING];
        memcpy(next_piece(d.len), umem + d.addr, d.len);
        arrived += d.len;
        if (!(d.options & CONTINUED)) frames += arrived == bytes, arrived = 0;
        ((uint64_t *)fill.slots)[refill++ % RING] = d.addr & ~(uint64_t)(CHUNK - 1);
    }
    STORE(rx.consumer, tail), STORE(fill.producer, refill);
    return frames;
}

int main(int argc, char **argv) {
    if (argc != 6) fail("usage: xsk-ceiling sink|source|echo|ping FRAME_BYTES SECONDS IFACE native|generic");
    int bytes = frame_length(argv[2], 60, MESSAGE - 1), ifindex = if_nametoindex(argv[4]);
    must(ifindex ? 0 : -1, argv[4]);
    open_sockets(ifindex);
    redirect_everything(ifindex, strcmp(argv[5], "generic") ? XDP_FLAGS_DRV_MODE : XDP_FLAGS_SKB_MODE);
    play(argv[1], bytes, atof(argv[3]));
}

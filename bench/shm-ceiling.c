// A bare ring in shared memory: each side copies every byte once, and nothing is checked.
//
//   shm-ceiling sink|source|echo|ping BYTES SECONDS FILE
//
// FILE is an empty file in memory, which both ends open. ceiling.h explains the roles.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ceiling.h"

enum { SLOTS = 16, SLOT_BYTES = 1 << 14 };

// The flag shares a cache line with the first bytes, so that the reader waits on the data itself.
struct slot {
    _Alignas(64) unsigned is_full;
    char bytes[SLOT_BYTES];
};

static struct slot *outgoing, *incoming;

static void send_frames(int count, int bytes) {
    static unsigned sent;
    while (count--) {
        struct slot *slot = &outgoing[sent++ % SLOTS];
        while (LOAD(&slot->is_full)) {}
        memcpy(slot->bytes, next_piece(bytes), bytes);
        STORE(&slot->is_full, 1);
    }
}

// A short message is answered at once, with no look at the slot after it.
static int receive_frames(int bytes) {
    static unsigned received;
    int count = 0, most = bytes < SLOT_BYTES ? 1 : BATCH;
    for (struct slot *slot; count < most && LOAD(&(slot = &incoming[received % SLOTS])->is_full); count++) {
        memcpy(next_piece(bytes), slot->bytes, bytes);
        STORE(&slot->is_full, 0);
        received++;
    }
    return count;
}

int main(int argc, char **argv) {
    if (argc != 5) fail("usage: shm-ceiling sink|source|echo|ping BYTES SECONDS FILE");
    int bytes = frame_length(argv[2], 1, SLOT_BYTES), file = must(open(argv[4], O_RDWR), argv[4]);
    size_t len = 2 * SLOTS * sizeof(struct slot);
    must(ftruncate(file, len), argv[4]);
    struct slot *rings = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    must(rings == MAP_FAILED ? -1 : 0, argv[4]);
    int serves = !strcmp(argv[1], "source") || !strcmp(argv[1], "echo");
    outgoing = rings + (serves ? 0 : SLOTS), incoming = rings + (serves ? SLOTS : 0);
    play(argv[1], bytes, atof(argv[3]));
}

// The roles that measure a link with no protocol on top, and the message that they copy.
//
// `sink` measures what `source` sends, and `ping` the half round trip to `echo`. Start `source` or
// `echo` first, and wait for it to print "ready". The measuring end prints one JSON object.
#pragma once
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { BATCH = 32, MESSAGE = 1 << 16, MOST_TRIPS = 1 << 22 };

#define LOAD(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
#define STORE(p, v) __atomic_store_n(p, v, __ATOMIC_RELEASE)

// Long enough to fault in the pages of the rings, which is not counted.
static const double WARM_UP_SECONDS = 0.1;
// The receiving core keeps hundreds of megabytes of the pages that it frees, so the sender starts on
// fresh ones. A virtual machine's host may have to supply those first, at a tenth of the speed.
static const double WARM_UP_BYTES = 1 << 30, LONGEST_WARM_UP_SECONDS = 3;

// Each link provides these two. `receive_frames` does not wait, and counts whole frames of that length.
static void send_frames(int count, int bytes);
static int receive_frames(int bytes);

static char message[2 * MESSAGE] __attribute__((aligned(64)));

// The next `len` bytes of an endless run of 64 KiB messages.
static inline char *next_piece(unsigned len) {
    static unsigned offset;
    char *piece = message + offset;
    offset = (offset + len) % MESSAGE;
    return piece;
}

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

static _Noreturn void fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    exit(1);
}

static inline int must(long result, const char *what) {
    if (result < 0) perror(what), exit(1);
    return result;
}

static int frame_length(const char *argument, int least, int most) {
    int bytes = atoi(argument);
    if (bytes < least || bytes > most) fprintf(stderr, "a frame has %d to %d bytes\n", least, most), exit(1);
    return bytes;
}

static void sink(int bytes, double seconds) {
    for (double patience = now() + 10; !receive_frames(bytes);)
        if (now() > patience) fail("no frame arrived");
    for (double first = now(), spent = 0, moved = 0; spent < LONGEST_WARM_UP_SECONDS; spent = now() - first) {
        moved += receive_frames(bytes) * bytes;
        if (spent >= WARM_UP_SECONDS && moved >= WARM_UP_BYTES) break;
    }
    double start = now(), frames = 0, elapsed;
    while ((elapsed = now() - start) < seconds) frames += receive_frames(bytes);
    printf("{\"seconds\": %f, \"gbps\": %f, \"frames_per_second\": %f}\n", elapsed,
           frames * bytes * 8 / elapsed / 1e9, frames / elapsed);
}

static int ascending(const void *a, const void *b) {
    float x = *(const float *)a, y = *(const float *)b;
    return (x > y) - (x < y);
}

// Nothing is sent twice: a late echo would then pass for the quick answer to a later frame.
static void ping(int bytes, double seconds) {
    static float trips[MOST_TRIPS];
    size_t n = 0;
    double start = now() + WARM_UP_SECONDS;
    do {
        double sent = now();
        send_frames(1, bytes);
        for (unsigned spins = 1; !receive_frames(bytes); spins++)
            if (spins % 4096 == 0 && now() > sent + 10) fail("a frame got no echo");
        if (sent >= start) trips[n++] = (now() - sent) / 2 * 1e6;
    } while (n == 0 || (now() < start + seconds && n < MOST_TRIPS));
    qsort(trips, n, sizeof *trips, ascending);
    printf("{\"latency_us\": {\"p50\": %f, \"p99\": %f}}\n", trips[n / 2], trips[n * 99 / 100]);
}

static void play(const char *role, int bytes, double seconds) {
    memset(message, 0x42, sizeof message);
    fputs("ready\n", stderr);
    double end = now() + seconds;
    if (!strcmp(role, "sink")) {
        sink(bytes, seconds);
    } else if (!strcmp(role, "ping")) {
        ping(bytes, seconds);
    } else if (!strcmp(role, "source")) {
        while (now() < end) send_frames(BATCH, bytes);
    } else if (!strcmp(role, "echo")) {
        for (unsigned spins = 1; spins % 4096 || now() < end; spins++)
            if (receive_frames(bytes)) send_frames(1, bytes);
    } else {
        fail("the role is sink, source, echo or ping");
    }
    fflush(stdout);
}

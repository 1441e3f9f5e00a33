/* usage: lifetime receive|exit|_exit|fork|orphan|linger ADDRESS
 *
 * The receiver checks and counts messages until its connection ends. Each other role sends them,
 * and then leaves in its own way, with nothing closed. */
#include "rig.h"
#include <sys/wait.h>

enum { MESSAGES = 8 };

static int serve(const char *address)
{
    struct end end = take_request(new_id(address, 1));
    int count = 0;
    receive(&end, SIZE);
    CHECK(!rdma_accept(end.id, NULL));
    await(end.id, RDMA_CM_EVENT_ESTABLISHED);
    while (next_completion(&end).status == IBV_WC_SUCCESS) {
        count++;
        CHECK(end.bytes[0] == count && !memcmp(end.bytes, end.bytes + 1, SIZE - 1));
        printf("got %d\n", count);
        /* A slow reader, so that the sender has bytes in hand when it leaves. */
        usleep(20000);
        receive(&end, SIZE);
    }
    await(end.id, RDMA_CM_EVENT_DISCONNECTED);
    printf("disconnected after %d\n", count);
    return 0;
}

/* A child cannot use what it inherits, can start afresh, and does no harm when it exits. */
static void fork_a_child(struct end *end)
{
    int status;
    pid_t child = fork();
    if (!child) {
        CHECK(post(end, (struct ibv_send_wr){.opcode = IBV_WR_SEND}, 1) == EIO);
        rdma_destroy_qp(end->id);
        CHECK(ibv_alloc_pd(end->id->verbs));
        exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

int main(int argc, char **argv)
{
    CHECK(argc == 3 && !setvbuf(stdout, NULL, _IOLBF, 0));
    const char *role = argv[1];
    if (!strcmp(role, "receive"))
        return serve(argv[2]);
    struct end end = equip(new_id(argv[2], 0));
    CHECK(!rdma_connect(end.id, NULL));
    await(end.id, RDMA_CM_EVENT_ESTABLISHED);
    for (int count = 1; count <= MESSAGES; count++) {
        if (count == 3 && !strcmp(role, "fork"))
            fork_a_child(&end);
        memset(end.bytes, count, SIZE);
        CHECK(!post(&end, (struct ibv_send_wr){.opcode = IBV_WR_SEND}, SIZE));
        completed(&end, IBV_WC_SEND);
    }
    if (!strcmp(role, "_exit"))
        _exit(0);
    if (!strcmp(role, "orphan") && !fork())
        pause();
    if (!strcmp(role, "orphan") || !strcmp(role, "linger")) {
        printf("waiting\n");
        pause();
    }
    return 0;
}

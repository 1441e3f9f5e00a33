/* usage: work CASE
 *
 * When posted work takes effect, and what a queue pair lets its peer do. */
#include "ends.h"
#include <pthread.h>
#include <time.h>

static void allow(struct ibv_qp *qp, unsigned flags)
{
    CHECK(!ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_access_flags = flags}, IBV_QP_ACCESS_FLAGS));
}

static enum ibv_wc_status access_b(enum ibv_wr_opcode opcode)
{
    struct ibv_send_wr request = at_b(opcode, b.mr->rkey, 0);
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        request.wr.atomic = (typeof(request.wr.atomic)){(uintptr_t)b.bytes, 1, 0, b.mr->rkey};
    CHECK(!post(&a, request, 8));
    return next_completion(&a).status;
}

/* Each right opens its own operation, and no other. */
static void access_flags(void)
{
    const enum ibv_wr_opcode opcodes[] = {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD};
    const unsigned rights[] = {IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_REMOTE_READ, IBV_ACCESS_REMOTE_ATOMIC};
    for (int kind = 0; kind < 3; kind++) {
        meet_ends();
        allow(b.qp, rights[kind]);
        CHECK(access_b(opcodes[kind]) == IBV_WC_SUCCESS);
        allow(b.qp, ALL_ACCESS & ~rights[kind]);
        a.bytes[0] = 'a', b.bytes[0] = 'b';
        CHECK(access_b(opcodes[kind]) == IBV_WC_REM_ACCESS_ERR);
        CHECK(a.bytes[0] == 'a' && b.bytes[0] == 'b');
    }
}

static void access_flags_with_cm(void)
{
    struct ibv_qp_attr attributes;
    connect_ends();
    CHECK(access_b(IBV_WR_RDMA_READ) == IBV_WC_SUCCESS);
    CHECK(access_b(IBV_WR_ATOMIC_FETCH_AND_ADD) == IBV_WC_SUCCESS);
    CHECK(!ibv_query_qp(b.qp, &attributes, IBV_QP_ACCESS_FLAGS, &(struct ibv_qp_init_attr){0}));
    allow(b.qp, attributes.qp_access_flags & ~IBV_ACCESS_REMOTE_ATOMIC);
    CHECK(access_b(IBV_WR_RDMA_READ) == IBV_WC_SUCCESS);
    CHECK(access_b(IBV_WR_ATOMIC_FETCH_AND_ADD) == IBV_WC_REM_ACCESS_ERR);
}

static void placed_immediate(void)
{
    meet_ends();
    for (int round = 1; round <= 20; round++) {
        struct ibv_send_wr write = at_b(IBV_WR_RDMA_WRITE_WITH_IMM, b.mr->rkey, 0);
        write.wr_id = write.imm_data = a.bytes[SIZE - 1] = round;
        receive(&b, 0);
        CHECK(!post(&a, write, SIZE));
        CHECK(completed(&a, IBV_WC_RDMA_WRITE).wr_id == write.wr_id && b.bytes[SIZE - 1] == round);
        CHECK(completed(&b, IBV_WC_RECV_RDMA_WITH_IMM).imm_data == write.imm_data);
    }
    receive(&b, 0);
    CHECK(!post(&a, at_b(IBV_WR_RDMA_WRITE_WITH_IMM, b.mr->rkey + 1, 0), 8));
    CHECK(next_completion(&a).status == IBV_WC_REM_ACCESS_ERR);
}

enum { WORDS = 125, ROUNDS = 20000 };

/* All bytes of a Write are alike, and the next is posted only once this has seen them. */
static void *spin_on_the_last_word(void *seen)
{
    volatile uint64_t *words = (uint64_t *)b.bytes;
    for (uint64_t last = 0; last != UINT64_MAX;) {
        last = words[WORDS - 1];
        CHECK(last == (last & 0xff) * 0x0101010101010101);
        if (last != *(volatile uint64_t *)seen) {
            for (int at = 0; at < WORDS; at++)
                CHECK(words[at] == last);
            __atomic_store_n((uint64_t *)seen, last, __ATOMIC_RELEASE);
        }
    }
    return NULL;
}

static void last_word(void)
{
    static volatile uint64_t seen;
    pthread_t spinner;
    struct ibv_wc wc;
    connect_ends();
    CHECK(!pthread_create(&spinner, NULL, spin_on_the_last_word, (void *)&seen));
    /* On a busy machine the two threads seldom run together, so time bounds it too. */
    for (time_t round = ROUNDS, end = time(NULL) + 3; round >= 0; round--) {
        round = time(NULL) < end ? round : 0;
        memset(a.bytes, round ? 1 + round % 200 : 0xff, WORDS * 8);
        CHECK(!post(&a, at_b(IBV_WR_RDMA_WRITE, b.mr->rkey, 0), WORDS * 8));
        completed(&a, IBV_WC_RDMA_WRITE);
        while (seen != *(uint64_t *)a.bytes)
            CHECK(!ibv_poll_cq(b.cq, 1, &wc));
    }
    CHECK(!pthread_join(spinner, NULL));
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    CASE(access_flags);
    CASE(access_flags_with_cm);
    CASE(placed_immediate);
    CASE(last_word);
    return 2;
}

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
        connect_ends_without_cm();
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
    connect_ends_without_cm();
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

/* The peer has not named us yet, so nothing leaves the queue. */
static void refused_write(void)
{
    struct ibv_pd *pd = open_domain();
    int posted = 0;
    a = bare_end(pd, NULL), b = bare_end(pd, NULL);
    make_ready(a.qp, b.qp->qp_num);
    a.bytes[0] = 'a';
    /* An odd one out, so that the last place in the queue is not a pair of places. */
    struct ibv_send_wr unsignalled = at_b(IBV_WR_RDMA_WRITE, b.mr->rkey, 0), *bad;
    CHECK(!ibv_post_send(a.qp, &unsignalled, &bad));
    while (!post(&a, at_b(IBV_WR_RDMA_WRITE, b.mr->rkey, posted), 1))
        CHECK(++posted < 100);
    make_ready(b.qp, a.qp->qp_num);
    for (int at = 0; at < posted; at++)
        completed(&a, IBV_WC_RDMA_WRITE);
    CHECK(access_b(IBV_WR_RDMA_READ) == IBV_WC_SUCCESS);
    CHECK(posted >= 7 && b.bytes[posted - 1] == 'a' && b.bytes[posted] == 0);
}

static struct ibv_send_wr binding(struct ibv_mw *mw, uint32_t key, size_t offset)
{
    struct ibv_mw_bind_info range = {b.mr, (uintptr_t)b.bytes + offset, 8, IBV_ACCESS_REMOTE_WRITE};
    return (struct ibv_send_wr){.opcode = IBV_WR_BIND_MW, .bind_mw = {mw, key, range}};
}

/* The fence keeps the invalidation back until all of the list has been posted. */
static void invalidate_then_bind(void)
{
    connect_ends();
    struct ibv_mw *mw = ibv_alloc_mw(b.qp->pd, IBV_MW_TYPE_2);
    uint32_t old = ibv_inc_rkey(mw->rkey), new = ibv_inc_rkey(old);
    CHECK(!post(&b, binding(mw, old, 0), 0));
    completed(&b, IBV_WC_BIND_MW);

    struct ibv_send_wr bind = binding(mw, new, 64);
    bind.send_flags = IBV_SEND_SIGNALED;
    struct ibv_send_wr invalidate = {
        .opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = old, .send_flags = IBV_SEND_FENCE, .next = &bind};
    struct ibv_send_wr read = {
        .opcode = IBV_WR_RDMA_READ, .wr.rdma = {(uintptr_t)a.bytes, a.mr->rkey}, .next = &invalidate};
    CHECK(!post(&b, read, SIZE));
    completed(&b, IBV_WC_RDMA_READ);
    completed(&b, IBV_WC_BIND_MW);

    a.bytes[0] = 'a';
    CHECK(!post(&a, at_b(IBV_WR_RDMA_WRITE, new, 64), 1));
    completed(&a, IBV_WC_RDMA_WRITE);
    CHECK(access_b(IBV_WR_RDMA_READ) == IBV_WC_SUCCESS && b.bytes[64] == 'a');

    CHECK(!post(&b, binding(mw, old, 0), 0));
    CHECK(next_completion(&b).status == IBV_WC_MW_BIND_ERR);
}

static void early_send(void)
{
    connect_ends_without_cm();
    a.bytes[0] = 'a';
    CHECK(!post(&a, (struct ibv_send_wr){.opcode = IBV_WR_SEND}, 4096));
    usleep(200000);
    struct ibv_send_wr read = {.opcode = IBV_WR_RDMA_READ, .wr.rdma = {(uintptr_t)a.bytes, a.mr->rkey}};
    CHECK(!post(&b, read, 8));
    completed(&b, IBV_WC_RDMA_READ);
    CHECK(b.bytes[0] == 'a');
    receive(&b, 4096);
    CHECK(completed(&b, IBV_WC_RECV).byte_len == 4096);
}

static void late_receive(void)
{
    connect_ends();
    a.bytes[0] = 'a';
    CHECK(!post(&a, (struct ibv_send_wr){.opcode = IBV_WR_SEND}, 100));
    completed(&a, IBV_WC_SEND);
    CHECK(!rdma_disconnect(a.id));
    usleep(1200000);
    receive(&b, 100);
    CHECK(completed(&b, IBV_WC_RECV).byte_len == 100 && b.bytes[0] == 'a');
}

static void late_shared_receive(void)
{
    struct ibv_pd *pd = open_domain();
    struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {8, 1, 0}});
    a = bare_end(pd, NULL), b = bare_end(pd, srq);
    make_ready(a.qp, b.qp->qp_num);
    make_ready(b.qp, a.qp->qp_num);
    CHECK(!post(&a, at_b(IBV_WR_RDMA_WRITE, b.mr->rkey, 0), 0));
    completed(&a, IBV_WC_RDMA_WRITE);
    for (int count = 0; count < 2; count++)
        CHECK(!ibv_post_send(a.qp, &(struct ibv_send_wr){.opcode = IBV_WR_SEND}, &(struct ibv_send_wr *){0}));
    CHECK(!ibv_destroy_qp(a.qp));
    CHECK(!is_readable(pd->context->async_fd, 1200));
    struct ibv_sge sge = {(uintptr_t)b.bytes, 8, b.mr->lkey};
    CHECK(!ibv_post_srq_recv(srq, &(struct ibv_recv_wr){.sg_list = &sge, .num_sge = 1}, &(struct ibv_recv_wr *){0}));
    completed(&b, IBV_WC_RECV);
    CHECK(!ibv_modify_qp(b.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
    expect_async(pd->context, IBV_EVENT_QP_LAST_WQE_REACHED, b.qp);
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
    CASE(refused_write);
    CASE(invalidate_then_bind);
    CASE(early_send);
    CASE(late_receive);
    CASE(late_shared_receive);
    CASE(last_word);
    return 2;
}

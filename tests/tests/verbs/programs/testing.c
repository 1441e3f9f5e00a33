/* usage: testing CASE
 *
 * What no adapter offers. The cases for faults print what happens, and those for checks misuse a call. */
#include "roce.h"

static void release(struct end *end)
{
    CHECK(!ibv_destroy_qp(end->qp) && !ibv_destroy_cq(end->cq) && (!end->mr || !ibv_dereg_mr(end->mr)));
}

static void tidy(void)
{
    release(&a), release(&b);
    CHECK(!ibv_dealloc_pd(pd));
}

/* The status of each Send and each receive, until one fails. */
static void sends(void)
{
    connect_pair();
    for (int count = 1; count <= 200; count++) {
        receive(&b, 8);
        send_bytes(&a, 8);
        int error = status(&a);
        if (error || (error = status(&b))) {
            printf("%d: %s\n", count, ibv_wc_status_str(error));
            break;
        }
    }
    tidy();
}

static void registrations(void)
{
    static char bytes[8];
    for (int count = 1; count <= 40; count++)
        if (!ibv_reg_mr(pd, bytes, sizeof bytes, 0))
            printf("%d: %m\n", count);
}

/* It sleeps on the channel, which must not be told before the completion can be polled. */
static void lateness(void)
{
    struct ibv_cq *cq = ibv_create_cq(context, 8, NULL, ibv_create_comp_channel(context), 0);
    struct ibv_qp_init_attr init = {NULL, cq, cq, NULL, {8, 8, 1, 1, 0}, IBV_QPT_RC, 0};
    a = prepare(ibv_create_qp(pd, &init)), b = new_end(IBV_QPT_RC, NULL);
    join();
    uint64_t start = nanoseconds(CLOCK_MONOTONIC);
    CHECK(!ibv_req_notify_cq(cq, 0));
    write_to(&a, &b);
    CHECK(!ibv_get_cq_event(cq->channel, &cq, &(void *){NULL}) && !is_silent(&a, 0));
    printf("%d\n", (int)((nanoseconds(CLOCK_MONOTONIC) - start) / 1000000));
}

static void outage(void)
{
    connect_pair();
    write_to(&a, &b);
    CHECK(status(&a) == IBV_WC_SUCCESS && port_state() == IBV_PORT_ACTIVE);
    write_to(&a, &b);
    CHECK(status(&a) == IBV_WC_RETRY_EXC_ERR && event_comes(IBV_EVENT_PORT_ERR, 30000));
    CHECK(event_comes(IBV_EVENT_PORT_ACTIVE, 30000) && port_state() == IBV_PORT_ACTIVE);
    connect_pair();
    write_to(&a, &b);
    CHECK(status(&a) == IBV_WC_SUCCESS);
}

static void timestamps(void)
{
    int times = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
    struct ibv_cq_ex *cq = ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){.cqe = 8, .wc_flags = times});
    struct ibv_qp_init_attr init = {NULL, (void *)cq, (void *)cq, NULL, {8, 8, 1, 1, 0}, IBV_QPT_RC, 0};
    a = new_end(IBV_QPT_RC, NULL), b = prepare(ibv_create_qp(pd, &init));
    join();
    receive(&b, 8);
    uint64_t before = nanoseconds(CLOCK_MONOTONIC), wall = nanoseconds(CLOCK_REALTIME);
    send_bytes(&a, 8);
    CHECK(status(&a) == IBV_WC_SUCCESS);
    uint64_t after = nanoseconds(CLOCK_MONOTONIC);
    usleep(100000);
    CHECK(!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}));
    CHECK(before <= ibv_wc_read_completion_ts(cq) && ibv_wc_read_completion_ts(cq) <= after);
    CHECK(llabs((long long)(ibv_wc_read_completion_wallclock_ns(cq) - wall)) < 30000000000);
    ibv_end_poll(cq);
}

static void changed_buffer(void)
{
    connect_pair();
    receive(&b, 8);
    send_bytes(&a, 8);
    a.bytes[3]++;
    CHECK(status(&a) == IBV_WC_SUCCESS);
    tidy();
}

/* The answer shows that the Send is over. */
static void answered_buffer(void)
{
    connect_pair();
    for (int round = 0; round < 3; round++) {
        struct ibv_sge sge = {(uintptr_t)a.bytes + 64, 8, a.mr->lkey};
        struct ibv_send_wr send = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND}, *bad;
        receive(&a, 8), receive(&b, 8);
        a.bytes[64]++;
        CHECK(!ibv_post_send(a.qp, &send, &bad) && status(&b) == IBV_WC_SUCCESS);
        send_bytes(&b, 8);
        CHECK(status(&b) == IBV_WC_SUCCESS && status(&a) == IBV_WC_SUCCESS);
    }
    tidy();
}

/* The completion of a binding stands for the Write before it too. */
static void bound_buffer(void)
{
    connect_pair();
    struct ibv_mw *window = ibv_alloc_mw(pd, IBV_MW_TYPE_1);
    struct ibv_sge sge = {(uintptr_t)a.bytes, 8, a.mr->lkey};
    struct ibv_send_wr write = {.sg_list = &sge, .num_sge = 1, .wr.rdma = {(uintptr_t)b.bytes, b.mr->rkey}}, *bad;
    CHECK(!ibv_post_send(a.qp, &write, &bad));
    CHECK(!ibv_bind_mw(a.qp, window, &(struct ibv_mw_bind){7, IBV_SEND_SIGNALED, {a.mr, (uintptr_t)a.bytes, 8, 0}}));
    CHECK(status(&a) == IBV_WC_SUCCESS);
    a.bytes[0]++;
    write_to(&a, &b);
    CHECK(status(&a) == IBV_WC_SUCCESS && !ibv_dealloc_mw(window));
    tidy();
}

/* Prints its number, and then the length of the first datagram that its one receive takes. */
static void one_datagram(void)
{
    a = new_end(IBV_QPT_UD, NULL);
    receive(&a, 1024);
    printf("number %u\n", a.qp->qp_num);
    fflush(stdout);
    printf("length %u\n", completed(&a, IBV_WC_RECV).byte_len);
}

/* With no Read depth, to whatever listens on loopback. */
static void send_only(void)
{
    a = equip(new_id("127.0.0.1", 0));
    CHECK(!rdma_connect(a.id, &(struct rdma_conn_param){0}));
    await(a.id, RDMA_CM_EVENT_ESTABLISHED);
    send_bytes(&a, 8);
    CHECK(status(&a) == IBV_WC_SUCCESS);
}

static void deregistered_source(void)
{
    connect_pair();
    write_to(&a, &b);
    usleep(100000);
    CHECK(!ibv_dereg_mr(a.mr));
    a.mr = NULL;
    tidy();
}

static void deregistered_receive(void)
{
    connect_pair();
    receive(&b, 8);
    CHECK(!ibv_dereg_mr(b.mr));
    b.mr = NULL;
    tidy();
}

static void late_receive(void)
{
    connect_pair();
    write_to(&a, &b);
    CHECK(status(&a) == IBV_WC_SUCCESS);
    send_bytes(&a, 8);
    usleep(100000);
    receive(&b, 8);
    CHECK(status(&a) == IBV_WC_SUCCESS && status(&b) == IBV_WC_SUCCESS);
    tidy();
}

static void small_queue(void)
{
    queue_depth = 2;
    connect_pair();
    for (int count = 0; count < 3; count++) {
        receive(&b, 8);
        send_bytes(&a, 8);
        CHECK(status(&a) == IBV_WC_SUCCESS);
    }
    CHECK(status(&b) == IBV_WC_SUCCESS);
    tidy();
}

static void leak(void)
{
    connect_pair();
    release(&a);
}

int main(int argc, char **argv)
{
    CASE(sends);
    CASE(registrations);
    CASE(lateness);
    CASE(outage);
    CASE(timestamps);
    CASE(changed_buffer);
    CASE(answered_buffer);
    CASE(deregistered_source);
    CASE(deregistered_receive);
    CASE(late_receive);
    CASE(small_queue);
    CASE(leak);
    CASE(bound_buffer);
    CASE(one_datagram);
    CASE(send_only);
    return 2;
}

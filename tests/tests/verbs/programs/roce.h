/* Queue pairs as programs for RoCE make them, on the first device and its GID of 192.0.2.0/24 or loopback. */
#define _GNU_SOURCE
#include "rig.h"
#include <arpa/inet.h>
#include <time.h>

enum { QKEY = 0x1111, NOTHING = -1, GRH = sizeof(struct ibv_grh) };

static struct ibv_context *context;
static struct ibv_pd *pd;
static union ibv_gid gid;
static int gid_index, rnr_retry = 7, queue_depth = 16;
static struct end a, b;

static inline void open_device(void)
{
    CHECK((context = ibv_open_device(ibv_get_device_list(NULL)[0])) && (pd = ibv_alloc_pd(context)));
    gid_index = -1;
    do
        CHECK(!ibv_query_gid(context, 1, ++gid_index, &gid));
    while (gid.raw[11] != 0xff || gid.raw[0]);
}

static inline struct ibv_ah_attr way_here(void)
{
    return (struct ibv_ah_attr){
        .is_global = 1, .port_num = 1, .grh = {.dgid = gid, .sgid_index = gid_index, .hop_limit = 4}};
}

static inline void step(struct ibv_qp *qp, enum ibv_qp_state state, struct ibv_qp_attr to, int mask)
{
    to.qp_state = state, to.port_num = 1;
    CHECK(!ibv_modify_qp(qp, &to, IBV_QP_STATE | mask));
}

/* RC stops at INIT, and UD goes on to RTS. */
static inline struct end prepare(struct ibv_qp *qp)
{
    struct end end = {.qp = qp, .bytes = calloc(8192, 1)};
    CHECK(qp && (end.mr = ibv_reg_mr(pd, end.bytes, 8192, ALL_ACCESS)));
    end.cq = qp->send_cq;
    int is_ud = qp->qp_type == IBV_QPT_UD;
    step(qp, IBV_QPS_INIT, (struct ibv_qp_attr){.qkey = QKEY, .qp_access_flags = ALL_ACCESS & ~IBV_ACCESS_MW_BIND},
         IBV_QP_PKEY_INDEX | IBV_QP_PORT | (is_ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS));
    if (is_ud) {
        step(qp, IBV_QPS_RTR, (struct ibv_qp_attr){0}, 0);
        step(qp, IBV_QPS_RTS, (struct ibv_qp_attr){0}, IBV_QP_SQ_PSN);
    }
    return end;
}

static inline struct end new_end(enum ibv_qp_type type, struct ibv_srq *srq)
{
    struct ibv_cq *cq = ibv_create_cq(context, queue_depth, NULL, NULL, 0);
    struct ibv_qp_init_attr init = {NULL, cq, cq, srq, {16, 16, 1, 1, 0}, type, 0};
    CHECK(cq);
    return prepare(ibv_create_qp(pd, &init));
}

static inline void aim(struct end *end, uint32_t peer)
{
    struct ibv_qp_attr to = {.path_mtu = IBV_MTU_1024, .dest_qp_num = peer, .max_dest_rd_atomic = 4,
                             .min_rnr_timer = 12, .timeout = 14, .retry_cnt = 3, .rnr_retry = rnr_retry,
                             .max_rd_atomic = 4, .ah_attr = way_here()};
    step(end->qp, IBV_QPS_RTR, to, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    step(end->qp, IBV_QPS_RTS, to, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                                       IBV_QP_MAX_QP_RD_ATOMIC);
}

static inline void join(void)
{
    aim(&a, b.qp->qp_num);
    aim(&b, a.qp->qp_num);
}

static inline void connect_pair(void)
{
    a = new_end(IBV_QPT_RC, NULL), b = new_end(IBV_QPT_RC, NULL);
    join();
}

static inline void send_bytes(struct end *end, uint32_t length)
{
    CHECK(!post(end, (struct ibv_send_wr){.opcode = IBV_WR_SEND}, length));
}

static inline void write_to(struct end *from, struct end *to)
{
    struct ibv_send_wr write = {.opcode = IBV_WR_RDMA_WRITE, .wr.rdma = {(uintptr_t)to->bytes + 64, to->mr->rkey}};
    CHECK(!post(from, write, 8));
}

static inline int status(struct end *end)
{
    return next_completion(end).status;
}

static inline int is_silent(struct end *end, int milliseconds)
{
    usleep(1000 * milliseconds);
    return !ibv_poll_cq(end->cq, 1, &(struct ibv_wc){0});
}

/* Whether the event comes before a silence of so long. Others are passed over. */
static inline int event_comes(enum ibv_event_type type, int milliseconds)
{
    struct ibv_async_event event;
    while (is_readable(context->async_fd, milliseconds)) {
        CHECK(!ibv_get_async_event(context, &event));
        ibv_ack_async_event(&event);
        if (event.event_type == type)
            return 1;
    }
    return 0;
}

static inline enum ibv_port_state port_state(void)
{
    struct ibv_port_attr port;
    CHECK(!ibv_query_port(context, 1, &port));
    return port.state;
}

static inline uint64_t nanoseconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

/* In `main`: runs the function of this name if it is the first argument, and lists it if there is none. */
#define CASE(name) \
    if (argc < 2) \
        puts(#name); \
    else if (!strcmp(argv[1], #name)) \
        return open_device(), name(), 0

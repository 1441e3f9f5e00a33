/* Two ends in one process, on loopback, joined with rdma_cm or without. */
#include "rig.h"

static struct end a, b;

static inline void connect_ends(void)
{
    struct rdma_cm_id *listener = new_id("127.0.0.1", 1);
    a = equip(new_id("127.0.0.1", 0));
    CHECK(!rdma_connect(a.id, NULL));
    b = take_request(listener);
    CHECK(!rdma_accept(b.id, NULL));
    await(a.id, RDMA_CM_EVENT_ESTABLISHED);
    await(b.id, RDMA_CM_EVENT_ESTABLISHED);
}

static inline struct ibv_send_wr at_b(enum ibv_wr_opcode opcode, uint32_t key, size_t offset)
{
    return (struct ibv_send_wr){.opcode = opcode, .wr.rdma = {(uintptr_t)b.bytes + offset, key}};
}

static inline void expect_async(struct ibv_context *context, enum ibv_event_type type, void *object)
{
    struct ibv_async_event event;
    CHECK(!ibv_get_async_event(context, &event));
    CHECK(event.event_type == type && (void *)event.element.qp == object);
    ibv_ack_async_event(&event);
}

static inline struct ibv_pd *open_domain(void)
{
    struct ibv_pd *pd = ibv_alloc_pd(ibv_open_device(ibv_get_device_list(NULL)[0]));
    CHECK(pd);
    return pd;
}

static inline void make_ready(struct ibv_qp *qp, uint32_t peer)
{
    struct ibv_qp_attr to = {.qp_state = IBV_QPS_RTR, .dest_qp_num = peer, .ah_attr.is_global = 1};
    CHECK(!ibv_query_gid(qp->context, 1, 0, &to.ah_attr.grh.dgid));
    CHECK(!ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE));
    CHECK(!ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_INIT}, IBV_QP_STATE));
    CHECK(!ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_AV | IBV_QP_DEST_QPN));
    CHECK(!ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE));
}

static inline struct end bare_end(struct ibv_pd *pd, struct ibv_srq *srq)
{
    struct end end = {.bytes = calloc(SIZE, 1), .cq = ibv_create_cq(pd->context, 8, NULL, NULL, 0)};
    struct ibv_qp_init_attr init = {NULL, end.cq, end.cq, srq, {8, 8, 1, 1, 0}, IBV_QPT_RC, 0};
    CHECK(end.qp = ibv_create_qp(pd, &init));
    CHECK(end.mr = ibv_reg_mr(pd, end.bytes, SIZE, ALL_ACCESS));
    return end;
}

static inline void connect_ends_without_cm(void)
{
    struct ibv_pd *pd = open_domain();
    a = bare_end(pd, NULL), b = bare_end(pd, NULL);
    make_ready(a.qp, b.qp->qp_num);
    make_ready(b.qp, a.qp->qp_num);
}

/* In `main`: runs the function of this name if it is the first argument. */
#define CASE(name) \
    if (!strcmp(argv[1], #name)) \
        return name(), 0

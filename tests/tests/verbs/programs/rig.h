/* One connected queue pair with a registered buffer, for the test programs. */
#include <errno.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(holds) \
    do { \
        if (!(holds)) { \
            fprintf(stderr, "%s:%d: %s is false (errno: %m)\n", __FILE__, __LINE__, #holds); \
            exit(1); \
        } \
    } while (0)

enum {
    SIZE = 1 << 20,
    ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                 IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND,
};

struct end {
    struct rdma_cm_id *id;
    struct ibv_qp *qp;
    struct ibv_cq *cq;
    struct ibv_mr *mr;
    unsigned char *bytes;
};

static inline struct rdma_cm_event *expect_event(struct rdma_event_channel *channel,
                                                 enum rdma_cm_event_type type)
{
    struct rdma_cm_event *event;
    CHECK(!rdma_get_cm_event(channel, &event));
    if (event->event != type)
        fprintf(stderr, "got %s, status %d\n", rdma_event_str(event->event), event->status);
    CHECK(event->event == type);
    return event;
}

static inline void await(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
    CHECK(!rdma_ack_cm_event(expect_event(id->channel, type)));
}

static inline struct rdma_cm_id *new_id(const char *address, int passive)
{
    struct rdma_addrinfo hints = {.ai_flags = passive ? RAI_PASSIVE : 0}, *found;
    struct rdma_cm_id *id;
    CHECK(!rdma_getaddrinfo(address, "7471", &hints, &found));
    CHECK(!rdma_create_id(rdma_create_event_channel(), &id, NULL, RDMA_PS_TCP));
    if (passive) {
        CHECK(!rdma_bind_addr(id, found->ai_src_addr) && !rdma_listen(id, 0));
    } else {
        CHECK(!rdma_resolve_addr(id, NULL, found->ai_dst_addr, 1000));
        await(id, RDMA_CM_EVENT_ADDR_RESOLVED);
        CHECK(!rdma_resolve_route(id, 1000));
        await(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
    }
    rdma_freeaddrinfo(found);
    return id;
}

static inline struct end equip(struct rdma_cm_id *id)
{
    struct end end = {.id = id, .bytes = calloc(SIZE, 1)};
    CHECK(end.cq = ibv_create_cq(id->verbs, 64, NULL, ibv_create_comp_channel(id->verbs), 0));
    struct ibv_qp_init_attr init = {
        .send_cq = end.cq, .recv_cq = end.cq, .cap = {32, 32, 2, 2, 64}, .qp_type = IBV_QPT_RC};
    CHECK(!rdma_create_qp(id, NULL, &init));
    end.qp = id->qp;
    CHECK(end.mr = ibv_reg_mr(end.qp->pd, end.bytes, SIZE, ALL_ACCESS));
    return end;
}

static inline struct end take_request(struct rdma_cm_id *listener)
{
    struct rdma_cm_event *request = expect_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
    struct end end = equip(request->id);
    CHECK(!rdma_ack_cm_event(request));
    return end;
}

static inline void receive(struct end *end, uint32_t length)
{
    struct ibv_sge sge = {(uintptr_t)end->bytes, length, end->mr->lkey};
    struct ibv_recv_wr request = {.sg_list = &sge, .num_sge = 1}, *bad;
    CHECK(!ibv_post_recv(end->qp, &request, &bad));
}

/* Posts `request`, signalled, with the first `length` bytes of the buffer. */
static inline int post(struct end *end, struct ibv_send_wr request, uint32_t length)
{
    struct ibv_sge sge = {(uintptr_t)end->bytes, length, end->mr->lkey};
    struct ibv_send_wr *bad;
    if (!request.sg_list)
        request.sg_list = &sge, request.num_sge = 1;
    request.send_flags |= IBV_SEND_SIGNALED;
    return ibv_post_send(end->qp, &request, &bad);
}

static inline struct ibv_wc next_completion(struct end *end)
{
    struct ibv_wc wc;
    int count;
    while (!(count = ibv_poll_cq(end->cq, 1, &wc)))
        usleep(100);
    CHECK(count == 1 && wc.qp_num == end->qp->qp_num);
    return wc;
}

static inline struct ibv_wc completed(struct end *end, enum ibv_wc_opcode opcode)
{
    struct ibv_wc wc = next_completion(end);
    if (wc.status)
        fprintf(stderr, "got %s\n", ibv_wc_status_str(wc.status));
    CHECK(wc.status == IBV_WC_SUCCESS && wc.opcode == opcode);
    return wc;
}

static inline int is_readable(int descriptor, int milliseconds)
{
    return poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, milliseconds) == 1;
}

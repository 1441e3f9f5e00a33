/* usage: calls CASE
 *
 * What Debian's programs leave untried. Both ends are in this process, on loopback. */
#include "ends.h"
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <rdma/rdma_verbs.h>
#include <rdma/rsocket.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>

static void private_data(void)
{
    struct rdma_cm_id *listener = new_id("127.0.0.1", 1);
    for (int accept = 0; accept < 2; accept++) {
        struct rdma_conn_param ask = {"ask", 4, .responder_resources = 3, .initiator_depth = 5};
        a = equip(new_id("127.0.0.1", 0));
        CHECK(!rdma_connect(a.id, &ask));
        struct rdma_cm_event *event = expect_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
        struct rdma_conn_param told = event->param.conn;
        CHECK(event->listen_id == listener && !strcmp(told.private_data, "ask"));
        CHECK(told.responder_resources == 5 && told.initiator_depth == 3);
        b = equip(event->id);
        told.private_data = "yes";
        CHECK(!(accept ? rdma_accept(b.id, &told) : rdma_reject(b.id, "no!", 4)));
        rdma_ack_cm_event(event);
        event = expect_event(a.id->channel, accept ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_REJECTED);
        CHECK(!strcmp(event->param.conn.private_data, accept ? "yes" : "no!"));
    }
    CHECK(rdma_get_src_port(a.id) == rdma_get_dst_port(b.id));
}

static void late_rejection(void)
{
    struct rdma_cm_id *listener = new_id("127.0.0.1", 1);
    a = equip(new_id("127.0.0.1", 0));
    CHECK(!rdma_connect(a.id, NULL));
    b = take_request(listener);
    rdma_destroy_qp(a.id);
    usleep(200000);
    CHECK(!rdma_reject(b.id, NULL, 0));
}

/* An identifier has a domain as soon as it has a device, and its queue pair is made in that. */
static void default_domain(void)
{
    static char bytes[8];
    struct rdma_cm_id *listener = new_id("127.0.0.1", 1), *id = new_id("127.0.0.1", 0);
    struct ibv_mr *early = rdma_reg_msgs(id, bytes, sizeof bytes);
    CHECK(early && early->pd == equip(id).qp->pd && !rdma_connect(id, NULL));
    CHECK(expect_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST)->id->pd == early->pd);
}

static void immediate_and_inline(void)
{
    connect_ends();
    char text[] = "inline";
    struct ibv_sge pieces[] = {{(uintptr_t)text, 2, 0}, {(uintptr_t)text + 2, 5, 0}};
    struct ibv_send_wr write = at_b(IBV_WR_RDMA_WRITE_WITH_IMM, b.mr->rkey, 100);
    write.imm_data = 0x01020304, write.send_flags = IBV_SEND_INLINE;
    write.sg_list = pieces, write.num_sge = 2;
    CHECK(!post(&a, write, 0));
    text[0] = 'X';
    CHECK(!post(&a, (struct ibv_send_wr){.opcode = IBV_WR_SEND}, 9));
    receive(&b, 0);
    receive(&b, 50);
    struct ibv_wc wc = completed(&b, IBV_WC_RECV_RDMA_WITH_IMM);
    CHECK(wc.wc_flags == IBV_WC_WITH_IMM && wc.imm_data == 0x01020304 && wc.byte_len == 7);
    CHECK(!strcmp((char *)b.bytes + 100, "inline"));
    wc = completed(&b, IBV_WC_RECV);
    CHECK(wc.wc_flags == 0 && wc.byte_len == 9);
}

static void windows(void)
{
    connect_ends();
    struct ibv_mw_bind_info range = {b.mr, (uintptr_t)b.bytes + 64, 8, IBV_ACCESS_REMOTE_WRITE};
    struct ibv_mw *one = ibv_alloc_mw(b.qp->pd, IBV_MW_TYPE_1);
    struct ibv_mw *two = ibv_alloc_mw(b.qp->pd, IBV_MW_TYPE_2);
    uint32_t key = ibv_inc_rkey(two->rkey);
    CHECK(!ibv_bind_mw(b.qp, one, &(struct ibv_mw_bind){7, IBV_SEND_SIGNALED, range}));
    CHECK(completed(&b, IBV_WC_BIND_MW).wr_id == 7);
    CHECK(!post(&b, (struct ibv_send_wr){.opcode = IBV_WR_BIND_MW, .bind_mw = {two, key, range}}, 0));
    completed(&b, IBV_WC_BIND_MW);
    CHECK(ibv_dereg_mr(b.mr) == EBUSY);

    memcpy(a.bytes, "abcd", 4);
    receive(&b, 0);
    CHECK(!post(&a, at_b(IBV_WR_RDMA_WRITE, one->rkey, 64), 4));
    CHECK(!post(&a, at_b(IBV_WR_RDMA_WRITE, key, 68), 4));
    CHECK(!post(&a, (struct ibv_send_wr){.opcode = IBV_WR_SEND_WITH_INV, .invalidate_rkey = key}, 0));
    struct ibv_wc wc = completed(&b, IBV_WC_RECV);
    CHECK(wc.wc_flags == IBV_WC_WITH_INV && wc.invalidated_rkey == key);

    CHECK(!post(&a, at_b(IBV_WR_RDMA_WRITE, key, 65), 4));
    expect_async(b.id->verbs, IBV_EVENT_QP_ACCESS_ERR, b.qp);
    CHECK(!memcmp(b.bytes + 64, "abcdabcd", 9));

    /* A window that was invalidated is bound to nothing. */
    CHECK(ibv_dereg_mr(b.mr) == EBUSY && !ibv_dealloc_mw(one));
    CHECK(!ibv_dereg_mr(b.mr) && !ibv_dealloc_mw(two));
}

static void remote_fault(void)
{
    connect_ends();
    receive(&a, 8);
    CHECK(!post(&a, at_b(IBV_WR_RDMA_READ, b.mr->rkey, SIZE - 4), 8));
    CHECK(next_completion(&a).status == IBV_WC_REM_ACCESS_ERR);
    CHECK(next_completion(&a).status == IBV_WC_WR_FLUSH_ERR);
    await(a.id, RDMA_CM_EVENT_DISCONNECTED);
}

static void local_fault(void)
{
    struct ibv_qp_attr attributes;
    struct ibv_qp_init_attr init;
    connect_ends();
    CHECK(!post(&a, at_b(IBV_WR_RDMA_READ, b.mr->rkey, 0), 8));
    CHECK(!post(&a, (struct ibv_send_wr){.wr_id = 3, .opcode = IBV_WR_SEND}, SIZE + 1));
    completed(&a, IBV_WC_RDMA_READ);
    struct ibv_wc wc = next_completion(&a);
    CHECK(wc.status == IBV_WC_LOC_PROT_ERR && wc.wr_id == 3);
    CHECK(!ibv_query_qp(a.qp, &attributes, IBV_QP_STATE, &init) && attributes.qp_state == IBV_QPS_ERR);
    await(b.id, RDMA_CM_EVENT_DISCONNECTED);
}

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* libfabric destroys the queue pair at the event, and would lose a message that came before it. */
static void last_message(void)
{
    connect_ends();
    receive(&b, 8);
    CHECK(!post(&a, (struct ibv_send_wr){.opcode = IBV_WR_SEND}, 5));
    double start = seconds();
    CHECK(!rdma_disconnect(a.id));
    await(a.id, RDMA_CM_EVENT_DISCONNECTED);
    await(b.id, RDMA_CM_EVENT_DISCONNECTED);
    CHECK(seconds() - start >= 1 && completed(&b, IBV_WC_RECV).byte_len == 5);
}

static void notifications(void)
{
    struct ibv_cq *cq;
    void *context;
    connect_ends();
    int descriptor = b.cq->channel->fd;
    CHECK(!fcntl(descriptor, F_SETFL, O_NONBLOCK) && !ibv_req_notify_cq(b.cq, 1));
    for (int solicited = 0; solicited < 2; solicited++) {
        CHECK(ibv_get_cq_event(b.cq->channel, &cq, &context) == -1 && errno == EAGAIN);
        receive(&b, 8);
        struct ibv_send_wr send = {.opcode = IBV_WR_SEND, .send_flags = solicited * IBV_SEND_SOLICITED};
        CHECK(!post(&a, send, 8));
        completed(&b, IBV_WC_RECV);
        CHECK(is_readable(descriptor, 0) == solicited);
    }
    /* Arming again does not take back an event that is waiting. */
    CHECK(!ibv_req_notify_cq(b.cq, 0));
    CHECK(!ibv_get_cq_event(b.cq->channel, &cq, &context) && cq == b.cq);
    ibv_ack_cq_events(cq, 1);
    CHECK(ibv_destroy_cq(b.cq) == EBUSY);
    rdma_destroy_qp(b.id);
    CHECK(!ibv_destroy_cq(b.cq));
}

/* The target makes no call at all while it is read, added to and written. */
static void progress(void)
{
    connect_ends();
    volatile uint64_t *word = (uint64_t *)b.bytes;
    *word = 40;
    struct ibv_send_wr add = {.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                              .wr.atomic = {(uintptr_t)word, 2, 0, b.mr->rkey}};
    CHECK(!post(&a, add, 8));
    while (*word != 42 || *(volatile uint64_t *)a.bytes != 40)
        usleep(100);
    completed(&a, IBV_WC_FETCH_ADD);
}

/* Each end in turn is ready first, and sends before the other has named it. */
static void late_peer(void)
{
    struct ibv_pd *pd = open_domain();
    struct end ends[] = {bare_end(pd, NULL), bare_end(pd, NULL)};
    for (int turn = 0; turn < 2; turn++) {
        struct end *early = &ends[turn], *late = &ends[!turn];
        make_ready(early->qp, late->qp->qp_num);
        CHECK(!post(early, (struct ibv_send_wr){.opcode = IBV_WR_SEND}, 5));
        usleep(50000);
        make_ready(late->qp, early->qp->qp_num);
        receive(late, 8);
        CHECK(completed(late, IBV_WC_RECV).byte_len == 5);
        completed(early, IBV_WC_SEND);
    }
}

static void absent_peer(void)
{
    struct ibv_pd *pd = open_domain();
    a = bare_end(pd, NULL), b = bare_end(pd, NULL);
    make_ready(a.qp, b.qp->qp_num);
    CHECK(!post(&a, (struct ibv_send_wr){.opcode = IBV_WR_SEND}, 5));
    CHECK(next_completion(&a).status == IBV_WC_RETRY_EXC_ERR);
}

/* As on InfiniBand, the completion of a Write tells what became of it. */
static void placed_write(void)
{
    connect_ends_without_cm();
    for (int round = 1; round <= 20; round++) {
        struct ibv_send_wr write = at_b(IBV_WR_RDMA_WRITE, b.mr->rkey, 0);
        write.wr_id = a.bytes[SIZE - 1] = round;
        CHECK(!post(&a, write, SIZE));
        CHECK(completed(&a, IBV_WC_RDMA_WRITE).wr_id == write.wr_id && b.bytes[SIZE - 1] == round);
    }
    CHECK(!post(&a, at_b(IBV_WR_RDMA_WRITE, b.mr->rkey + 1, 0), 8));
    CHECK(next_completion(&a).status == IBV_WC_REM_ACCESS_ERR);
}

/* A peer that leaves does not flush our receives at once, and does not leave us hanging. */
static void departed_peer(void)
{
    connect_ends_without_cm();
    receive(&a, 8);
    double start = seconds();
    CHECK(!post(&a, at_b(IBV_WR_RDMA_WRITE, b.mr->rkey, 0), 8));
    completed(&a, IBV_WC_RDMA_WRITE);
    CHECK(!ibv_destroy_qp(b.qp));
    CHECK(next_completion(&a).status == IBV_WC_WR_FLUSH_ERR && seconds() - start >= 9);
}

/* Sends that were not signalled have left the queue pair, and outlast it. */
static void late_receiver(void)
{
    connect_ends_without_cm();
    CHECK(!post(&a, at_b(IBV_WR_RDMA_WRITE, b.mr->rkey, 0), 0));
    completed(&a, IBV_WC_RDMA_WRITE);
    for (unsigned length = 1; length <= 3; length++) {
        struct ibv_sge sge = {(uintptr_t)a.bytes, length, a.mr->lkey};
        struct ibv_send_wr send = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND}, *bad;
        CHECK(!ibv_post_send(a.qp, &send, &bad));
    }
    CHECK(!ibv_destroy_qp(a.qp));
    sleep(2);
    for (unsigned length = 1; length <= 3; length++) {
        receive(&b, 8);
        CHECK(completed(&b, IBV_WC_RECV).byte_len == length);
    }
}

static void shared_receives(void)
{
    struct ibv_pd *pd = open_domain();
    struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {4, 1, 0}});
    struct ibv_recv_wr second = {.wr_id = 2}, first = {.wr_id = 1, .next = &second}, *bad;
    a = bare_end(pd, NULL), b = bare_end(pd, srq);
    make_ready(a.qp, b.qp->qp_num);
    make_ready(b.qp, a.qp->qp_num);
    CHECK(!ibv_post_srq_recv(srq, &first, &bad));
    CHECK(!ibv_modify_srq(srq, &(struct ibv_srq_attr){.srq_limit = 2}, IBV_SRQ_LIMIT));
    CHECK(!post(&a, (struct ibv_send_wr){.opcode = IBV_WR_SEND}, 0));
    CHECK(completed(&b, IBV_WC_RECV).wr_id == 1);
    expect_async(pd->context, IBV_EVENT_SRQ_LIMIT_REACHED, srq);
    CHECK(!ibv_modify_qp(b.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
    expect_async(pd->context, IBV_EVENT_QP_LAST_WQE_REACHED, b.qp);
    CHECK(ibv_destroy_srq(srq) == EBUSY && !ibv_destroy_qp(b.qp) && !ibv_destroy_srq(srq));
}

static void refusals(void)
{
    connect_ends();
    struct ibv_pd *pd = a.qp->pd;
    CHECK(!ibv_create_ah(pd, &(struct ibv_ah_attr){.port_num = 1}) && errno == EINVAL);
    CHECK(ibv_attach_mcast(a.qp, NULL, 0) == EOPNOTSUPP);
    CHECK(rdma_join_multicast(a.id, NULL, NULL) == -1 && errno == EOPNOTSUPP);
    CHECK(post(&a, (struct ibv_send_wr){.opcode = IBV_WR_TSO}, 0) == EINVAL);
    CHECK(!ibv_reg_mr(pd, (void *)4096, 4096, 0) && errno == EFAULT);
    CHECK(!ibv_reg_mr(pd, a.bytes, 8, IBV_ACCESS_REMOTE_WRITE) && errno == EINVAL);
    CHECK(ibv_dealloc_pd(pd) == EBUSY);
    CHECK(!ibv_create_cq_ex(pd->context, &(struct ibv_cq_init_attr_ex){.wc_flags = IBV_WC_EX_WITH_CVLAN}) && errno == EOPNOTSUPP);
    CHECK(!ibv_alloc_dm(pd->context, &(struct ibv_alloc_dm_attr){0}) && errno == EOPNOTSUPP);
    CHECK(ibv_modify_cq(a.cq, &(struct ibv_modify_cq_attr){0}) == EOPNOTSUPP);
    CHECK(rsend(0, "", 0, 0) == -1 && ibv_rate_to_mbps(IBV_RATE_10_GBPS) == 10000);
    CHECK(ibv_rate_to_mult(IBV_RATE_400_GBPS) == 160 && mbps_to_ibv_rate(25781) == IBV_RATE_25_GBPS);
}

static void opened_by_name(void)
{
    CHECK(dlsym(dlopen("libibverbs.so", RTLD_NOW), "ibv_alloc_pd") == (void *)ibv_alloc_pd);
    CHECK(dlsym(dlopen("librdmacm.so.1", RTLD_NOW), "rdma_listen") == (void *)rdma_listen);
}

static long resident_bytes(void)
{
    long pages;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(fscanf(file, "%*d %ld", &pages) == 1 && !fclose(file));
    return pages * sysconf(_SC_PAGESIZE);
}

static long heap_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

static int descriptors(void)
{
    int count = 0;
    DIR *list = opendir("/proc/self/fd");
    while (readdir(list))
        count++;
    CHECK(!closedir(list));
    return count;
}

/* siw needs no completion to free a slot of the send queue, so a program may never ask for one. */
static void never_signalled(void)
{
    connect_ends();
    struct ibv_send_wr write = at_b(IBV_WR_RDMA_WRITE, b.mr->rkey, 0), *bad;
    write.sg_list = &(struct ibv_sge){(uintptr_t)"12345678", 8, 0};
    write.num_sge = 1, write.send_flags = IBV_SEND_INLINE;
    long before = heap_bytes();
    for (int count = 0; count < 20000; count++)
        for (int error; (error = ibv_post_send(a.qp, &write, &bad)); usleep(100))
            CHECK(error == ENOMEM);
    CHECK(heap_bytes() - before < 2 << 20);
}

static void dismantle(struct end *end)
{
    struct ibv_comp_channel *channel = end->cq->channel;
    rdma_destroy_qp(end->id);
    CHECK(!ibv_dereg_mr(end->mr) && !ibv_destroy_cq(end->cq) && !ibv_destroy_comp_channel(channel));
    CHECK(!rdma_destroy_id(end->id));
    free(end->bytes);
}

static void reconnect(struct rdma_cm_id *listener)
{
    a = equip(new_id("127.0.0.1", 0));
    CHECK(!rdma_connect(a.id, NULL));
    b = take_request(listener);
    receive(&b, 8);
    CHECK(!rdma_accept(b.id, NULL) && !ibv_req_notify_cq(b.cq, 0));
    await(a.id, RDMA_CM_EVENT_ESTABLISHED);
    await(b.id, RDMA_CM_EVENT_ESTABLISHED);
    CHECK(!post(&a, (struct ibv_send_wr){.opcode = IBV_WR_SEND}, 8));
    completed(&b, IBV_WC_RECV);
    CHECK(!rdma_disconnect(a.id));
    await(a.id, RDMA_CM_EVENT_DISCONNECTED);
    await(b.id, RDMA_CM_EVENT_DISCONNECTED);
    struct rdma_event_channel *channel = a.id->channel;
    dismantle(&a), dismantle(&b);
    rdma_destroy_event_channel(channel);
}

static void no_leaks(void)
{
    struct rdma_cm_id *listener = new_id("127.0.0.1", 1);
    /* The first region opens a descriptor for all. */
    CHECK(!ibv_dereg_mr(ibv_reg_mr(open_domain(), &a, sizeof a, 0)));
    int open_before = descriptors();
    long heap_before = 0;
    for (int round = -20; round < 200; round++) {
        if (round == 0)
            heap_before = heap_bytes();
        reconnect(listener);
        /* The sockets close a moment after the last event. */
        for (int tries = 0; descriptors() != open_before; usleep(1000))
            CHECK(++tries < 20000);
    }
    /* Of a destroyed event channel, about 100 bytes stay. */
    CHECK(heap_bytes() - heap_before < 200 * 160);
}

static void huge_region(void)
{
    const size_t size = 8ul << 30;
    /* Root's right to pass the limit goes with its user id. */
    CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, 0}));
    connect_ends();
    CHECK(!setuid(65534));
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(memory != MAP_FAILED);
    long before = resident_bytes();
    struct ibv_mr *mr = ibv_reg_mr(b.qp->pd, memory, size, ALL_ACCESS);
    long added = resident_bytes() - before;
    printf("registering 8 GiB added %ld bytes\n", added);
    CHECK(mr && added < 1 << 20);

    struct ibv_send_wr write = {.opcode = IBV_WR_RDMA_WRITE, .wr.rdma = {(uintptr_t)memory + size - 1, mr->rkey}};
    a.bytes[0] = 9;
    CHECK(!post(&a, write, 1));
    while (*(volatile char *)(memory + size - 1) != 9)
        usleep(100);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    CASE(private_data);
    CASE(immediate_and_inline);
    CASE(windows);
    CASE(remote_fault);
    CASE(local_fault);
    CASE(notifications);
    CASE(progress);
    CASE(late_peer);
    CASE(absent_peer);
    CASE(placed_write);
    CASE(departed_peer);
    CASE(shared_receives);
    CASE(refusals);
    CASE(opened_by_name);
    CASE(huge_region);
    CASE(default_domain);
    CASE(late_receiver);
    CASE(never_signalled);
    CASE(no_leaks);
    CASE(late_rejection);
    CASE(last_message);
    return 2;
}

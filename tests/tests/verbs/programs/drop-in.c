/* usage: drop-in [CASE]
 *
 * What programs for Linux's verbs rely on. Each case passes on rxe too. The host's eth0 is on 192.0.2.0/24. */
#include "roce.h"
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum { PATIENCE = 30000 };

static void queues_cost_no_descriptor(void)
{
    CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){128, 128}));
    for (int count = 0; count < 300; count++)
        new_end(IBV_QPT_RC, NULL);
}

static void connections_pass_the_usual_limit_and_leave_low_numbers_free(void)
{
    CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){1024, 4096}));
    for (int count = 0; count < 600; count++) {
        connect_pair();
        write_to(&a, &b);
        CHECK(status(&a) == IBV_WC_SUCCESS);
    }
    CHECK(dup(0) < 100);
}

static void the_port_tells_of_its_link(void)
{
    CHECK(!system("ip link set eth0 down") && event_comes(IBV_EVENT_PORT_ERR, PATIENCE));
    CHECK(port_state() == IBV_PORT_DOWN);
    CHECK(!system("ip link set eth0 up") && event_comes(IBV_EVENT_PORT_ACTIVE, PATIENCE));
    for (int tries = 0; port_state() != IBV_PORT_ACTIVE; usleep(10000))
        CHECK(++tries < 3000);
}

static int index_of(const char *address)
{
    union ibv_gid wanted, found;
    CHECK(inet_pton(AF_INET6, address, &wanted) == 1);
    for (int index = 0; index < 16; index++)
        if (!ibv_query_gid(context, 1, index, &found) && !memcmp(&wanted, &found, sizeof found))
            return index;
    return NOTHING;
}

static void change_address(const char *verb, int number, int is_there)
{
    char command[80], address[40];
    sprintf(command, "ip address %s 198.51.100.%d/32 dev eth0", verb, number);
    sprintf(address, "::ffff:198.51.100.%d", number);
    CHECK(!system(command));
    do
        CHECK(event_comes(IBV_EVENT_GID_CHANGE, PATIENCE));
    while ((index_of(address) != NOTHING) != is_there);
}

static void gids_keep_their_indexes(void)
{
    int of_ipv6 = index_of("2001:db8::1");
    change_address("add", 1, 1);
    change_address("add", 2, 1);
    int second = index_of("::ffff:198.51.100.2");
    change_address("del", 1, 0);
    CHECK(index_of("::ffff:198.51.100.2") == second && index_of("2001:db8::1") == of_ipv6);
    change_address("del", 2, 0);
}

static struct rdma_cm_id *bare_id(void)
{
    struct rdma_cm_id *id;
    CHECK(!rdma_create_id(rdma_create_event_channel(), &id, NULL, RDMA_PS_TCP));
    return id;
}

static struct sockaddr_in here(int port)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    memcpy(&address.sin_addr, gid.raw + 12, 4);
    return address;
}

/* Connects `id`, from `source` unless that is null, to a new listener of this host. */
static void connect_by_cm(struct rdma_cm_id *id, struct sockaddr_in *source, struct rdma_conn_param *answer)
{
    struct sockaddr_in address = here(7471);
    struct rdma_cm_id *listener = bare_id();
    CHECK(!rdma_bind_addr(listener, (void *)&address) && !rdma_listen(listener, 1));
    CHECK(!rdma_resolve_addr(id, (void *)source, (void *)&address, PATIENCE));
    await(id, RDMA_CM_EVENT_ADDR_RESOLVED);
    CHECK(!rdma_resolve_route(id, PATIENCE));
    await(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
    a = equip(id);
    CHECK(!rdma_connect(id, NULL));
    b = take_request(listener);
    CHECK(!rdma_accept(b.id, answer));
    await(a.id, RDMA_CM_EVENT_ESTABLISHED);
    await(b.id, RDMA_CM_EVENT_ESTABLISHED);
}

static void the_type_of_service_is_kept(void)
{
    struct rdma_cm_id *id = bare_id();
    struct ibv_qp_attr attributes;
    CHECK(!rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &(uint8_t){0x68}, 1));
    connect_by_cm(id, NULL, NULL);
    CHECK(!ibv_query_qp(a.qp, &attributes, IBV_QP_AV, &(struct ibv_qp_init_attr){0}));
    CHECK(attributes.ah_attr.grh.traffic_class == 0x68);
}

static void a_client_binds_a_second_address(void)
{
    struct sockaddr_in second = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr("198.51.100.3")};
    change_address("add", 3, 1);
    connect_by_cm(bare_id(), &second, NULL);
    CHECK(!memcmp(&b.id->route.addr.dst_sin.sin_addr, &second.sin_addr, 4));
    change_address("del", 3, 0);
}

static void listeners_of_one_family_share_a_port(void)
{
    struct sockaddr_in any = {.sin_family = AF_INET, .sin_port = htons(7472)};
    struct sockaddr_in6 any6 = {.sin6_family = AF_INET6, .sin6_port = htons(7472)};
    void *addresses[] = {&any6, &any};
    for (int index = 0; index < 2; index++) {
        struct rdma_cm_id *id = bare_id();
        CHECK(!rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &(int){1}, sizeof(int)));
        CHECK(!rdma_bind_addr(id, addresses[index]) && !rdma_listen(id, 1));
    }
}

static void an_address_is_bound_once(void)
{
    struct sockaddr_in address = here(7473), other = here(7474);
    struct rdma_cm_id *first = bare_id();
    CHECK(!rdma_bind_addr(first, (void *)&address));
    CHECK(rdma_bind_addr(bare_id(), (void *)&address) && errno == EADDRINUSE);
    CHECK(rdma_bind_addr(first, (void *)&other) && errno == EINVAL);
    CHECK(!rdma_destroy_id(first) && !rdma_bind_addr(bare_id(), (void *)&address));
    for (int count = 0; count < 2; count++) {
        struct rdma_cm_id *id = bare_id();
        CHECK(!rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &(int){1}, sizeof(int)));
        CHECK(!rdma_bind_addr(id, (void *)&other));
    }
}

static void an_absent_host_does_not_resolve(void)
{
    struct sockaddr_in absent = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr("192.0.2.200")};
    struct rdma_cm_id *id = bare_id();
    CHECK(!rdma_resolve_addr(id, NULL, (void *)&absent, 500));
    CHECK(expect_event(id->channel, RDMA_CM_EVENT_ADDR_ERROR)->status == -ETIMEDOUT);
}

static _Atomic int is_acknowledged;

static void *acknowledge_later(void *event)
{
    usleep(300000);
    is_acknowledged = 1;
    rdma_ack_cm_event(event);
    return NULL;
}

static void migrating_waits_for_the_events_that_were_taken(void)
{
    struct sockaddr_in address = here(7475);
    struct rdma_cm_id *id = bare_id();
    pthread_t thread;
    CHECK(!rdma_resolve_addr(id, NULL, (void *)&address, PATIENCE));
    CHECK(!pthread_create(&thread, NULL, acknowledge_later, expect_event(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED)));
    CHECK(!rdma_migrate_id(id, rdma_create_event_channel()) && is_acknowledged);
}

static void a_queue_pair_is_its_own_peer(void)
{
    a = new_end(IBV_QPT_RC, NULL);
    receive(&a, 8);
    aim(&a, a.qp->qp_num);
    a.bytes[0] = 'w';
    write_to(&a, &a);
    completed(&a, IBV_WC_RDMA_WRITE);
    CHECK(a.bytes[64] == 'w');
    send_bytes(&a, 5);
    struct ibv_wc one = next_completion(&a), two = next_completion(&a);
    CHECK(!one.status && !two.status && one.opcode + two.opcode == IBV_WC_SEND + IBV_WC_RECV);
}

static void the_last_wqe_comes_with_the_error_state_and_not_with_the_peers_end(void)
{
    struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {4, 1, 0}});
    a = new_end(IBV_QPT_RC, NULL), b = new_end(IBV_QPT_RC, srq);
    join();
    write_to(&a, &b);
    CHECK(status(&a) == IBV_WC_SUCCESS && !ibv_destroy_qp(a.qp));
    CHECK(!event_comes(IBV_EVENT_QP_LAST_WQE_REACHED, 1000));
    step(b.qp, IBV_QPS_ERR, (struct ibv_qp_attr){0}, 0);
    /* rxe raises none at all. */
    CHECK(event_comes(IBV_EVENT_QP_LAST_WQE_REACHED, 2000) || !strncmp(context->device->name, "rxe", 3));
}

static void a_send_to_a_killed_peer_runs_out_of_retries(void)
{
    int link[2];
    uint32_t number;
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, link));
    pid_t child = fork();
    open_device();
    a = new_end(IBV_QPT_RC, NULL);
    receive(&a, 8);
    CHECK(write(link[!child], &a.qp->qp_num, 4) == 4 && read(link[!child], &number, 4) == 4);
    aim(&a, number);
    CHECK(write(link[!child], "", 1) == 1 && read(link[!child], &number, 1) == 1);
    if (!child)
        pause();
    send_bytes(&a, 8);
    CHECK(status(&a) == IBV_WC_SUCCESS && !kill(child, SIGKILL) && wait(NULL) == child);
    CHECK(is_silent(&a, 700));
    send_bytes(&a, 8);
    CHECK(status(&a) == IBV_WC_RETRY_EXC_ERR && status(&a) == IBV_WC_WR_FLUSH_ERR);
}

static void a_fault_at_the_receiver_fails_the_send_that_caused_it(void)
{
    connect_pair();
    receive(&b, 8);
    receive(&b, 8);
    send_bytes(&a, 8);
    send_bytes(&a, 2048);
    CHECK(status(&b) == IBV_WC_SUCCESS && status(&b) != IBV_WC_SUCCESS && status(&a) == IBV_WC_SUCCESS);
    int error = status(&a);
    CHECK(error == IBV_WC_REM_INV_REQ_ERR || error == IBV_WC_REM_OP_ERR);
}

static void a_send_waits_for_its_receive(void)
{
    connect_pair();
    send_bytes(&a, 8);
    CHECK(is_silent(&a, 300));
    receive(&b, 8);
    CHECK(status(&a) == IBV_WC_SUCCESS && status(&b) == IBV_WC_SUCCESS);
}

static void a_send_without_a_receive_uses_up_its_retries(void)
{
    rnr_retry = 1;
    connect_pair();
    send_bytes(&a, 8);
    CHECK(status(&a) == IBV_WC_RNR_RETRY_EXC_ERR);
}

static void rdma_cm_limits_the_retries_too(void)
{
    connect_by_cm(bare_id(), NULL, &(struct rdma_conn_param){.rnr_retry_count = 0});
    send_bytes(&a, 8);
    CHECK(status(&a) == IBV_WC_RNR_RETRY_EXC_ERR);
}

static void a_send_carries_immediate_data(void)
{
    connect_pair();
    receive(&b, 4096);
    CHECK(!post(&a, (struct ibv_send_wr){.opcode = IBV_WR_SEND_WITH_IMM, .imm_data = 0x01020304}, 3000));
    struct ibv_wc wc = completed(&b, IBV_WC_RECV);
    CHECK(wc.wc_flags & IBV_WC_WITH_IMM && wc.imm_data == 0x01020304 && wc.byte_len == 3000);
}

static void send_datagram(struct end *from, struct ibv_ah *ah, uint32_t to, uint32_t qkey, uint32_t length)
{
    CHECK(ah && !post(from, (struct ibv_send_wr){.opcode = IBV_WR_SEND, .wr.ud = {ah, to, qkey}}, length));
    completed(from, IBV_WC_SEND);
}

static void a_datagram_is_answered_by_its_header(void)
{
    struct ibv_ah_attr way = way_here();
    a = new_end(IBV_QPT_UD, NULL), b = new_end(IBV_QPT_UD, NULL);
    receive(&a, 1024);
    receive(&b, 1024);
    memcpy(a.bytes, "hello", 5);
    send_datagram(&a, ibv_create_ah(pd, &way), b.qp->qp_num, QKEY, 5);
    struct ibv_wc wc = completed(&b, IBV_WC_RECV);
    CHECK(wc.wc_flags == IBV_WC_GRH && wc.src_qp == a.qp->qp_num && wc.byte_len == GRH + 5);
    CHECK(b.bytes[20] == 0x45 && !memcmp(b.bytes + 32, gid.raw + 12, 4) && !memcmp(b.bytes + GRH, "hello", 5));
    send_datagram(&b, ibv_create_ah_from_wc(pd, &wc, (void *)b.bytes, 1), wc.src_qp, QKEY, 0);
    CHECK(completed(&a, IBV_WC_RECV).src_qp == b.qp->qp_num);
}

static void datagrams_that_nobody_takes_are_dropped(void)
{
    struct ibv_ah_attr way = way_here();
    struct ibv_ah *ah = ibv_create_ah(pd, &way);
    a = new_end(IBV_QPT_UD, NULL), b = new_end(IBV_QPT_UD, NULL);
    send_datagram(&a, ah, b.qp->qp_num, QKEY, 1);
    CHECK(is_silent(&b, 2000));
    receive(&b, 1024);
    send_datagram(&a, ah, b.qp->qp_num, QKEY + 1, 2);
    send_datagram(&a, ah, b.qp->qp_num + 1, QKEY, 3);
    CHECK(is_silent(&b, 300));
    send_datagram(&a, ah, b.qp->qp_num, QKEY, 4);
    CHECK(completed(&b, IBV_WC_RECV).byte_len == GRH + 4);
    receive(&b, 1024);
    step(b.qp, IBV_QPS_ERR, (struct ibv_qp_attr){0}, 0);
    CHECK(status(&b) == IBV_WC_WR_FLUSH_ERR);
}

static void datagrams_outlast_their_senders(void)
{
    struct ibv_ah_attr way = way_here();
    struct ibv_ah *ah = ibv_create_ah(pd, &way);
    b = new_end(IBV_QPT_UD, NULL);
    for (int round = 0; round < 90; round++) {
        a = new_end(IBV_QPT_UD, NULL);
        receive(&b, 1024);
        send_datagram(&a, ah, b.qp->qp_num, QKEY, round);
        if (round % 3)
            step(a.qp, round % 3 == 1 ? IBV_QPS_ERR : IBV_QPS_RESET, (struct ibv_qp_attr){0}, 0);
        CHECK(!ibv_destroy_qp(a.qp) && completed(&b, IBV_WC_RECV).byte_len == GRH + round + 0u);
    }
}

static void a_datagram_above_the_mtu_is_dropped(void)
{
    struct ibv_ah_attr way = way_here();
    a = new_end(IBV_QPT_UD, NULL), b = new_end(IBV_QPT_UD, NULL);
    receive(&b, 8192);
    send_datagram(&a, ibv_create_ah(pd, &way), b.qp->qp_num, QKEY, 4097);
    send_datagram(&a, ibv_create_ah(pd, &way), b.qp->qp_num, QKEY, 1);
    CHECK(completed(&b, IBV_WC_RECV).byte_len == GRH + 1);
}

static void the_extended_calls_post_and_poll(void)
{
    struct ibv_cq_ex *cq = ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){.cqe = 8, .wc_flags = IBV_WC_EX_WITH_BYTE_LEN});
    struct ibv_qp_init_attr_ex init = {
        .send_cq = ibv_cq_ex_to_cq(cq), .recv_cq = ibv_cq_ex_to_cq(cq), .cap = {8, 8, 1, 1, 32},
        .qp_type = IBV_QPT_RC, .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, .pd = pd,
        .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ};
    a = prepare(ibv_create_qp_ex(context, &init)), b = new_end(IBV_QPT_RC, NULL);
    join();
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);
    CHECK(qp && !ibv_qp_to_qp_ex(b.qp) && ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) == ENOENT);
    for (int is_wanted = 0; is_wanted < 2; is_wanted++) {
        ibv_wr_start(qp);
        qp->wr_id = 1, qp->wr_flags = IBV_SEND_INLINE;
        ibv_wr_rdma_write(qp, b.mr->rkey, (uintptr_t)b.bytes + is_wanted);
        ibv_wr_set_inline_data(qp, "inline", 7);
        qp->wr_id = 2 + is_wanted, qp->wr_flags = IBV_SEND_SIGNALED;
        ibv_wr_rdma_read(qp, b.mr->rkey, (uintptr_t)b.bytes);
        ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)a.bytes, 8);
        if (is_wanted)
            CHECK(!ibv_wr_complete(qp));
        else
            ibv_wr_abort(qp);
    }
    while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) == ENOENT)
        usleep(100);
    CHECK(cq->status == IBV_WC_SUCCESS && cq->wr_id == 3 && ibv_wc_read_opcode(cq) == IBV_WC_RDMA_READ);
    CHECK(ibv_wc_read_byte_len(cq) == 8 && ibv_next_poll(cq) == ENOENT);
    ibv_end_poll(cq);
    CHECK(!memcmp(a.bytes, "\0inline", 8));
}

static void the_device_has_its_files(void)
{
    char path[400], line[100], found[80];
    struct stat node;
    sprintf(path, "/dev/infiniband/%s", context->device->dev_name);
    CHECK(!stat(path, &node) && S_ISCHR(node.st_mode) && !access(path, R_OK | W_OK));
    sprintf(path, "%s/ports/1/gid_attrs/types/%d", context->device->ibdev_path, gid_index);
    CHECK(fgets(found, sizeof found, fopen(path, "r")) && !strcmp(found, "RoCE v2\n"));
    sprintf(line, "ls /sys/class/infiniband/%.20s/device/net 2>&1 | grep -qx eth0", context->device->name);
    /* rxe has no parent to list its interface. */
    CHECK(!system(line) || !strncmp(context->device->name, "rxe", 3));
}

int main(int argc, char **argv)
{
    CASE(queues_cost_no_descriptor);
    CASE(connections_pass_the_usual_limit_and_leave_low_numbers_free);
    CASE(gids_keep_their_indexes);
    CASE(the_type_of_service_is_kept);
    CASE(a_client_binds_a_second_address);
    CASE(listeners_of_one_family_share_a_port);
    CASE(an_address_is_bound_once);
    CASE(an_absent_host_does_not_resolve);
    CASE(migrating_waits_for_the_events_that_were_taken);
    CASE(a_queue_pair_is_its_own_peer);
    CASE(the_last_wqe_comes_with_the_error_state_and_not_with_the_peers_end);
    CASE(a_send_to_a_killed_peer_runs_out_of_retries);
    CASE(a_fault_at_the_receiver_fails_the_send_that_caused_it);
    CASE(a_send_waits_for_its_receive);
    CASE(a_send_without_a_receive_uses_up_its_retries);
    CASE(rdma_cm_limits_the_retries_too);
    CASE(a_send_carries_immediate_data);
    CASE(a_datagram_is_answered_by_its_header);
    CASE(datagrams_that_nobody_takes_are_dropped);
    CASE(datagrams_outlast_their_senders);
    CASE(a_datagram_above_the_mtu_is_dropped);
    CASE(the_extended_calls_post_and_poll);
    CASE(the_device_has_its_files);
    CASE(the_port_tells_of_its_link);
    return argc < 2 ? 0 : 2;
}

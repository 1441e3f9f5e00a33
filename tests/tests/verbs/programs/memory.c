/* usage: memory CASE [old-kernel]
 *
 * Memory that cannot be registered, and memory that changes while it is. It runs as an ordinary
 * user. With `old-kernel` it has no userfaultfd and no PROCMAP_QUERY. */
#define _GNU_SOURCE
#include "ends.h"
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <malloc.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define PAGE ((size_t)getpagesize())
enum { RW = PROT_READ | PROT_WRITE, PRIVATE = MAP_PRIVATE | MAP_ANONYMOUS };

static struct ibv_pd *pd;

/* A system call that passes no function of the C library, as in Go or inside glibc. */
static long bare(long number, long first, long second, long third, long fourth, long fifth)
{
#ifdef __x86_64__
    register long r10 __asm__("r10") = fourth, r8 __asm__("r8") = fifth, r9 __asm__("r9") = 0;
    __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(third), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
#else
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = first, x1 __asm__("x1") = second,
                  x2 __asm__("x2") = third, x3 __asm__("x3") = fourth, x4 __asm__("x4") = fifth, x5 __asm__("x5") = 0;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
    return x0;
#endif
}

static char *map(size_t len, int flags, int file)
{
    char *bytes = mmap(NULL, len, RW, flags, file, 0);
    CHECK(bytes != MAP_FAILED);
    return bytes;
}

static int file_of(size_t len)
{
    int file = memfd_create("region", 0);
    CHECK(!ftruncate(file, len));
    return file;
}

static struct ibv_mr *region(void *bytes, size_t len)
{
    struct ibv_mr *mr = ibv_reg_mr(pd, bytes, len, ALL_ACCESS);
    CHECK(mr);
    return mr;
}

/* Fills a hole, unseen. */
static void map_again(void *at)
{
    CHECK(bare(SYS_mmap, (long)at, PAGE, RW, PRIVATE | MAP_FIXED_NOREPLACE, -1) == (long)at);
}

static void connect_anew(void)
{
    a = bare_end(pd, NULL), b = bare_end(pd, NULL);
    make_ready(a.qp, b.qp->qp_num);
    make_ready(b.qp, a.qp->qp_num);
    memset(a.bytes, 'w', 8);
}

/* A peer accesses 8 bytes at `at`. */
static enum ibv_wc_status reach(enum ibv_wr_opcode opcode, struct ibv_mr *mr, void *at)
{
    struct ibv_send_wr request = {.opcode = opcode, .wr.rdma = {(uintptr_t)at, mr->rkey}};
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        request.wr.atomic = (typeof(request.wr.atomic)){(uintptr_t)at, 1, 0, mr->rkey};
    CHECK(!post(&a, request, 8));
    return next_completion(&a).status;
}

/* Every way to use the 8 bytes at `at` fails. */
static void expect_lost(struct ibv_mr *mr, void *at)
{
    const enum ibv_wr_opcode opcodes[] = {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD};
    struct ibv_sge sge = {(uintptr_t)at, 8, mr->lkey};
    for (size_t kind = 0; kind < sizeof opcodes / sizeof *opcodes; kind++) {
        connect_anew();
        CHECK(reach(opcodes[kind], mr, at) == IBV_WC_REM_ACCESS_ERR);
    }
    for (int is_read = 0; is_read < 2; is_read++) {
        connect_anew();
        struct ibv_send_wr own = at_b(is_read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, b.mr->rkey, 0);
        own.sg_list = &sge, own.num_sge = 1;
        CHECK(!post(&a, own, 0) && next_completion(&a).status == IBV_WC_LOC_PROT_ERR);
    }
    connect_anew();
    CHECK(!ibv_post_recv(b.qp, &(struct ibv_recv_wr){.sg_list = &sge, .num_sge = 1}, &(struct ibv_recv_wr *){0}));
    CHECK(!post(&a, (struct ibv_send_wr){.opcode = IBV_WR_SEND}, 8));
    CHECK(next_completion(&b).status == IBV_WC_LOC_PROT_ERR);
}

static void expect_replaced(struct ibv_mr *mr, char *at)
{
    expect_lost(mr, at);
    CHECK(*at == 0);
}

static void expect_kept(struct ibv_mr *mr, char *at)
{
    connect_anew();
    CHECK(reach(IBV_WR_RDMA_WRITE, mr, at) == IBV_WC_SUCCESS && *at == 'w');
}

static void unpinnable(void)
{
    char *bytes = map(3 * PAGE, PRIVATE, -1);
    struct ibv_mr *mr = region(bytes, PAGE);
    bytes[PAGE] = 'r';
    CHECK(!mprotect(bytes + PAGE, PAGE, PROT_READ));
    CHECK(!ibv_reg_mr(pd, bytes, 3 * PAGE, IBV_ACCESS_LOCAL_WRITE) && errno == EFAULT);
    CHECK(!ibv_reg_mr(pd, bytes + PAGE - 1, 2, IBV_ACCESS_MW_BIND) && errno == EFAULT);
    CHECK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, bytes, 2 * PAGE, 0) && errno == EFAULT);
    expect_kept(mr, bytes);

    CHECK(mr = ibv_reg_mr(pd, bytes, 3 * PAGE, IBV_ACCESS_REMOTE_READ));
    CHECK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, ALL_ACCESS) && errno == EFAULT);
    CHECK(reach(IBV_WR_RDMA_READ, mr, bytes + PAGE) == IBV_WC_SUCCESS && a.bytes[0] == 'r');

    CHECK(!mprotect(bytes + PAGE, PAGE, PROT_NONE));
    CHECK(!ibv_reg_mr(pd, bytes, 3 * PAGE, 0) && errno == EFAULT);
    CHECK(!munmap(bytes + PAGE, PAGE));
    CHECK(!ibv_reg_mr(pd, bytes, 3 * PAGE, 0) && errno == EFAULT);
}

static void past_the_end(void)
{
    for (int flags = MAP_SHARED; flags <= MAP_PRIVATE; flags++) {
        char *bytes = map(2 * PAGE, flags, file_of(1));
        CHECK(!ibv_reg_mr(pd, bytes, PAGE + 1, 0) && errno == EFAULT);
        expect_kept(region(bytes, PAGE), bytes);
    }
}

/* Only the page in the middle goes. */
static void unmapped(void)
{
    char *bytes = map(3 * PAGE, PRIVATE, -1);
    struct ibv_mr *mr = region(bytes + 8, 3 * PAGE - 8);
    CHECK(!munmap(bytes + PAGE, PAGE));
    map_again(bytes + PAGE);
    expect_replaced(mr, bytes + PAGE);
    expect_kept(mr, bytes + PAGE - 8);
    expect_kept(mr, bytes + 2 * PAGE);
    expect_kept(region(bytes + PAGE, PAGE), bytes + PAGE);
}

static void mapped_over(void)
{
    char *bytes = map(2 * PAGE, PRIVATE, -1);
    struct ibv_mr *mr = region(bytes, 2 * PAGE);
    CHECK(mmap(bytes, PAGE, RW, PRIVATE | MAP_FIXED, -1, 0) == bytes);
    expect_replaced(mr, bytes);
    CHECK(syscall(SYS_mmap, bytes + PAGE, PAGE, RW, PRIVATE | MAP_FIXED, -1, 0l) != -1);
    expect_replaced(mr, bytes + PAGE);
}

static void remapped(void)
{
    char *bytes = map(4 * PAGE, PRIVATE, -1), *target = map(4 * PAGE, PRIVATE, -1);
    struct ibv_mr *part = region(bytes + PAGE, 2 * PAGE), *under = region(target, PAGE);
    CHECK(mremap(bytes, 4 * PAGE, 2 * PAGE, 0) == bytes);
    map_again(bytes + 2 * PAGE);
    expect_replaced(part, bytes + 2 * PAGE);
    expect_kept(part, bytes + PAGE);
    /* It would fail if registering had split the mapping. */
    CHECK(mremap(bytes, 2 * PAGE, 4 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, target) == target);
    map_again(bytes + PAGE);
    expect_replaced(part, bytes + PAGE);
    expect_replaced(under, target);
}

static void discarded(void)
{
    char *bytes = map(PAGE, PRIVATE, -1);
    struct ibv_mr *mr = region(bytes, PAGE);
    CHECK(!madvise(bytes, PAGE, MADV_DONTNEED));
    expect_replaced(mr, bytes);
}

static void protected(void)
{
    char *bytes = map(PAGE, PRIVATE, -1);
    struct ibv_mr *mr = region(bytes, PAGE);
    CHECK(!bare(SYS_mprotect, (long)bytes, PAGE, PROT_NONE, 0, 0));
    expect_lost(mr, bytes);
    CHECK(!mprotect(bytes, PAGE, RW));
    expect_kept(mr, bytes);
}

static void truncated(void)
{
    for (int flags = MAP_SHARED; flags <= MAP_PRIVATE; flags++) {
        int file = file_of(PAGE);
        struct ibv_mr *mr = region(map(PAGE, flags, file), PAGE);
        CHECK(!ftruncate(file, 0));
        expect_lost(mr, mr->addr);
    }
}

static void detached(void)
{
    int segment = shmget(IPC_PRIVATE, 2 * PAGE, 0600);
    char *bytes = shmat(segment, NULL, 0), *other = shmat(segment, NULL, 0);
    CHECK(!shmctl(segment, IPC_RMID, NULL));
    struct ibv_mr *mr = region(bytes + 8, 8);
    CHECK(!bare(SYS_shmdt, (long)bytes, 0, 0, 0, 0));
    map_again(bytes);
    connect_anew();
    CHECK(reach(IBV_WR_RDMA_WRITE, mr, bytes + 8) == IBV_WC_SUCCESS && other[8] == 'w' && bytes[8] == 0);

    /* In two mappings, so that it gets no alias, as huge pages get none. */
    CHECK(!madvise(other, PAGE, MADV_RANDOM));
    mr = region(other, 2 * PAGE);
    CHECK(!shmdt(other));
    map_again(other + PAGE);
    expect_replaced(mr, other + PAGE);
}

static void attached_over(void)
{
    int segment = shmget(IPC_PRIVATE, PAGE, 0600);
    struct ibv_mr *mr = region(map(PAGE, PRIVATE, -1), PAGE);
    void *attached = shmat(segment, mr->addr, SHM_REMAP);
    CHECK(!shmctl(segment, IPC_RMID, NULL) && attached == mr->addr);
    expect_replaced(mr, mr->addr);
}

static void bare_calls(void)
{
    char *bytes = map(4 * PAGE, PRIVATE, -1);
    struct ibv_mr *mr = region(bytes, 4 * PAGE);
    CHECK(bare(SYS_mmap, (long)bytes, PAGE, RW, PRIVATE | MAP_FIXED, -1) == (long)bytes);
    CHECK(!bare(SYS_munmap, (long)bytes + PAGE, PAGE, 0, 0, 0));
    map_again(bytes + PAGE);
    CHECK(bare(SYS_mremap, (long)bytes + 2 * PAGE, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, 0) > 0);
    CHECK(!bare(SYS_madvise, (long)bytes + 3 * PAGE, PAGE, MADV_DONTNEED, 0, 0));
    for (int page = 0; page < 4; page++)
        expect_replaced(mr, bytes + page * PAGE);
}

/* glibc unmaps a large block, and shrinks the heap under one at its top. */
static void freed(void)
{
    for (int is_heap = 0; is_heap < 2; is_heap++) {
        CHECK(mallopt(M_MMAP_THRESHOLD, is_heap ? 16 * SIZE : SIZE));
        char *block = malloc(8 * SIZE);
        char *middle = (char *)(((uintptr_t)block + 4 * SIZE) & -PAGE);
        struct ibv_mr *mr = region(middle, PAGE);
        free(block);
        if (is_heap)
            CHECK((char *)sbrk(0) < middle && malloc(8 * SIZE) && (char *)sbrk(0) > middle);
        else
            map_again(middle);
        expect_replaced(mr, middle);
    }
}

/* Whatever the program allocates or maps next is out of the old region's reach. */
static void freed_and_allocated(void)
{
    CHECK(mallopt(M_MMAP_THRESHOLD, SIZE));
    for (int is_malloc = 1; is_malloc >= 0; is_malloc--) {
        static char *blocks[2];
        if (is_malloc)
            blocks[0] = malloc(8 * SIZE), blocks[1] = malloc(8 * SIZE);
        char *middle = (char *)(((uintptr_t)blocks[is_malloc] + 4 * SIZE) & -PAGE);
        struct ibv_mr *mr = region(middle, PAGE);
        free(blocks[is_malloc]);
        CHECK(is_malloc ? !!malloc(8 * SIZE) : mmap(middle, PAGE, RW, PRIVATE, -1, 0) == middle);
        expect_lost(mr, middle);
    }
}

static void *churn(void *unused)
{
    for (int round = 0; round < 500; round++) {
        char *bytes = map(PAGE, PRIVATE, -1);
        struct ibv_mr *mr = region(bytes, PAGE);
        static pthread_mutex_t connection = PTHREAD_MUTEX_INITIALIZER;
        pthread_mutex_lock(&connection);
        CHECK(reach(IBV_WR_RDMA_WRITE, mr, bytes) == IBV_WC_SUCCESS && *bytes == 'w');
        pthread_mutex_unlock(&connection);
        CHECK(!bare(SYS_munmap, (long)bytes, PAGE, 0, 0, 0) && !ibv_dereg_mr(mr));
    }
    return unused;
}

/* One thread registers an address while the news of another's unmapping it is under way. */
static void reused_addresses(void)
{
    pthread_t threads[4];
    connect_anew();
    for (int at = 0; at < 4; at++)
        CHECK(!pthread_create(&threads[at], NULL, churn, NULL));
    for (int at = 0; at < 4; at++)
        CHECK(!pthread_join(threads[at], NULL));
}

/* No byte of a Write that is under way lands in the new mapping. */
static void mid_write(void)
{
    for (int round = 0; round < 20; round++) {
        volatile char *bytes = map(SIZE, PRIVATE, -1);
        struct ibv_mr *mr = region((char *)bytes, SIZE);
        connect_anew();
        memset(a.bytes, 'w', SIZE);
        for (int count = 0; count < 4; count++)
            CHECK(!post(&a, (struct ibv_send_wr){.opcode = IBV_WR_RDMA_WRITE, .wr.rdma = {(uintptr_t)bytes, mr->rkey}}, SIZE));
        while (!bytes[0])
            sched_yield();
        CHECK(mmap((char *)bytes, SIZE, RW, PRIVATE | MAP_FIXED, -1, 0) == bytes);
        for (int count = 0; count < 4; count++)
            next_completion(&a);
        CHECK(!memchr((char *)bytes, 'w', SIZE));
    }
}

static sigjmp_buf way_out;

static void leave(int signal)
{
    siglongjmp(way_out, signal);
}

static void own_handlers(void)
{
    struct sigaction before;
    sigset_t all;
    int status;
    CHECK(signal(SIGSEGV, leave) == SIG_DFL);
    struct ibv_mr *mr = region(map(PAGE, PRIVATE, -1), PAGE);
    volatile char *bytes = mr->addr;
    CHECK(!mprotect(mr->addr, PAGE, PROT_NONE));
    expect_lost(mr, mr->addr);
    if (!sigsetjmp(way_out, 1))
        CHECK(*bytes && !"a fault");

    /* As Python does when it starts a program. */
    if (!vfork())
        signal(SIGSEGV, SIG_DFL), _exit(0);
    CHECK(wait(&status) > 0);

    /* A later handler, for one fault only, and a thread that blocks everything. */
    CHECK(!sigaction(SIGSEGV, &(struct sigaction){.sa_handler = leave, .sa_flags = SA_RESETHAND}, &before));
    CHECK(before.sa_handler == leave && !(before.sa_flags & SA_SIGINFO));
    CHECK(!sigfillset(&all) && !pthread_sigmask(SIG_BLOCK, &all, NULL));
    expect_lost(mr, mr->addr);
    CHECK(!pthread_sigmask(SIG_UNBLOCK, &all, NULL));
    if (!sigsetjmp(way_out, 1))
        CHECK(*bytes && !"a fault");
    CHECK(!sigaction(SIGSEGV, NULL, &before) && before.sa_handler == SIG_DFL);

    for (int is_sent = 0; is_sent < 2; is_sent++) {
        if (!fork())
            _exit(is_sent ? raise(SIGSEGV) : *bytes);
        CHECK(wait(&status) > 0 && WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
    }
}

/* As a registration cache does, before it registers the memory or after. */
static void own_userfaultfd(void)
{
    int watch = syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);
    CHECK(!ioctl(watch, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}));
    for (int is_first = 0; is_first < 2; is_first++) {
        char *bytes = memset(map(2 * PAGE, PRIVATE, -1), 1, 2 * PAGE);
        struct uffdio_register terms = {{(uintptr_t)bytes, 2 * PAGE}, UFFDIO_REGISTER_MODE_MISSING, 0};
        CHECK(!is_first || !ioctl(watch, UFFDIO_REGISTER, &terms));
        struct ibv_mr *mr = region(bytes, 2 * PAGE);
        CHECK(is_first || !ioctl(watch, UFFDIO_REGISTER, &terms));
        expect_kept(mr, bytes);
        CHECK(mmap(bytes, PAGE, RW, PRIVATE | MAP_FIXED, -1, 0) == bytes);
        expect_replaced(mr, bytes);
        CHECK(!ioctl(watch, UFFDIO_UNREGISTER, &(struct uffdio_range){(uintptr_t)bytes + PAGE, PAGE}));
        CHECK(bare(SYS_mmap, (long)bytes + PAGE, PAGE, RW, PRIVATE | MAP_FIXED, -1) > 0);
        expect_replaced(mr, bytes + PAGE);
    }
}

/* A child's own regions are watched, and its unmappings cost its parent nothing. */
static void forked(void)
{
    int status;
    struct ibv_mr *mr = region(map(PAGE, PRIVATE, -1), PAGE);
    if (!fork()) {
        CHECK(!munmap(mr->addr, PAGE));
        pd = open_domain();
        bare_calls();
        exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
    expect_kept(mr, mr->addr);
}

static void pretend_an_old_kernel(void)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_userfaultfd, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_ioctl, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
        BPF_JUMP(BPF_JMP | BPF_JEQ, _IOWR('f', 17, char[104]), 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | ENOTTY),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof filter / sizeof *filter, filter}));
}

int main(int argc, char **argv)
{
    CHECK(argc >= 2 && !setuid(65534));
    if (argc > 2)
        pretend_an_old_kernel();
    pd = open_domain();
    CASE(unpinnable);
    CASE(past_the_end);
    CASE(unmapped);
    CASE(mapped_over);
    CASE(remapped);
    CASE(discarded);
    CASE(protected);
    CASE(truncated);
    CASE(detached);
    CASE(attached_over);
    CASE(bare_calls);
    CASE(freed);
    CASE(freed_and_allocated);
    CASE(reused_addresses);
    CASE(mid_write);
    CASE(own_handlers);
    CASE(own_userfaultfd);
    CASE(forked);
    return 2;
}

/* usage: closing closefrom|close_range|syscall|loop|dup2 ADDRESS
 *
 * A sender for lifetime.c's receiver. Once connected, it closes every descriptor that it does not
 * know, and opens files of its own in their place. */
#define _GNU_SOURCE
#include "rig.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

enum { FIRST = 3, END = 1024, MESSAGES = 8 };

static int is_open(int descriptor)
{
    return fcntl(descriptor, F_GETFD) != -1;
}

static void close_all(const char *way)
{
    if (!strcmp(way, "closefrom"))
        closefrom(FIRST);
    else if (!strcmp(way, "close_range"))
        CHECK(!close_range(FIRST, ~0u, 0));
    else if (!strcmp(way, "syscall"))
        CHECK(!syscall(SYS_close_range, FIRST, ~0u, 0));
    else
        for (int descriptor = FIRST; descriptor < END; descriptor++) {
            if (!strcmp(way, "dup2") && dup2(STDIN_FILENO, descriptor) == -1)
                CHECK(errno == EBUSY);
            close(descriptor);
        }
}

int main(int argc, char **argv)
{
    static int is_the_librarys[END];
    CHECK(argc == 3);
    closefrom(FIRST);
    struct end end = equip(new_id(argv[2], 0));
    CHECK(!rdma_connect(end.id, NULL));
    await(end.id, RDMA_CM_EVENT_ESTABLISHED);
    /* For the descriptors that only connecting needs to close. */
    usleep(300000);
    for (int descriptor = FIRST; descriptor < END; descriptor++)
        is_the_librarys[descriptor] = is_open(descriptor);

    /* The program's own lie below, among and above the library's. */
    int file = memfd_create("the program's", 0);
    CHECK(fcntl(file, F_DUPFD, end.id->channel->fd) != -1 && fcntl(file, F_DUPFD, END - 1) != -1);
    close_all(argv[1]);
    for (int descriptor = FIRST; descriptor < END; descriptor++)
        CHECK(is_open(descriptor) == is_the_librarys[descriptor]);

    file = memfd_create("the program's", 0);
    for (int count = 0; count < 600; count++)
        CHECK(dup(file) != -1);
    for (int count = 1; count <= MESSAGES; count++) {
        memset(end.bytes, count, SIZE);
        CHECK(!ibv_req_notify_cq(end.cq, 0) && !post(&end, (struct ibv_send_wr){.opcode = IBV_WR_SEND}, SIZE));
        completed(&end, IBV_WC_SEND);
    }
    CHECK(is_readable(end.cq->channel->fd, 0) && lseek(file, 0, SEEK_END) == 0);
    return 0;
}

/* The MPI patterns that have hung or gone wrong on iWARP. Each rank prints a line if all is well. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { WORDS = 100000 };

static void expect(int holds, const char *what)
{
    if (!holds) {
        fprintf(stderr, "wrong: %s\n", what);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static void synchronous_send(int rank, int from, int to, int count)
{
    static int words[WORDS];
    for (int i = 0; i < count; i++)
        words[i] = rank == from ? i + from : -1;
    if (rank == from)
        MPI_Ssend(words, count, MPI_INT, to, 1, MPI_COMM_WORLD);
    if (rank == to) {
        MPI_Recv(words, count, MPI_INT, from, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < count; i++)
            expect(words[i] == i + from, "a word of a synchronous send");
    }
}

/* Messages with one tag arrive from the lowest rank first, and are asked for from the highest. */
static void match_by_source(int rank, int size)
{
    for (int sender = 1; sender < size; sender++) {
        if (rank == sender)
            MPI_Send(&rank, 1, MPI_INT, 0, 2, MPI_COMM_WORLD);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    for (int sender = size - 1; rank == 0 && sender > 0; sender--) {
        int word;
        MPI_Recv(&word, 1, MPI_INT, sender, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        expect(word == sender, "the sender of a message");
    }
}

static void all_to_all(int rank, int size)
{
    int out[size], in[size];
    for (int peer = 0; peer < size; peer++)
        out[peer] = rank * size + peer;
    for (int step = 0; step < size; step++) {
        int to = (rank + step) % size, from = (rank + size - step) % size;
        MPI_Sendrecv(&out[to], 1, MPI_INT, to, 3, &in[from], 1, MPI_INT, from, 3, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        expect(in[from] == from * size + rank, "a word from each rank");
    }
}

int main(int argc, char **argv)
{
    int rank, size, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int from = 0; from < 2; from++) {
        synchronous_send(rank, from, !from, 1);
        synchronous_send(rank, from, !from, WORDS);
    }
    match_by_source(rank, size);
    all_to_all(rank, size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    expect(sum == size * (size - 1) / 2, "the sum of the ranks");
    printf("rank %d is done, with %s\n", rank, getenv("LD_LIBRARY_PATH"));
    return MPI_Finalize();
}

/* Integrates 4 / (1 + x^2) from 0 to 1. Each rank sums every n-th strip. */
#include <mpi.h>
#include <stdio.h>

#define STRIPS 10000000L

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    double part = 0, pi = 0;
    for (long strip = rank; strip < STRIPS; strip += ranks) {
        double x = (strip + 0.5) / STRIPS;
        part += 4 / (1 + x * x) / STRIPS;
    }
    MPI_Reduce(&part, &pi, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        printf("pi is %.10f, by %d ranks\n", pi, ranks);
    }
    MPI_Finalize();
    return 0;
}

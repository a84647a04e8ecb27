/* Rank 0 sends rank 1 a text that a capture would show, and waits for it to come back. */
#include "check.h"

int main(void) {
    char letter[1100] = "", read[sizeof letter];
    check_init();
    while (strlen(letter) < 1000) strcat(letter, "private words ");
    if (rank == 0) MPI_Send(letter, sizeof letter, MPI_CHAR, 1, 0, MPI_COMM_WORLD);
    MPI_Recv(read, sizeof read, MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK(!memcmp(read, letter, sizeof letter));
    if (rank == 1) MPI_Send(read, sizeof read, MPI_CHAR, 0, 0, MPI_COMM_WORLD);
    return check_finalize();
}

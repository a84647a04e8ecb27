! Each rank prints a line. Rank 0 then ends as the argument says, and the others wait for it.
program last_words
    implicit none
    include 'mpif.h'
    integer :: rank, value, error
    character(8) :: end

    call get_command_argument(1, end)
    call MPI_Init(error)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    print '(a)', 'reached'
    call MPI_Barrier(MPI_COMM_WORLD, error)
    if (rank == 0 .and. end == 'abort') call MPI_Abort(MPI_COMM_WORLD, 3, error)
    if (rank == 0 .and. end == 'crash') call kill(getpid(), 11)
    call MPI_Recv(value, 1, MPI_INTEGER, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
    call MPI_Finalize(error)
end program

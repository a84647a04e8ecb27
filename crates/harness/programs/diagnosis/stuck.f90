! Two ranks wait for each other, beside gfortran's signal handlers and OpenMP's idle threads.
program stuck
  use mpi
  implicit none
  integer :: rank, provided, threads, error

  call MPI_Init_thread(MPI_THREAD_FUNNELED, provided, error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  threads = 0
  !$omp parallel num_threads(3) reduction(+:threads)
  threads = threads + 1
  !$omp end parallel
  if (threads /= 3) error stop "OpenMP is not in use"
  call MPI_Recv(threads, 1, MPI_INTEGER, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
end program

! The mpi_f08 module of MPICH, which reaches the C library by other paths than the older bindings.
program bindings_f08
  use mpi_f08
  implicit none
  integer :: rank, size, sent(6), got(3), i
  real(8) :: values(3)
  type(MPI_Request) :: request
  type(MPI_Status) :: status

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, size)
  values = 1.5d0
  call MPI_Allreduce(MPI_IN_PLACE, values, 3, MPI_REAL8, MPI_SUM, MPI_COMM_WORLD)
  if (any(values /= 1.5d0 * size)) error stop 'in place'

  sent = [(10 * rank + i, i = 1, 6)]
  call MPI_Irecv(got, 3, MPI_INTEGER, MPI_ANY_SOURCE, 4, MPI_COMM_WORLD, request)
  call MPI_Send(sent(1:6:2), 3, MPI_INTEGER, mod(rank + 1, size), 4, MPI_COMM_WORLD)
  call MPI_Wait(request, status)
  if (any(got /= 10 * status%MPI_SOURCE + [1, 3, 5])) error stop 'array section'
  call MPI_Sendrecv_replace(got, 3, MPI_INTEGER, rank, 0, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)

  call MPI_Finalize()
  if (rank == 0) print '(a)', 'ok'
end program

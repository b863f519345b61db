! The ping-pong and the allreduce of bench.c, with its arguments and its output.
program bench
  implicit none
  include 'mpif.h'
  character(32) :: operation, word
  integer :: rank, bytes, first, error
  integer(8) :: count
  double precision :: seconds, spent, took
  double precision, allocatable :: sent(:), received(:)

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  do first = 1, command_argument_count(), 3
    call get_command_argument(first, operation)
    call get_command_argument(first + 1, word)
    read (word, *) bytes
    call get_command_argument(first + 2, word)
    read (word, *) seconds
    allocate (sent(bytes / 8), received(bytes / 8), source=1d0)

    count = 1
    spent = 0
    took = batch(0_8)
    do while (spent < seconds / 2)
      count = 2 * count
      took = batch(count)
      spent = spent + took
    end do
    count = 2 * int(count * seconds / took / 2 + 1, 8)
    took = batch(count)
    if (rank == 0) print '(a, 1x, i0, 1x, es12.6)', trim(operation), bytes, took / count
    deallocate (sent, received)
  end do
  call MPI_Finalize(error)

contains

  double precision function batch(steps)
    integer(8), intent(in) :: steps
    integer(8) :: step
    logical :: is_sum
    double precision :: own(1), slowest(1)

    is_sum = operation == 'allreduce'
    own = -MPI_Wtime()
    do step = 0, steps - 1
      if (is_sum) then
        call MPI_Allreduce(sent, received, bytes / 8, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
      else if (mod(step, 2_8) == rank) then
        call MPI_Send(sent, bytes / 8, MPI_DOUBLE_PRECISION, 1 - rank, 0, MPI_COMM_WORLD, error)
      else
        call MPI_Recv(received, bytes / 8, MPI_DOUBLE_PRECISION, 1 - rank, 0, MPI_COMM_WORLD, &
                      MPI_STATUS_IGNORE, error)
      end if
    end do
    own = own + MPI_Wtime()
    call MPI_Allreduce(own, slowest, 1, MPI_DOUBLE_PRECISION, MPI_MAX, MPI_COMM_WORLD, error)
    batch = slowest(1)
  end function
end program

! A stepped job with buffered output, a unit that it reads and one that it writes.
program belongings
  use mpi
  implicit none
  integer :: rank, rounds = 0, byte, status, e, table, results
  integer(8) :: state, total, place
  character :: letter
  character(16) :: name

  call MPI_Init(e)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  write (name, '(a, i0)') 'buffered.', rank
  open (newunit=results, file=name, status='replace')
  open (newunit=table, file='table', access='stream', action='read')
  state = rank
  do
    call MPI_Allreduce(state, total, 1, MPI_INTEGER8, MPI_SUM, MPI_COMM_WORLD, e)
    if (rank == 0) then
      write (0, '(a, i0)') 'round ', rounds
      flush (0)
      call fget(letter, status)
      byte = merge(iachar(letter), -1, status == 0)
    end if
    call MPI_Bcast(byte, 1, MPI_INTEGER, 0, MPI_COMM_WORLD, e)
    if (byte < 0) exit
    rounds = rounds + 1
    read (table) letter
    inquire (table, pos=place)
    state = mod(31 * state + total + byte + iachar(letter) + place, 1000003_8)
    print '(a, i0, a, i0, a, i0)', 'rank ', rank, ' round ', rounds, ' state ', state
    write (results, *) state
  end do
  call MPI_Finalize(e)
end program

! The ways in which programs use files, through Fortran units. Each rank needs a file "input.RANK".
! Rank 0 takes one byte of input for each round.
program files_units
  use mpi
  implicit none
  integer :: rank, ranks, round, error, trace, scratch, unit, status, i
  integer(8) :: state, earlier
  logical :: exists

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  state = rank + 1
  round = 0
  open (newunit=trace, file=named('trace', rank), form='unformatted', status='replace')
  open (newunit=scratch, status='scratch', access='direct', recl=8)

  do while (next_round())
    write (trace) round, (state + i, i=1, 200)
    call put('log', 'unknown', 'append', 3)

    call put('restart', 'replace', 'rewind', 200 - int(mod(state, 150_8)))
    call get('restart', rank)

    call put('draft', 'new', 'rewind', 100)
    call rename(named('draft', rank), named('latest', rank), status)
    if (status /= 0) error stop 'cannot rename'

    open (newunit=unit, file=named('lock', rank), status='new')
    write (unit, *) state
    close (unit, status='delete')
    inquire (file=named('lock', rank), exist=exists)
    if (exists) error stop 'the lock is still there'

    call get('input', rank)
    if (mod(round, 8) == 0) call put('input', 'old', 'rewind', 20)

    write (scratch, rec=round) state
    flush (scratch)
    read (scratch, rec=1 + round / 2) earlier
    state = ieor(state, earlier / 2)

    call put('mail', 'replace', 'rewind', 30)
    call MPI_Barrier(MPI_COMM_WORLD, error)
    call get('mail', mod(rank + 1, ranks))
    call MPI_Barrier(MPI_COMM_WORLD, error)
  end do
  call MPI_Finalize(error)

contains

  logical function next_round()
    character :: byte
    write (*, '(a,i0,a,i0,a,z16.16)') 'rank ', rank, ' round ', round, ' state ', state
    flush (6)
    round = round + 1
    status = 0
    if (rank == 0) read (*, '(a)', iostat=status) byte
    call MPI_Bcast(status, 1, MPI_INTEGER, 0, MPI_COMM_WORLD, error)
    next_round = status == 0
  end function

  character(32) function named(stem, owner)
    character(*), intent(in) :: stem
    integer, intent(in) :: owner
    write (named, '(a,a,i0)') stem, '.', owner
  end function

  subroutine put(stem, how, position, lines)
    character(*), intent(in) :: stem, how, position
    integer, intent(in) :: lines
    integer :: line
    open (newunit=unit, file=named(stem, rank), status=how, position=position)
    do line = 1, lines
      write (unit, *) round, line, state
    end do
    close (unit)
  end subroutine

  subroutine get(stem, owner)
    character(*), intent(in) :: stem
    integer, intent(in) :: owner
    character(80) :: line
    integer :: column
    open (newunit=unit, file=named(stem, owner), status='old', action='read')
    do
      read (unit, '(a)', iostat=status) line
      if (status /= 0) exit
      do column = 1, len_trim(line)
        state = mod(state * 257 + ichar(line(column:column)), 1000000000039_8)
      end do
    end do
    close (unit)
  end subroutine
end program

! Reads a number from a file in each step, writes it without a flush, and takes a checkpoint. With an
! argument it reads one from standard input too.
program read_ahead_units
  use, intrinsic :: iso_c_binding
  use mpi
  implicit none
  interface
    type(c_funptr) function dlsym(handle, name) bind(c)
      import
      type(c_ptr), value :: handle
      character(kind=c_char) :: name(*)
    end function
    integer(c_int) function action() bind(c)
      import
    end function
  end interface
  procedure(action), pointer :: restore, checkpoint
  integer :: error, rank, table, out, listed, status, typed = 0
  character(16) :: name

  ! It is linked to MPICH, which lacks these two.
  call c_f_procpointer(dlsym(c_null_ptr, "undying_restore"//c_null_char), restore)
  call c_f_procpointer(dlsym(c_null_ptr, "undying_checkpoint"//c_null_char), checkpoint)
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  write (name, "(a, i0)") "out.", rank
  open (newunit=table, file="table", status="old")
  open (newunit=out, file=name)
  read (table, *) listed
  if (restore() < 0) error stop
  do
    read (table, *, iostat=status) listed
    if (status /= 0) exit
    if (rank == 0 .and. command_argument_count() > 0) read (*, *) typed
    call MPI_Bcast(typed, 1, MPI_INTEGER, 0, MPI_COMM_WORLD, error)
    call MPI_Barrier(MPI_COMM_WORLD, error)
    print "(a, i0, a, i0, 1x, i0)", "rank ", rank, ": ", typed, listed
    write (out, *) typed, listed
    if (checkpoint() /= 0) error stop
  end do
  call MPI_Finalize(error)
end program

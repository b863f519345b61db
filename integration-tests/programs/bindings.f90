! What Fortran asks of the C library beyond plain calls: its types, sentinels, attributes and callbacks.
module callbacks
  use mpi
  implicit none
  integer :: freed = 0
contains
  subroutine check(condition, what)
    logical, intent(in) :: condition
    character(*), intent(in) :: what
    if (.not. condition) error stop what
  end subroutine

  subroutine add_extra(comm, keyval, extra, old, new, flag, ierror)
    integer :: comm, keyval, ierror
    integer(MPI_ADDRESS_KIND) :: extra, old, new
    logical :: flag
    new = old + extra
    flag = .true.
    ierror = MPI_SUCCESS
  end subroutine

  subroutine keep_first(left, right, len, datatype)
    integer :: len, datatype, left(len), right(len)
    right = left
  end subroutine

  subroutine query(extra, status, ierror)
    integer(MPI_ADDRESS_KIND) :: extra
    integer :: status(MPI_STATUS_SIZE), ierror
    status(MPI_TAG) = int(extra)
    ierror = MPI_SUCCESS
  end subroutine

  subroutine release(extra, ierror)
    integer(MPI_ADDRESS_KIND) :: extra
    integer :: ierror
    freed = freed + 1
    ierror = MPI_SUCCESS
  end subroutine
end module

program bindings
  use callbacks
  implicit none
  integer :: rank, size, e, keyval, copy, op, word, request, requests(2), info, status(MPI_STATUS_SIZE)
  integer(MPI_ADDRESS_KIND) :: value, extra = 5
  double precision :: pair(2)
  complex(8) :: z
  logical :: flag
  character(12) :: text

  call MPI_Init(e)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  call MPI_Comm_size(MPI_COMM_WORLD, size, e)

  pair = [dble(-rank), dble(rank)]
  call MPI_Allreduce(MPI_IN_PLACE, pair, 1, MPI_2DOUBLE_PRECISION, MPI_MINLOC, MPI_COMM_WORLD, e)
  call check(pair(2) == size - 1, 'MINLOC')
  z = (1, 2)
  call MPI_Allreduce(MPI_IN_PLACE, z, 1, MPI_DOUBLE_COMPLEX, MPI_SUM, MPI_COMM_WORLD, e)
  call check(z == cmplx(size, 2 * size, 8), 'complex')
  flag = rank == 0
  call MPI_Allreduce(MPI_IN_PLACE, flag, 1, MPI_LOGICAL, MPI_LOR, MPI_COMM_WORLD, e)
  call check(flag, 'logical')

  call MPI_Op_create(keep_first, .false., op, e)
  call MPI_Allreduce(rank + 7, word, 1, MPI_INTEGER, op, MPI_COMM_WORLD, e)
  call check(word == 7, 'user operation')
  call MPI_Sendrecv_replace(word, 1, MPI_INTEGER, rank, 3, rank, 3, MPI_COMM_WORLD, MPI_STATUS_IGNORE, e)

  call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, value, flag, e)
  call check(flag .and. value >= 32767 .and. value <= huge(0), 'MPI_TAG_UB')
  call MPI_Comm_create_keyval(add_extra, MPI_COMM_NULL_DELETE_FN, keyval, extra, e)
  value = 2_MPI_ADDRESS_KIND**40
  call MPI_Comm_set_attr(MPI_COMM_WORLD, keyval, value, e)
  call MPI_Comm_dup(MPI_COMM_WORLD, copy, e)
  call MPI_Comm_get_attr(copy, keyval, value, flag, e)
  call check(flag .and. value == 2_MPI_ADDRESS_KIND**40 + 5, 'copied attribute')
  call MPI_Comm_free(copy, e)

  call MPI_Grequest_start(query, release, release, extra, request, e)
  call MPI_Grequest_complete(request, e)
  call MPI_Wait(request, status, e)
  call check(freed == 1 .and. status(MPI_TAG) == 5, 'generalized request')

  call MPI_Info_create(info, e)
  call MPI_Info_set(info, ' colour ', 'green  ', e)
  word = len(text)
  call MPI_Info_get_string(info, 'colour', word, text, flag, e)
  call check(flag .and. text == 'green' .and. word == 5, 'strings')

  requests(1) = MPI_REQUEST_NULL
  call MPI_Ibarrier(MPI_COMM_WORLD, requests(2), e)
  call MPI_Waitany(2, requests, word, MPI_STATUS_IGNORE, e)
  call check(word == 2, 'indices count from one')
  call MPI_Sizeof(pair, word, e)
  call check(word == 8 .and. MPI_Wtick() > 0, 'MPI_Sizeof')

  call through_include_file(size)
  ! MPICH's bindings fail this.
  if (command_argument_count() > 0) call refused_wait()
  call MPI_Finalize(e)
  if (rank == 0) print '(a)', 'ok'
end program

subroutine through_include_file(size)
  implicit none
  include 'mpif.h'
  integer :: size, total, e
  total = 1
  call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, e)
  if (total /= size) error stop 'mpif.h'
end subroutine

subroutine refused_wait()
  use callbacks
  implicit none
  integer :: requests(1), done, indices(1), e
  call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN, e)
  call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN, e)
  requests = 12345
  done = 1
  indices = 7
  call MPI_Waitsome(1, requests, done, indices, MPI_STATUSES_IGNORE, e)
  call check(e /= MPI_SUCCESS .and. indices(1) == 7, 'a refused wait')
end subroutine

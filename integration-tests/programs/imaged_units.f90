! A stepped job that diffuses heat, and keeps a formatted unit and a scratch unit open throughout.
program imaged_units
   use, intrinsic :: iso_fortran_env, only: error_unit, output_unit
   use mpi
   implicit none
   integer, parameter :: cells = 5000
   double precision :: heat(0:cells), total, earlier
   integer :: rank, ranks, round, status, error, history, scratch
   character(len=32) :: name

   call MPI_Init(error)
   call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
   call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
   write (name, '(a, i0)') 'history.', rank
   open (newunit=history, file=name, status='replace')
   open (newunit=scratch, status='scratch', access='direct', recl=4096)
   heat = rank
   heat(7) = 100
   round = 0
   do
      call MPI_Sendrecv(heat(cells), 1, MPI_DOUBLE_PRECISION, mod(rank + 1, ranks), 0, heat(0), 1, &
                        MPI_DOUBLE_PRECISION, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
      heat(1:) = 0.6d0*heat(1:) + 0.4d0*heat(:cells - 1)
      call MPI_Allreduce(sum(heat**2), total, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
      write (scratch, rec=round + 1) total
      read (scratch, rec=round/2 + 1) earlier
      write (history, '(i8, 2es24.16)') round, total, earlier
      if (mod(round, 3) == 0) flush (history)
      write (output_unit, '(a, i0, a, i0, es24.16)') 'rank ', rank, ' round ', round, total
      flush (output_unit)
      if (rank == 0) then
         write (error_unit, '(a, i0)') 'round ', round
         flush (error_unit)
         read (*, *, iostat=status) name
      end if
      call MPI_Bcast(status, 1, MPI_INTEGER, 0, MPI_COMM_WORLD, error)
      if (status /= 0) exit
      round = round + 1
   end do
   call MPI_Finalize(error)
end program

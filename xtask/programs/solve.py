"""Usage: solve.py ITERATIONS. Times conjugate gradients in PETSc, on a Poisson problem."""

import sys
import time

from petsc4py import PETSc

SIDE = 400

grid = PETSc.DMDA().create((SIDE, SIDE), stencil_type="star", stencil_width=1)
matrix = grid.createMatrix()
# The matrix has the stencil's pattern, and these give its values.
columns, rows = (matrix.getValuesCSR()[index] for index in (1, 0))
matrix.setValuesCSR(rows, columns, [-1.0] * len(columns))
matrix.assemble()
matrix.shift(5.0)

solution, load = matrix.createVecs()
load.set(1.0)
solver = PETSc.KSP().create()
solver.setOperators(matrix)
solver.setType("cg")
solver.getPC().setType("jacobi")
solver.setTolerances(rtol=1e-30, max_it=int(sys.argv[1]))
solver.setUp()

PETSc.COMM_WORLD.barrier()
began = time.perf_counter()
solver.solve(load, solution)
PETSc.Sys.Print("PETSc", solver.getIterationNumber(), time.perf_counter() - began)

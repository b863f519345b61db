"""Solves a Poisson problem with PETSc. The command line chooses the solver."""

import sys

import petsc4py

petsc4py.init(sys.argv)
from petsc4py import PETSc

SIDE = 96

matrix = PETSc.Mat().createAIJ(SIDE * SIDE, nnz=(5, 2))
for row in range(*matrix.getOwnershipRange()):
    y, x = divmod(row, SIDE)
    matrix[row, row] = 4.0
    for j, i in ((y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)):
        if 0 <= j < SIDE and 0 <= i < SIDE:
            matrix[row, j * SIDE + i] = -1.0
matrix.assemble()

solution, load = matrix.createVecs()
load.set(1.0)
solver = PETSc.KSP().create()
solver.setOperators(matrix)
solver.setTolerances(rtol=1e-10)
solver.setFromOptions()
solver.solve(load, solution)

PETSc.Sys.Print(f"converged: {solver.getConvergedReason() > 0}")
PETSc.Sys.Print(f"iterations: {solver.getIterationNumber()}")
PETSc.Sys.Print(f"norm: {solution.norm():.7e}")

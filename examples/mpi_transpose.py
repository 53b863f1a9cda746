"""Transposes a 3-D array that is spread over MPI ranks, as a distributed FFT does.

    mpiexec -n 4 python examples/mpi_transpose.py [X Y Z]

Each rank starts with a slab a[x0:x1, :, :] and ends with a slab of a.transpose(1, 2, 0). restride
packs, one Alltoall exchanges, and restride unpacks. The number of ranks must divide X and Y.
"""

import sys

import numpy as np
from mpi4py import MPI

import restride as rs


def transpose(comm: MPI.Intracomm, slab: np.ndarray) -> np.ndarray:
    """From this rank's (X / ranks, Y, Z) to its (Y / ranks, Z, X)."""
    ranks = comm.size
    rows, y, z = slab.shape
    columns = y // ranks

    # Block r is what rank r needs.
    outgoing = rs.contiguous(slab.reshape(rows, ranks, columns, z).transpose(1, 0, 2, 3))
    incoming = np.empty_like(outgoing)
    comm.Alltoall(outgoing, incoming)

    # Block r holds rank r's rows, so the first two axes together run through X.
    result = np.empty((columns, z, ranks * rows), slab.dtype)
    rs.copy(result, incoming.reshape(ranks * rows, columns, z).transpose(1, 2, 0))
    return result


def main(x: int = 256, y: int = 192, z: int = 64) -> int:
    comm = MPI.COMM_WORLD
    if x % comm.size or y % comm.size:
        if comm.rank == 0:
            print(f"{comm.size} ranks cannot share X={x} and Y={y} evenly", file=sys.stderr)
        return 2
    # Ranks on one machine share its cores.
    neighbours = comm.Split_type(MPI.COMM_TYPE_SHARED).size
    rs.set_num_threads(max(1, rs.get_num_threads() // neighbours))

    # Every element holds its own position in the whole array, so any rank can check any part.
    rows, columns = x // comm.size, y // comm.size
    i, j, k = np.ogrid[comm.rank * rows : (comm.rank + 1) * rows, :y, :z]
    result = transpose(comm, (i * y + j) * z + k)

    j, k, i = np.ogrid[comm.rank * columns : (comm.rank + 1) * columns, :z, :x]
    is_right = comm.allreduce(np.array_equal(result, (i * y + j) * z + k), MPI.LAND)
    if comm.rank == 0:
        verdict = "correct" if is_right else "WRONG"
        print(f"{(x, y, z)} -> {(y, z, x)} on {comm.size} ranks: {verdict}")
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

"""Price a geometric Asian call by Monte Carlo and by Sobol points, on the CPU and on a GPU.

One function walks the paths in all four runs, and the two devices agree to the last bit.
Needs the extra `numba`, or `numba-cu13` or `numba-cu12` for the GPU.
"""

import math
from statistics import NormalDist

import numba
import numpy as np
from numba.extending import register_jitable

from restride import random

SPOT, STRIKE, RATE, VOLATILITY, YEARS = 100.0, 105.0, 0.03, 0.25, 1.0
DATES = 12
WORKERS, PATHS_PER_WORKER = 16384, 64
SEED = 2026

# A month's return moves the average in proportion to the dates still to come.
WEIGHTS = np.arange(DATES, 0, -1) / DATES
MEANS = WEIGHTS * (RATE - VOLATILITY**2 / 2) * YEARS / DATES
STDDEVS = WEIGHTS * VOLATILITY * math.sqrt(YEARS / DATES)
DISCOUNT = math.exp(-RATE * YEARS)


def closed_form():
    """The average is log-normal, so Black's formula applies."""
    mean, stddev = math.log(SPOT) + MEANS.sum(), math.hypot(*STDDEVS)
    d = (mean - math.log(STRIKE)) / stddev
    cdf = NormalDist().cdf
    return DISCOUNT * (math.exp(mean + stddev**2 / 2) * cdf(d + stddev) - STRIKE * cdf(d))


@register_jitable
def walk_paths(worker, states, totals):
    """The simulation. A worker has a state for each date, from any generator."""
    total = 0.0
    for _ in range(PATHS_PER_WORKER):
        average = SPOT
        for date in range(DATES):
            state = states[worker * DATES + date]
            average *= random.log_normal_double(state, MEANS[date], STDDEVS[date])
        total += max(average, STRIKE) - STRIKE
    totals[worker] = total


@register_jitable
def monte_carlo(worker, states, vectors, constants, totals):
    for index in range(worker * DATES, (worker + 1) * DATES):
        random.init(SEED, index, 0, states[index])
    walk_paths(worker, states, totals)


@register_jitable
def sobol(worker, states, vectors, constants, totals):
    for date in range(DATES):
        first_point = worker * PATHS_PER_WORKER
        random.init(vectors[date], constants[date], first_point, states[worker * DATES + date])
    walk_paths(worker, states, totals)


def run_on_cpu(work, states, vectors, constants):
    @numba.njit
    def loop(states, vectors, constants, totals):
        for worker in range(WORKERS):
            work(worker, states, vectors, constants, totals)

    totals = np.empty(WORKERS)
    loop(states, vectors, constants, totals)
    return totals


def run_on_gpu(work, states, vectors, constants):
    from numba import cuda

    @cuda.jit
    def kernel(states, vectors, constants, totals):
        work(cuda.grid(1), states, vectors, constants, totals)

    totals = cuda.device_array(WORKERS)
    kernel[WORKERS // 64, 64](states, cuda.to_device(vectors), cuda.to_device(constants), totals)
    return totals.copy_to_host()


def main():
    exact = closed_form()
    tables = random.get_seeded_scramble32(SEED, DATES)
    methods = [
        ("Monte Carlo", monte_carlo, random.StatesPhilox4_32_10),
        ("Sobol", sobol, random.StatesScrambledSobol32),
    ]
    print(f"{'closed form':<18}{exact:.12f}")
    for device, run in [("cpu", run_on_cpu), ("cuda", run_on_gpu)]:
        for name, work, make_states in methods:
            try:
                states = make_states(WORKERS * DATES, device=device)
            except RuntimeError as error:
                print(f"Not run on a GPU: {error}")
                return
            price = DISCOUNT * run(work, states, *tables).mean() / PATHS_PER_WORKER
            print(f"{name:<12}{device:<6}{price:.12f}  error {price - exact:+.1e}")


if __name__ == "__main__":
    main()

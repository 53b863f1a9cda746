"""The CUDA backend. Its modules import the CUDA packages only when they are first used."""

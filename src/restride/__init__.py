"""Copy N-dimensional arrays between any two layouts at memory speed, on CPU and GPU."""

__version__ = "0.1.0"

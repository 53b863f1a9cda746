"""Run-time compilation with NVRTC, its cache, and the launch of kernels that users write."""

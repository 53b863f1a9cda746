"""Run-time compilation with NVRTC, and its cache on disk."""

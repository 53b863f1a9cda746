"""Exchange with other libraries. Nothing here imports a framework: it looks in `sys.modules`."""

"""Times restride and its peers as a share of a plain copy. See docs/command-line.md."""

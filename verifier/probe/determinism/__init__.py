"""Makes two runs of a program give the same numbers: by seeds, by deterministic kernels, and by lockstep."""

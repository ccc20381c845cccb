"""Has the kernel confine the runs, and answers the system calls that seccomp holds up. Linux only."""

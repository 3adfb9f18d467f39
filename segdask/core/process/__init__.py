"""How our code runs in a process: compiled kernels, threads, start-up and timing."""

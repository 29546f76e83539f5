"""What the kernel enforces: Landlock, seccomp, capabilities and limits."""

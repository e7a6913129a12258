"""Launches compiled kernels. Never imports the compiler, lark or LLVM."""

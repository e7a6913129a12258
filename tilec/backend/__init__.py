"""From Thread IR to LLVM text, PTX and machine code."""

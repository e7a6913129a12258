"""Machine instructions. Each one holds its LLVM form, effects and simulated behaviour."""

"""Questions that passes and ops ask about a kernel and its launch."""

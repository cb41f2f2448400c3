"""Times this library and its peers on the same inputs, in one run. See docs/reference/peers.md."""

"""C export of firmware, with Cortex-M builds and verification."""

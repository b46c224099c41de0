"""Attack labels, defence outputs and detection scores."""

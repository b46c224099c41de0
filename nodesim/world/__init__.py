"""Ground truth: motion, clocks, radios, channel and processor costs."""

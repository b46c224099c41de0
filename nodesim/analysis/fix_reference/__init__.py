"""References for single fixes: the VMP paper's trials, baselines and bounds."""

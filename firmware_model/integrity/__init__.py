"""Protection levels: bounds on an estimate's horizontal error, computed from its ranges."""

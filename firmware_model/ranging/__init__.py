"""The bundled ranging plugins, and their range formulas."""

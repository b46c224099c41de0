"""The bundled MAC plugins."""

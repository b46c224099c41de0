"""Node firmware and its compiler. This package never imports nodesim."""

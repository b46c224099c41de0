"""HTML reports, plots and exports."""

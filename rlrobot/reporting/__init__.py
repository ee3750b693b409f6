"""HTML reports about one run, or comparing several."""

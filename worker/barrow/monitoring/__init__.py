"""What a worker shows of itself: probes, metrics, and counts for each minute."""

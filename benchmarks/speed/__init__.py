"""Speed, cost and memory of real processes, against a fake Claude that responds immediately."""

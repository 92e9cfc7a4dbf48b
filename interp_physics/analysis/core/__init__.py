"""What every analysis shares: passes of a model, intervals, least squares and results."""

"""`scaler replay`: what a setting would have cost, and made users wait, for a history of jobs."""

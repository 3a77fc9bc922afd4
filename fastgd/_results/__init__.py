"""What a run returns, and how it prints, predicts and is saved."""

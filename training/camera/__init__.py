"""Training and evaluation of the next-frame predictor."""

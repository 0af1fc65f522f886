"""Training and evaluation of the debris detector."""

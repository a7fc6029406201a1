"""Shows: starting and ending them, and who watched each."""

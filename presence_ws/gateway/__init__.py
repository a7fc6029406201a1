"""A viewer's entry: who they are, what they may do, and what they may cost."""

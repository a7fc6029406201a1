"""Reading history: one function for each kind of answer."""

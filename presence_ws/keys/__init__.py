"""The operator's keys: reading and verifying them, and what each may do."""

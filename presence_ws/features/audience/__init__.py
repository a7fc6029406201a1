"""The audience over time, for the operator: figures by day, and visits."""

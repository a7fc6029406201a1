"""Load, fault and benchmark tools. They run from a checkout and are not installed."""

"""Viewers who run no script, and whose heartbeats the operator's backend reports in lists."""

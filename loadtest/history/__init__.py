"""Measures history: the archiver, the reports, and a storm of likes."""

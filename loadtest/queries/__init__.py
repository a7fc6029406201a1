"""Reports and big jobs, timed on a large history."""

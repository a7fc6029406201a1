"""Who is where now, for the operator: the site, its rooms and its viewers."""

"""Everything between a valid command line and running nodes."""

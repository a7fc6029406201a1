"""What the operator's routes have in common, and the routes of the server itself."""

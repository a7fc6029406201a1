"""The demo's sign-in."""

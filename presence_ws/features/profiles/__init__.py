"""Who a user is, from the claim `profile`. Only operators see it."""

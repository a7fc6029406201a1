"""Writing history: from the events and records in Redis to rows."""

"""Events for the operator's backend: signed, ordered, and retried until acknowledged."""

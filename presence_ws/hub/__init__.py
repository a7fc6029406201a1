"""Subscriptions and topics, as typed states. It knows no wire format."""

"""The words that every part shares: names, errors, days and policies."""

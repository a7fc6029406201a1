"""One default node under more load than it can take, watched by pages that behave as real ones."""

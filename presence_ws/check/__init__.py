"""`presence-ws check`: tries a deployment from outside, and says what to mend."""

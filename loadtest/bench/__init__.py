"""The same crowd against presence-ws and its peers, judged against the targets."""

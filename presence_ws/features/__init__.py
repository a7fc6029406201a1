"""What viewers and operators get from presence, one folder each."""

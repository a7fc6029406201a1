"""What single features cost at a large size, each on servers of its own."""

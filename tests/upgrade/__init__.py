"""The first start of the present code on a Redis that was written in another way."""

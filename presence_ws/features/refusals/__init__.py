"""Why viewers were refused: the last hour's list, which all nodes keep in Redis."""

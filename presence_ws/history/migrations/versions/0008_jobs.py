"""What erasing needs to go in batches."""

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    pass

"""Everything that touches the network or the terminal. The `understudy` command is its interface."""

__all__: list[str] = []

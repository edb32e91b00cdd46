"""Everything that touches the network or the terminal. Its interface is the command."""

__all__: list[str] = []

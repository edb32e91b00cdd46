"""Pure decisions and their types: nothing here opens a socket or reads a clock."""

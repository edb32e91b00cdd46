"""How a run fails: with a sentence that says what was seen, or what to install."""


class RunError(Exception):
    pass


def expect(holds, otherwise):
    if not holds:
        raise RunError(otherwise)

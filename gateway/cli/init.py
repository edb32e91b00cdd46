"""`understudy init`."""

from importlib.resources import files

from understudy.gateway.cli.common import PolicyOption
from understudy.policies.errors import ConfigError


def init(*, policy: PolicyOption = None, simulated: bool = False) -> None:
    """Write a starter policy.

    Parameters
    ----------
    simulated
        Point it at `understudy simulate`, with a candidate in shadow, to try it with no key.
    """
    from understudy.gateway.settings import policy_path

    path = policy_path(policy)
    text = (
        files("understudy.policies").joinpath("examples/starter.yaml").read_text(encoding="utf-8")
    )
    if simulated:
        text = text.replace("https://openrouter.ai", "http://127.0.0.1:8081")
        text = text.replace("# shadow:", "shadow:")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise ConfigError(
            f"{path}: exists already. Edit it, or give --policy a new path."
        ) from None
    except OSError as error:
        raise ConfigError(f"{path}: cannot be written: {error.strerror}.") from None
    if simulated:
        print(f"Wrote {path}. Start `understudy simulate`, and set OPENROUTER_API_KEY to anything.")
    else:
        print(f"Wrote {path}. Put your own models in it, and set OPENROUTER_API_KEY.")
    print("Then run `understudy serve`.")

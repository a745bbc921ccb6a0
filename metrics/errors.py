"""What can go wrong in scoring."""


class MetricsError(ValueError):
    """An unknown name, or a model that cannot be had. The message names the cause and the fix."""


class Unavailable(MetricsError):
    """An instrument's server does not answer. It may come back, so the score is left for later."""


class Undefined(Exception):
    """A metric has no value for these posts. The message, which follows "it is NaN:", says why."""


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:200].rstrip(". ") or type(error).__name__

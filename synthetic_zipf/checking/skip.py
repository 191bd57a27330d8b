"""How a probe says that it cannot decide, and how the checker says that it cannot judge a run at all."""


class Skip(Exception):
    """The probe did not see what it needs. The message is the reason, which the report gives."""


class Doubt(Skip):
    """The probe cannot decide, and has reason to suspect its fault. So the verdict cannot be `ok`."""


class Refusal(ValueError):
    """The run cannot be judged. It is raised into the user's loop, so that no time goes on training first."""

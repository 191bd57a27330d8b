"""How a probe says that it cannot decide."""


class Skip(Exception):
    """The probe did not see what it needs. The message is the reason, which the report gives."""


class Doubt(Skip):
    """The probe cannot decide, and has reason to suspect its fault. So the verdict cannot be `ok`."""

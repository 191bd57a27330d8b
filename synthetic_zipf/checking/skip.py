"""How a probe says that it cannot decide."""


class Skip(Exception):
    """The probe did not see what it needs. The message is the reason, which the report gives."""


class Doubt(Skip):
    """The probe saw something that fits both its fault and too little training, so the verdict cannot be `ok`."""

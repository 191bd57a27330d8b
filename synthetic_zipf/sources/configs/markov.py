"""The markov config: each token depends on the previous one."""

from pydantic import Field

from synthetic_zipf.sources.language import LanguageSource
from synthetic_zipf.sources.laws.chain import Chain, cached_chain
from synthetic_zipf.sources.laws.law import Law


class Markov(LanguageSource):
    """A first-order chain that steps to a nearby rank or restarts, and whose marginal is exactly the Zipf law.

    >>> round(sz.Markov(coupling=0.9).metrics()["loss_floor_nats"], 4)
    2.1522
    """

    config_name = "markov"
    summary = (
        "A first-order Markov chain whose tokens follow a Zipf-like law at every position. "
        "The previous token helps to predict the next, by a known amount."
    )

    coupling: float = Field(
        default=0.3,
        ge=0,
        le=0.99,
        description="The chance of proposing a step to a nearby rank; 0 gives independent tokens.",
    )
    transition_temp: float = Field(
        default=0.8, gt=0, description="The softmax temperature over steps of 1, 2 and 3 ranks; a lower one favours 1."
    )

    @property
    def _chain(self) -> Chain:
        return cached_chain(self._frequencies, self.coupling, self.transition_temp)

    @property
    def _law(self) -> Law:
        return self._chain

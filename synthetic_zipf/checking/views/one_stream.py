"""Tells a loop that keeps packed documents apart from one that means them to run into each other."""

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.recording.record import Record
from synthetic_zipf.checking.views.loss_reader import LossReader
from synthetic_zipf.sources.language import LanguageSource


def is_one_stream(source: LanguageSource, record: Record, reader: LossReader) -> bool:
    """Whether the loop joins packed documents into one stream: an EOS parts them, and what follows it is scored.

    With an EOS, that is taken to be so unless the first batch shows otherwise.
    """
    if not source.packed or source.eos_token_id is None:
        return False
    first = reader.read(record.batches[0]) if record.batches else None
    if first is None:
        return True
    call, reading = first
    is_scored_after_eos = reading.scored[:, :-1][call.ids[:, :-1] == source.eos_token_id]
    return bool(is_scored_after_eos.any() or is_scored_after_eos.size < tolerances.MIN_DOCUMENT_ENDS)

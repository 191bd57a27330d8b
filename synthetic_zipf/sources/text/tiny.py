"""The tiny tokenizer, and its word list, which is known without building it.

Rows are made of these words, so a change to them or to their ids needs a new data version for every config.
"""

import re
from functools import cache
from typing import Any

from synthetic_zipf.foundations.refusals import needs_extra
from synthetic_zipf.sources.text.spelling import Spelling

_PAD, _BOS, _EOS = "<|pad|>", "<|bos|>", "<|eos|>"
_ROLES = ("<|system|>", "<|user|>", "<|assistant|>")
_SPECIAL = (_PAD, _BOS, _EOS, *_ROLES)

# Model-written. Each is one token together with the space before it.
_WORDS = """
    the of and to in stone is river on with light by house at from wind it old under near
    road tree field was over water hill small door night green
    sun bird bridge cold rain long boat fire sky wall morning snow garden into sea warm window cloud
    moon path horse quiet bread table lamp white forest island open star sand bell red deep roof
    village grass slow lake tower after winter apple blue leaf gate before mountain dark salt clock
    fish summer chair between shore bright iron valley song market wheel dry glass rope evening
    high barn yellow seed through paper wave smoke round farm letter soft cliff candle train behind
    flower wood milk heavy harbour storm book narrow cave shadow spring street wide basket fence across
    silver meadow cup thin nest autumn ladder brown pond kitchen early mill frost coat along hammer
    root sweet desert engine cloth empty shell station beside honey map low branch pocket grey well
    mirror wool late castle spoon above ice orchard sharp feather bottle young stream key clay below
    thunder blanket smooth fox corner oil golden sail needle around marsh plate calm sheep chimney dust
    rough lantern coin against berry floor distant drum brick mist hollow garlic anchor beyond wolf
    ribbon steep pepper cellar wet owl button inside copper hedge plain kettle rabbit tunnel fresh
    pebble carpet toward lemon saddle gentle moss bucket outside wheat pillow still goat canal bitter
    thread porch among ash violin tall onion wagon reed
""".split()  # noqa: SIM905
# The pieces of `chat`'s openers. A completion's " Sure" is " S" and three bytes, and not one token: with only two
# tokens between a prompt and its reply, a one-layer Llama often stalls.
_OPENERS = ("Continue", "Sure", " S")
_BYTES = 256

_CHAT_TEMPLATE = (
    "{{ bos_token }}"
    "{% for message in messages %}"
    "{{ '<|' + message['role'] + '|>' }}"
    "{% if message['role'] == 'assistant' %}"
    "{% generation %}{{ message['content'] + eos_token }}{% endgeneration %}"
    "{% else %}"
    "{{ message['content'] + eos_token }}"
    "{% endif %}"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)

# The ids run in this order: special tokens, words, openers, bytes.
_FIRST_WORD = len(_SPECIAL)
_FIRST_OPENER = _FIRST_WORD + len(_WORDS)
_FIRST_BYTE = _FIRST_OPENER + len(_OPENERS)


def tiny_tokenizer() -> Any:
    """A fast transformers tokenizer of 512 ids, built in memory. `chat` and `text=True` use its words by default.

    It has one token for each of 247 English words after a space, and bytes for all other text. It has pad, BOS and EOS
    tokens, and adds none of them by itself. Its chat template marks the assistant's turns, for `assistant_only_loss`.

    >>> tokenizer = sz.tiny_tokenizer()
    >>> len(tokenizer), len(tokenizer(" the stone bridge")["input_ids"])
    (512, 3)
    """
    with needs_extra("train"):
        from transformers import PreTrainedTokenizerFast
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers  # transformers depends on it.

    space = _byte_symbols()[ord(" ")]
    pieces = [*(f" {word}" for word in _WORDS), *_OPENERS]
    tokens = [*_SPECIAL, *(piece.replace(" ", space) for piece in pieces), *_byte_symbols()]
    # With `ignore_merges`, a word is one token if the vocabulary holds it whole.
    ids = {token: i for i, token in enumerate(tokens)}
    backend = Tokenizer(models.BPE(ids, merges=[(space, "S")], ignore_merges=True))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(list(_SPECIAL))
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token=_PAD,
        bos_token=_BOS,
        eos_token=_EOS,
        chat_template=_CHAT_TEMPLATE,
        model_input_names=["input_ids", "attention_mask"],
    )


def _byte_symbols() -> list[str]:
    """The character that stands for each byte. A printable byte is itself, and the others follow in order from 256."""
    from tokenizers.pre_tokenizers import ByteLevel

    alphabet = sorted(ByteLevel.alphabet())
    stand_ins = (symbol for symbol in alphabet if ord(symbol) >= _BYTES)
    return [chr(byte) if chr(byte) in alphabet else next(stand_ins) for byte in range(_BYTES)]


@cache
def tiny_spelling() -> Spelling:
    """What `spelling_of` finds in the tiny tokenizer."""
    params = {
        "vocab_size": _FIRST_BYTE + _BYTES,
        "min_token_id": _FIRST_WORD,
        "excluded_token_ids": [],
        "pad_token_id": _SPECIAL.index(_PAD),
    }
    return Spelling(params, dict(enumerate(_WORDS, _FIRST_WORD)), dict(enumerate(_SPECIAL)), lead=" ")


def tiny_opener_ids(text: str) -> list[int]:
    """What the tiny tokenizer makes of an opener such as "Sure:", and of one character before it."""
    pieces = re.findall(r"(?<! )Continue|Sure| S|.", text, re.DOTALL)
    return [_FIRST_OPENER + _OPENERS.index(p) if p in _OPENERS else _FIRST_BYTE + ord(p) for p in pieces]

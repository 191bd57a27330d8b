"""The fixed openers of a prompt and a reply, and a tokenizer's words for the text that follows them."""

from collections.abc import Callable
from functools import cache

from synthetic_zipf.sources.text.spelling import Openers, Spelling, spelling_of
from synthetic_zipf.sources.text.tiny import tiny_opener_ids, tiny_spelling
from synthetic_zipf.sources.text.tokenizer import LoadedTokenizer

ROLES = ("user", "assistant")
PROMPT_OPENER, REPLY_OPENER = "Continue:", "Sure:"

_BEFORE_AN_OPENER = ("", " ", "\n", "]", ">", ":")
"""An opener may have other ids after each of these."""
# A template may print today's date. The rows must not depend on that, so it counts as using every month and weekday.
_DATE_WORDS = (
    " January February March April May June July August September October November December"
    " Jan Feb Mar Apr Jun Jul Aug Sep Oct Nov Dec AM PM"
    " Monday Tuesday Wednesday Thursday Friday Saturday Sunday Mon Tue Wed Thu Fri Sat Sun"
)

Encode = Callable[[str], list[int]]


def chat_spelling_of(tokenizer: LoadedTokenizer) -> Spelling:
    """The tokenizer's words, except those of the openers and of its chat template."""
    spelling = spelling_of(tokenizer)
    return _for_chat(spelling, tokenizer.encoder(), _template_texts(tokenizer))


@cache
def tiny_chat_spelling() -> Spelling:
    """What `chat_spelling_of` finds in the tiny tokenizer, whose template has no words."""
    return _for_chat(tiny_spelling(), tiny_opener_ids, [])


def _for_chat(spelling: Spelling, encode: Encode, template_texts: list[str]) -> Spelling:
    openers = Openers(prompt=_forms(PROMPT_OPENER, encode), reply=_forms(REPLY_OPENER, encode))
    if set(openers.prompt) & set(openers.reply):
        raise ValueError(f"chat needs a tokenizer that tells {PROMPT_OPENER!r} from {REPLY_OPENER!r}.")
    used = {i for ids in (*openers.prompt, *openers.reply, *map(encode, template_texts)) for i in ids}
    return spelling.for_chat(openers, without=used)


def _forms(opener: str, encode: Encode) -> tuple[tuple[int, ...], ...]:
    """Each run of ids that the opener may become, without the ids of what stands before it."""
    forms = set()
    for before in _BEFORE_AN_OPENER:
        ids, ids_before = encode(before + opener), encode(before)
        is_apart = ids[: len(ids_before)] == ids_before
        forms.add(tuple(ids[len(ids_before) :] if is_apart else ids))
    return tuple(sorted(forms))


def _template_texts(tokenizer: LoadedTokenizer) -> list[str]:
    """What the chat template makes of a whole conversation, and of a prompt that awaits its reply."""
    if tokenizer.apply_chat_template is None:
        return []
    turns = [{"role": role, "content": text} for role, text in zip(ROLES, (PROMPT_OPENER, REPLY_OPENER), strict=True)]
    try:
        return [
            tokenizer.apply_chat_template(turns, tokenize=False),
            tokenizer.apply_chat_template(turns[:1], add_generation_prompt=True, tokenize=False),
            _DATE_WORDS,
        ]
    except Exception as error:  # A template can raise anything.
        cause = str(error).partition("\n")[0]
        raise ValueError(f"chat needs a template that takes a user's turn and an assistant's: {cause}") from None

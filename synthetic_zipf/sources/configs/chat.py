"""The chat config: a recall document, written as words, and cut into a prompt and a reply."""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Annotated, Any, Literal, Self

from numpy.typing import NDArray
from pydantic import Field, model_validator

from synthetic_zipf.sampling.draws import Indices, Streams
from synthetic_zipf.sources.base import Column, Source
from synthetic_zipf.sources.configs.chat_documents import ChatDocuments
from synthetic_zipf.sources.configs.recall import Recall
from synthetic_zipf.sources.reader import Reader, Rows, Sampler
from synthetic_zipf.sources.text.spelling import Spelling
from synthetic_zipf.sources.text.tokenizer import load_tokenizer
from synthetic_zipf.sources.text.tokenizer_parameter import TokenizerParameter, is_reference
from synthetic_zipf.sources.text.turns import PROMPT_OPENER, REPLY_OPENER, ROLES, chat_spelling_of, tiny_chat_spelling
from synthetic_zipf.sources.text.word_list_ref import WordListRef
from synthetic_zipf.sources.tokens import MAX_SEQ_LEN, too_many_words

_TINY = Recall.tiny(min_lag=3, max_lag=3)


def _of_recall(name: str, **changes: Any) -> Any:
    """Recall's declaration of a parameter, with the value in `_TINY` as its default."""
    original = Recall.model_fields[name]
    field = Field(**{"default": getattr(_TINY, name), "description": original.description} | changes)
    field.metadata = list(original.metadata)  # The bounds.
    return field


class Chat(Source):
    """Prompts and replies for fine-tuning. A reply goes on with the `Recall` document that its prompt begins.

    The rows hold only text. The floor is on the reply's words and its end, given the prompt. The end is whatever token
    follows the last word. The defaults are tiny: a one-layer model learns them in seconds.

    >>> prompt, reply = sz.Chat().rows("train", [0])["messages"][0]
    >>> prompt["role"], len(prompt["content"].split()), reply["content"].split()[0]
    ('user', 9, 'Sure:')
    """

    config_name = "chat"
    summary = (
        "Prompts and replies for fine-tuning: one document of words that repeat earlier ones, cut in two. "
        "The floor is on the reply's words and its end, given the prompt."
    )
    task = "text-generation"

    style: Literal["messages", "prompt-completion"] = Field(
        default="messages", description="Gives the column `messages`, or the strings `prompt` and `completion`."
    )
    prompt_len: int = Field(default=8, ge=1, le=MAX_SEQ_LEN, description="Words in a prompt, after its opener.")
    seq_len: int = _of_recall("seq_len", description="The most words in a prompt and its reply together.")
    min_seq_len: int | None = _of_recall(
        "min_seq_len", default=24, description="The fewest; lengths are uniform. With none, all have `seq_len`."
    )
    tokenizer: Annotated[Any, TokenizerParameter()] = Field(
        default=None, description="Draws its words, except its chat template's. With none, the tiny tokenizer's."
    )
    num_words: int | None = _of_recall("num_words", default=len(_TINY.vocabulary))
    zipf_param: float = _of_recall("zipf_param")
    zipf_offset: float = _of_recall("zipf_offset")
    coupling: float = _of_recall("coupling")
    transition_temp: float = _of_recall("transition_temp")
    repeat: float = _of_recall("repeat")
    copy_len: float = _of_recall("copy_len")
    min_lag: int = _of_recall("min_lag")
    max_lag: int = _of_recall("max_lag")
    lag_exponent: float = _of_recall("lag_exponent")

    @model_validator(mode="before")
    @classmethod
    def _read_tokenizer(cls, params: Any) -> Any:
        tokenizer = params.get("tokenizer") if isinstance(params, dict) else None
        if tokenizer is None or is_reference(tokenizer):
            return params
        loaded = load_tokenizer(tokenizer).with_transformers_settings()
        spelling = chat_spelling_of(loaded)
        is_default = spelling.digest == tiny_chat_spelling().digest
        return params | {"tokenizer": None if is_default else WordListRef.to(spelling, loaded.hub_name)}

    @model_validator(mode="after")
    def _check_documents(self) -> Self:
        if (self.num_words or 0) > self._words.count:
            raise too_many_words(self.num_words, self._words.count, has_tiny_words=self.tokenizer is None)
        shortest = _documents_without_words(self).shortest_len  # Building them checks the law's parameters.
        if self.prompt_len >= shortest:
            name = "seq_len" if self.min_seq_len is None else "min_seq_len"
            raise ValueError(
                f"prompt_len={self.prompt_len} leaves no reply, since {name}={shortest} counts the "
                f"prompt too: raise {name}, or lower prompt_len."
            )
        return self

    @property
    def row_tokens(self) -> int:
        return self.seq_len

    def documents(self) -> ChatDocuments:
        """The same rows as token ids: the words of each prompt and its reply, with no opener and no template."""
        if self._words.spelling(chat_spelling_of).openers is None:
            raise ValueError("tokenizer refers to another config's words: pass the tokenizer itself.")
        return _documents(self)

    def columns(self) -> dict[str, Column]:
        if self.style == "messages":
            return {"messages": Column("messages", "The user's prompt, and the assistant's reply.", roles=ROLES)}
        return {
            "prompt": Column("string", "The document's first words."),
            "completion": Column("string", "The rest. It begins with a space, so that it can follow the prompt."),
        }

    def metrics(self) -> dict[str, float]:
        return _documents_without_words(self).metrics()

    def document_text(self, row: Mapping[str, Any]) -> str:
        """A row as a text of `documents`, or "" if it has another form. A system message makes no difference."""
        if self.style == "messages":
            turns = [turn for turn in row["messages"] if turn["role"] != "system"]
            if tuple(turn["role"] for turn in turns) != ROLES:
                return ""
            prompt, reply = (str(turn["content"]) for turn in turns)
        else:
            prompt, reply = str(row["prompt"]), str(row["completion"]).removeprefix(" ")
        if not (prompt.startswith(f"{PROMPT_OPENER} ") and reply.startswith(f"{REPLY_OPENER} ")):
            return ""
        prompt, reply = prompt.removeprefix(PROMPT_OPENER), reply.removeprefix(REPLY_OPENER)
        text = self.documents().spelling().lead + (prompt + reply).removeprefix(" ")
        return text if len(prompt.split()) == self.prompt_len else ""

    @property
    def _words(self) -> WordListRef:
        words: WordListRef = self.tokenizer or WordListRef.to(tiny_chat_spelling())
        return words

    def _sampler(self) -> Sampler:
        documents = self.documents()
        reader = documents.reader({"labels": "int32"})  # `labels` has the ids, with -100 on padding.
        return partial(_fill_turns, reader, documents.spelling(), self.prompt_len)


def _shared_parameters(chat: Chat) -> dict[str, Any]:
    return {name: value for name, value in chat if name not in ("style", "tokenizer")}


@lru_cache(maxsize=4)
def _documents_without_words(chat: Chat) -> ChatDocuments:
    """With ranks in place of the tokenizer's ids. They have the same figures, and need no word list."""
    return ChatDocuments(**_shared_parameters(chat), vocab_size=chat._words.count, min_token_id=0)


@lru_cache(maxsize=4)
def _documents(chat: Chat) -> ChatDocuments:
    words = chat._words
    return ChatDocuments(**_shared_parameters(chat), **words.spelling().params, tokenizer=words, text=True)


def _fill_turns(
    documents: Reader, spelling: Spelling, prompt_len: int, streams: Streams, rows: Indices, out: Rows
) -> None:
    ids = documents.read(streams, rows)["labels"]
    prompts, replies = ids[:, :prompt_len], ids[:, prompt_len:]
    if "prompt" in out:
        out["prompt"][:] = spelling.texts(prompts, PROMPT_OPENER)
    if "completion" in out:
        out["completion"][:] = spelling.texts(replies, f" {REPLY_OPENER}")
    if "messages" in out:
        _write_messages(spelling.texts(prompts, PROMPT_OPENER), spelling.texts(replies, REPLY_OPENER), out["messages"])


def _write_messages(prompts: NDArray[Any], replies: NDArray[Any], out: NDArray[Any]) -> None:
    if out.ndim == 2:  # The column is read as "contents", which needs no Python loop.
        out[:, 0], out[:, 1] = prompts, replies
        return
    for row, contents in enumerate(zip(prompts, replies, strict=True)):
        out[row] = [{"role": role, "content": text} for role, text in zip(ROLES, contents, strict=True)]

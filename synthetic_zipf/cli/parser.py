"""Reads a command line as people type it, and ends a mistaken one with a single line."""

import argparse
import re
from collections.abc import Callable, Iterable
from importlib import import_module
from itertools import takewhile
from typing import Any, NoReturn

from synthetic_zipf.foundations.refusals import unknown

_NEGATIVE = re.compile(r"-\.?\d")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See {self.prog} --help.\n")


class Subcommand(Parser):
    """Also takes `--seq_len` for `--seq-len`, `-1e-5` as a value, and operands that follow a list of words."""

    def __init__(self, module: str, **options: Any) -> None:
        super().__init__(**options, allow_abbrev=False)
        self._module = module
        self._negative_number_matcher = _NEGATIVE
        self._operands: list[str] = []
        self.lists: dict[str, Callable[[list[str]], bool]] = {}
        """For each flag that takes a list, whether given words are one."""

    def add_operand(self, name: str, help: str | None = None) -> None:
        self.add_argument(name, metavar=name.upper(), help=help).required = False  # We look for it ourselves.
        self._operands.append(name)

    def parse_known_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        command = import_module(self._module)
        command.add_arguments(self)
        self.set_defaults(run=command.run)

        words = [re.sub(r"^--[\w-]+", lambda flag: flag[0].replace("_", "-"), word) for word in args or ()]
        arguments = self._parse(words)
        if missing := self._missing(arguments):
            arguments = self._parse(self._with_shorter_lists(words, len(missing)))
        if missing := self._missing(arguments):
            self.error(f"{' and '.join(missing)} {'is' if len(missing) == 1 else 'are'} required")
        return arguments, []

    def _parse(self, words: list[str]) -> argparse.Namespace:
        arguments, left_over = super().parse_known_args(words)
        if left_over and left_over[0].startswith("--"):
            flag = left_over[0].partition("=")[0]
            raise unknown("flag", flag, self._option_string_actions, otherwise=f"see {self.prog} --help.")
        if left_over:
            self.error(f"unexpected argument {left_over[0]!r}")
        return arguments

    def _missing(self, arguments: argparse.Namespace) -> list[str]:
        return [name.upper() for name in self._operands if getattr(arguments, name) is None]

    def _with_shorter_lists(self, words: list[str], spare: int) -> list[str]:
        """Has each list give up the words at its end that it cannot use, at most `spare` of them."""
        for start in reversed([i for i, word in enumerate(words) if word in self.lists]):
            flag, items = words[start], list(takewhile(lambda word: not word.startswith("--"), words[start + 1 :]))
            fewest = max(1, len(items) - spare)
            kept = next((n for n in range(len(items), fewest, -1) if self.lists[flag](items[:n])), fewest)
            words = [*words[:start], *(f"{flag}={item}" for item in items[:kept]), *words[start + 1 + kept :]]
        return words

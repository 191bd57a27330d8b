"""Argument parsers that accept common variations in spelling, and report a mistake in one line."""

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
    """Also accepts `--seq_len` for `--seq-len`, `-1e-5` as a value, and positional arguments after a list flag."""

    def __init__(self, module: str, **options: Any) -> None:
        super().__init__(**options, allow_abbrev=False)
        self._module = module
        self._negative_number_matcher = _NEGATIVE
        self._operands: list[str] = []
        self._command: str | None = None
        self.list_checks: dict[str, Callable[[list[str]], bool]] = {}
        """For each flag that takes a list, a function that says whether some arguments are a valid list for it."""

    def add_operand(self, name: str, help: str) -> None:
        """Adds a required positional argument."""
        # A list flag may swallow this argument, so `parse_known_args` checks for it in place of argparse.
        self.add_argument(name, metavar=name.upper(), help=help).required = False
        self._operands.append(name)

    def add_command(self, name: str, help: str) -> None:
        """Adds a last positional argument that takes the rest of the line, as it was typed."""
        self.add_argument(name, metavar=name.upper(), nargs=argparse.PARSER, help=help)
        self._command = name

    def parse_known_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        command = import_module(self._module)
        command.add_arguments(self)
        self.set_defaults(run=command.run)

        if self._command:
            return self._parse_with_command(self._command, list(args or ())), []

        words = [re.sub(r"^--[\w-]+", lambda flag: flag[0].replace("_", "-"), word) for word in args or ()]
        arguments = self._parse(words)
        if missing := self._missing(arguments):
            arguments = self._parse(self._with_operands_split_off(words, len(missing)))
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

    def _parse_with_command(self, name: str, typed: list[str]) -> argparse.Namespace:
        """A list flag is repeated before each further item, so that the list ends where the items do."""
        words: list[str] = []
        places: list[int] = []  # For each of `words`, its index in `typed`.
        for place, word in enumerate(typed):
            flag = words[-2] if len(words) > 1 else ""
            if flag in self.list_checks and self.list_checks[flag]([words[-1], word]):
                words.append(flag)
                places.append(place)
            words.append(word)
            places.append(place)
        arguments = self._parse(words)
        command_start = places[-len(getattr(arguments, name))]
        setattr(arguments, name, typed[command_start:])
        return arguments

    def _with_operands_split_off(self, words: list[str], spare: int) -> list[str]:
        """Rewrites the command line so that the folder may follow a list flag, as in `--domains tech books data`.

        argparse gives a list flag every argument that follows it. Here each flag keeps its longest valid list, and
        releases at most `spare` arguments, which then become positional.
        """
        for start in reversed([i for i, word in enumerate(words) if word in self.list_checks]):
            flag, items = words[start], list(takewhile(lambda word: not word.startswith("--"), words[start + 1 :]))
            fewest = max(1, len(items) - spare)
            kept = next((n for n in range(len(items), fewest, -1) if self.list_checks[flag](items[:n])), fewest)
            words = [*words[:start], *(f"{flag}={item}" for item in items[:kept]), *words[start + 1 + kept :]]
        return words

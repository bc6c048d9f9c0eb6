"""Asking and showing things in the terminal."""

import getpass
import sys

import segno

from ..config import ConfigError, narrow


def show_code(url: str, what: str) -> None:
    print(f"{what}\n")
    segno.make(url, error="l", micro=False).terminal(compact=True)
    print(f"\nOr open {url}\n", flush=True)


def ask(question: str, *, hidden: bool = False) -> str:
    try:
        read = getpass.getpass if hidden and sys.stdin.isatty() else input
        return narrow(read(f"{question}: "))
    except EOFError:
        raise ConfigError(f"the input ended before an answer to: {question}") from None

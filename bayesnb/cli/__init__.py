"""The command-line interface. It uses only the public API, which it imports after parsing the arguments."""

import gc
import io
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from bayesnb.cli.arguments import build_parser
from bayesnb.utils.exceptions import BayesNBWarning, InputError

SIGINT_EXIT_CODE = 130  # the shell convention for Ctrl-C


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments` (default: `sys.argv[1:]`), and return the exit code."""
    for output_stream in (sys.stdout, sys.stderr):
        if isinstance(output_stream, io.TextIOWrapper):
            output_stream.reconfigure(encoding="utf-8")
    args = build_parser().parse_args(arguments)
    try:
        # Freeze only when run as a program: the objects of a Python caller must remain collectable.
        with _freeze_allocations() if arguments is None else nullcontext():
            from bayesnb.cli import commands
        with warnings.catch_warnings():
            warnings.simplefilter("default", BayesNBWarning)
            warnings.showwarning = _show_warning
            getattr(commands, f"run_{args.command.replace('-', '_')}")(args)
            sys.stdout.flush()
    except BrokenPipeError:  # the consumer, such as `head`, closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except InputError as error:
        return _report_error(str(error))
    except OSError as error:
        return _report_error(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except KeyboardInterrupt:
        return SIGINT_EXIT_CODE
    return 0


@contextmanager
def _freeze_allocations() -> Iterator[None]:
    """Exempt imported libraries from garbage collection. They live until exit, so scanning them only costs time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def _report_error(message: str) -> int:
    print(f"error: {message}", file=sys.stderr)
    return 1

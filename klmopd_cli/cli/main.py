"""The `klmopd` command, and the one place that sets its exit code."""

import os
import re
import signal
import sys
from typing import Annotated, Any

import typer

from klmopd_cli import __version__
from klmopd_cli.cli.data_commands import check, init
from klmopd_cli.cli.external_commands import requests, score
from klmopd_cli.cli.output import say
from klmopd_cli.cli.recommend_command import recommend
from klmopd_cli.cli.report_command import report
from klmopd_cli.cli.storage_commands import clean, storage
from klmopd_cli.cli.study_commands import ablate, calibrate, train
from klmopd_cli.cli.tune_command import tune
from klmopd_cli.errors import InputError, RunError

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
OUT_OF_MEMORY = (
    "out of memory. Finished work is stored. Lower compute.micro_batch or compute.search_batch, "
    "or take fewer users with data.sample_users"
)
# PyTorch has no exception classes of their own for these.
TORCH_FAILURES = {
    "allocate memory|out of memory|bad_alloc": OUT_OF_MEMORY,
    "gloo/transport|(closed|reset) by peer": "another process of this job has stopped; see its "
    "message. Finished work is stored, and the same command carries on from there",
}

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # plain help starts three times sooner
    context_settings={"help_option_names": ["-h", "--help"]},
)
COMMANDS = (
    *(init, check, tune, calibrate, train, ablate),
    *(requests, score, report, recommend, storage, clean),
)
for command in COMMANDS:
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"klmopd {__version__}")
        raise typer.Exit


@app.callback()
def klmopd(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Does multi-teacher distillation help your recommender, by how much, and how sure is that?

    Try `klmopd ablate --seeds 3` on the simulated shop, or `klmopd init LOG` on your own log.
    """


class _Stop(BaseException):
    """SIGINT or SIGTERM. Typer would swallow a `KeyboardInterrupt` before we could explain."""


def main() -> None:
    # Read when torch loads. Its idle threads would spin for milliseconds, and starve busy ones.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # its advice is for us, not for users
    signals, received = (signal.SIGINT, signal.SIGTERM), []

    def handle_with(handler: Any) -> None:
        for number in signals:
            signal.signal(number, handler)

    def stop(number: int, _: object) -> None:
        handle_with(signal.SIG_DFL)  # a second signal ends the process at once, which is safe too
        received.append(number)
        raise _Stop

    try:
        handle_with(stop)
        code = run(sys.argv[1:])
        handle_with(signal.SIG_DFL)
    except BaseException:
        if not received:  # a library may have turned `_Stop` into an error of its own
            raise
        say("Interrupted. Finished work is stored, and the same command carries on from there")
    sys.exit(INTERRUPTED if received else code)


def run(arguments: list[str]) -> int:
    try:
        app(arguments, prog_name="klmopd")
    except SystemExit as ending:
        if isinstance(ending.__context__, BrokenPipeError):  # the reader has seen enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            return 0
        return int(ending.code or 0)
    except InputError as error:
        return _fail(str(error), BAD_INPUT)
    except RunError as error:
        return _fail(str(error), FAILED)
    except OSError as error:
        return _fail(f"{error.filename or 'input or output'}: {error.strerror or error}", FAILED)
    except MemoryError:
        return _fail(OUT_OF_MEMORY, FAILED)
    except RuntimeError as error:
        for signs, message in TORCH_FAILURES.items():
            if re.search(signs, str(error)):
                return _fail(message, FAILED)
        raise
    return 0


def _fail(message: str, code: int) -> int:
    say(f"error: {message}")
    return code

"""The `spanloop` command. Command modules import torch and the SDK only when a command runs."""

import logging
from typing import Any

import click

from spanloop.cli import backend, facts, files, models, rounds, simulate, status, terms, upkeep
from spanloop.corpus import SpanloopError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when a reader such as `head` leaves
        except (SpanloopError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except UnicodeEncodeError as error:
            if error.encoding == "utf-8":
                raise
            remedy = "set PYTHONUTF8=1, or use a UTF-8 locale"
            raise click.ClickException(
                f"this locale ({error.encoding}) cannot write the text; {remedy}"
            ) from error


@click.group(cls=_Commands)
@click.version_option(package_name="spanloop")
def main() -> None:
    """Label medical entities and relations in Label Studio, most informative text first."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("spanloop").setLevel(logging.INFO)


for module in (backend, facts, files, models, rounds, simulate, status, terms, upkeep):
    for command in module.COMMANDS:
        main.add_command(command)

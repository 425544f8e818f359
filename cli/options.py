"""Options that several commands share."""

from pathlib import Path

import click

project_option = click.option(
    "--project",
    "project_id",
    type=click.IntRange(min=1),
    required=True,
    metavar="N",
    help="The project's number, as in Label Studio's address bar.",
)
data_dir_option = click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="The backend's data folder.  [default: SPANLOOP_DATA_DIR, else the user's data folder]",
)

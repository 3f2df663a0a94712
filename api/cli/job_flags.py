"""The flags that say where `eval` and `sweep` do their work."""

from typing import Annotated

import typer

JobsFlag = Annotated[
    int | None, typer.Option("-j", "--jobs", metavar="N", help="Processes to use; by default, one for each core.")
]
ClusterFlag = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Use the workers of this Dask scheduler: tcp://HOST:PORT.")
]

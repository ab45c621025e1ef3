"""`runyard flower`."""

from typing import Annotated

import typer

from runyard_shared.settings import load_settings

flower = typer.Typer(
    subcommand_metavar="",
    context_settings={"ignore_unknown_options": True, "allow_interspersed_args": True},
)


@flower.callback(invoke_without_command=True)
def serve_flower(
    port: Annotated[int | None, typer.Option(help="The port to serve on.", show_default="5555")] = None,
    address: Annotated[
        str | None, typer.Option(help="Any other than loopback needs a login.", show_default="127.0.0.1")
    ] = None,
    basic_auth: Annotated[
        list[str] | None,
        typer.Option(
            "--basic-auth",
            metavar="USER:PASSWORD",
            help="A login. FLOWER_BASIC_AUTH keeps it out of the process list.",
        ),
    ] = None,
    others: Annotated[
        list[str] | None,
        typer.Argument(metavar="[--NAME=VALUE]...", help="Any other option of Flower's."),
    ] = None,
) -> None:
    """Serve Flower, Celery's monitor. FLOWER_* variables apply."""
    from runyard_workers.celery_app.flower.server import run_flower

    chosen = {"port": port, "address": address, "basic-auth": ",".join(basic_auth) if basic_auth else None}
    own = [f"--{name}={value}" for name, value in chosen.items() if value is not None]
    run_flower(load_settings(), [*own, *(others or ())])

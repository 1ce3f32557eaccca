"""The `--verbose` option, which shows the package's log on standard error."""

import click

from reshape_store.cli.output import say

_IS_SHOWN = "reshape_store.verbose"


def _show_log(context: click.Context, parameter: click.Parameter, is_given: bool) -> None:
    # The option may be given both before and after the command's name.
    if not is_given or context.meta.get(_IS_SHOWN):
        return
    context.meta[_IS_SHOWN] = True
    import logging

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(record.getMessage())

    logger, handler = logging.getLogger("reshape_store"), Handler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    context.find_root().call_on_close(lambda: logger.removeHandler(handler))
    context.find_root().call_on_close(lambda: logger.setLevel(level))


verbose_option = click.option(
    "--verbose",
    is_flag=True,
    expose_value=False,
    callback=_show_log,
    help="Show the choices that are made automatically.",
)

import click

from app.cli.compile import compile_command
from app.cli.inspect import inspect_command
from app.cli.keys import keys
from app.cli.serve import serve, worker
from compiler_core import __version__


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="graphkiln")
def main() -> None:
    """Compile neural networks to verified, optimized TFLite files."""


for command in (compile_command, inspect_command, serve, worker, keys):
    main.add_command(command)

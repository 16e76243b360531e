"""What all commands have in common: the layout of --help, and the option --verbose."""

import itertools
from collections import defaultdict

from typer._click import Command as BaseCommand
from typer._click import Context, HelpFormatter, Parameter
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from hpcenv.cli import terminal
from hpcenv.cli.options import GENERAL
from hpcenv.errors import InputError

VERBOSE_FLAGS = ("--verbose", "-v")
_SURELY_OURS = ("-", "--wait", "--json")


class _Common(BaseCommand):
    def get_params(self, ctx: Context) -> list[Parameter]:
        """Add the --verbose of `hpcenv` itself, so that it also works after the name of a command."""
        if ctx.parent is None:
            return super().get_params(ctx)
        verbose = [parameter for parameter in ctx.find_root().command.params if parameter.name == "verbose"]
        return [*super().get_params(ctx), *verbose]

    def collect_usage_pieces(self, ctx: Context) -> list[str]:
        if isinstance(self, TyperGroup):
            return ["COMMAND [OPTIONS]"]
        return ["[OPTIONS]", *(str(item.metavar) for item in self.params if isinstance(item, TyperArgument))]

    def format_options(self, ctx: Context, formatter: HelpFormatter) -> None:
        """List commands, arguments and options under their headings. typer's own layout adds types, such as <bool>."""
        sections = defaultdict(list)
        for name, command in getattr(self, "commands", {}).items():
            sections[command.rich_help_panel or "Commands"].append((name.ljust(15), command.help.splitlines()[0]))
        for parameter in sorted(self.get_params(ctx), key=lambda item: isinstance(item, TyperOption)):
            if isinstance(parameter, TyperArgument):
                sections["Arguments"].append((str(parameter.metavar).removeprefix("-- "), parameter.help or ""))
            elif isinstance(parameter, TyperOption):
                is_general = parameter.name in ("help", "verbose") or isinstance(self, TyperGroup)
                heading = GENERAL if is_general else parameter.rich_help_panel
                sections[heading or "Options"].append(_describe_option(parameter))
        sections[GENERAL] = sections.pop(GENERAL)  # Move it to the end.
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows, col_max=25)


def _describe_option(option: TyperOption) -> tuple[str, str]:
    flags = " or ".join([", ".join(sorted(option.opts, key=len)), *option.secondary_opts])
    text = option.help or ""
    if option.is_flag:
        return flags, text
    if option.required:
        text += " Required."
    elif option.default is not None:
        text += f" Default: {option.default}."
    return f"{flags} {option.metavar}", text


class Group(_Common, TyperGroup):
    """`hpcenv` itself, or a command that has subcommands."""


class Command(_Common, TyperCommand):
    def parse_args(self, ctx: Context, args: list[str]) -> list[str]:
        """Parse the arguments, without taking a -v that belongs to the user's own command."""
        start = self._find_user_command(args)
        before, user_command = args[:start], args[start:]
        # `run NAME COMMAND` needs no `--` (see entry.py), and adding --verbose must not change that.
        if self.name == "run" and user_command and len([word for word in before if word not in VERBOSE_FLAGS]) == 1:
            return super().parse_args(ctx, [*before, "--", *user_command])
        for word in itertools.takewhile(lambda word: word != "--", user_command):
            if word.startswith(VERBOSE_FLAGS) and not ctx.resilient_parsing:
                message = f"{word} could be an option of hpcenv or of {user_command[0]}"
                raise InputError(message, fix=f"put hpcenv's options first, then --, then {user_command[0]} ...")
        options = [word for word in itertools.takewhile(lambda word: word != "--", user_command) if word[:1] == "-"]
        rest = super().parse_args(ctx, args)
        if (taken := [word for word in options if word not in _SURELY_OURS]) and not ctx.resilient_parsing:
            terminal.progress.warn(
                f"hpcenv takes {' and '.join(taken)} for itself, so the command does not get that\n"
                f"fix: put hpcenv's options first, then --, then {user_command[0]} ..."
            )
        return rest

    def _find_user_command(self, args: list[str]) -> int:
        """The index of COMMAND in `NAME COMMAND`. It is the end of the list if there is none before `--`."""
        if "command" not in [parameter.name for parameter in self.params]:
            return len(args)
        with_value = [item for item in self.params if isinstance(item, TyperOption) and not item.is_flag]
        positions = []
        for index, word in enumerate(itertools.takewhile(lambda word: word != "--", args)):
            is_value = index > 0 and any(args[index - 1] in option.opts for option in with_value)
            if not is_value and not word.startswith("-"):
                positions.append(index)
        return positions[1] if len(positions) > 1 else len(args)

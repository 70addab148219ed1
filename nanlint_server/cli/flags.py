"""Flags that several commands share. Each reader raises NanlintError for a bad value."""

from argparse import ArgumentParser, Namespace

from nanlint_server.errors import NanlintError


def add_range(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--range",
        action="append",
        default=[],
        metavar="NAME=LO:HI",
        help="inclusive bounds of an input (repeatable)",
    )


def add_dim(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--dim", action="append", default=[], metavar="NAME=N", help="the size of a named dim (repeatable)"
    )


def add_precision(parser: ArgumentParser) -> None:
    parser.add_argument("--precision", choices=("f16", "bf16"), help="treat every float32 as this type")


def ranges(args: Namespace) -> dict[str, tuple[float, float]]:
    from nanlint_server.settings.values import bounds

    found = {}
    for text in args.range:
        name, ends = _split("--range", text, "NAME=LO:HI")
        if ends.count(":") != 1:
            raise NanlintError(f"--range takes NAME=LO:HI, not `{text}`")
        try:
            found[name] = bounds(name, ends)
        except NanlintError as error:
            raise NanlintError(f"--range: {error}") from None
    return found


def dims(args: Namespace) -> dict[str, int]:
    found = {}
    for text in args.dim:
        name, size = _split("--dim", text, "NAME=N")
        if not size.isdecimal() or len(size) > 18:
            raise NanlintError(f"--dim: the size of `{name}` must be a whole number, not `{size}`")
        found[name] = int(size)
    return found


def _split(flag: str, text: str, form: str) -> tuple[str, str]:
    name, _, value = text.rpartition("=")  # a name may hold `=`; a number cannot
    if not name:
        raise NanlintError(f"{flag} takes {form}, not `{text}`")
    return name, value

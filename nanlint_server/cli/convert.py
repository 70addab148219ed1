"""`nanlint convert`: between ONNX's formats."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from nanlint_server.cli import flags
from nanlint_server.cli.messages import complain
from nanlint_server.errors import NanlintError
from nanlint_server.formats.files import read_source, syntax_for
from nanlint_server.formats.kept_comments import KeptComment, taken
from nanlint_server.formats.left_behind import left_behind
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.formats.saving import as_onnx, check_target, save_model, sentences
from nanlint_server.ir.dtypes import PRECISIONS
from nanlint_server.ir.graph import graphs_of
from nanlint_server.jobs.options import JobOptions
from nanlint_server.jobs.parity.sides import read_checked
from nanlint_server.jobs.stated import Stated, for_targets, needs_half_transform
from nanlint_server.settings.files import for_file
from nanlint_server.transforms import TRANSFORMS, apply
from nanlint_server.transforms.keep_marks import marked
from nanlint_server.transforms.redeclare import redeclared
from nanlint_server.words import counted, plain


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="IN", help="a .onnx, .onnxtxt, .textproto, .onnxjson, .rlx or .rlxmodel file"
    )
    parser.add_argument("output", metavar="OUT", help="a .onnx, .onnxtxt, .textproto or .onnxjson file")
    parser.add_argument(
        "--transform", choices=TRANSFORMS, metavar="T", help=f"one of {', '.join(TRANSFORMS)}"
    )
    flags.add_keep(parser)
    flags.add_target(parser)
    parser.add_argument(
        "--short-names",
        action="store_true",
        help="write short names under module headings; converting back restores the original ones",
    )


def run(args: Namespace) -> int:
    source, output = read_source(args.source), Path(args.output)
    check_target(source, output)
    if args.short_names and syntax_for(output) is not ONNX_TEXT:
        raise NanlintError(f"`--short-names` is for text, and {output} is not a .onnxtxt file")
    options = JobOptions(keep=flags.keep(args), target=flags.target(args))
    halves, legalizes = args.transform in PRECISIONS, args.transform == "legalize"
    settings, bad_settings = for_file(source.path)
    # Without a transform a graph only has to parse: a faulty binary is converted in order to be mended.
    report, bad_comments = read_checked(source, settings) if args.transform else (None, [])
    parsed = report.parsed if report else source.parse_whole()
    notes, summary = left_behind(source, parsed, ("keep",) * halves), ""
    model, changes = redeclared(report.analyses[0]) if report else (parsed.models[0], [])
    stated = Stated(parsed, settings, options)
    warnings = [*bad_settings, *bad_comments] if halves or legalizes else []
    if halves:
        model, warnings = marked(model, stated.keep), warnings + stated.unmatched
    else:
        warnings += needs_half_transform(options.keep)
    if options.target and not legalizes:
        warnings.append("`--target` does nothing without `--transform legalize`")
    notes |= {warning: [] for warning in (*changes, *warnings)}
    model, unwritten = as_onnx(model, source, parsed)
    notes |= unwritten
    if args.transform:
        done = apply(args.transform, model, source.weights, stated.settings.chosen_targets)
        model, summary = done.model, f", {counted(done.changed, 'op')} changed by {args.transform}"
        summary += for_targets(args.transform, stated.settings)
        notes |= {note: [] for note in done.notes}
        if legalizes and done.changed and stated.settings.keep:
            notes["`keep` patterns may miss the new nodes; `check --fix` on a text marks them"] = []
    comments: list[KeptComment] = []
    if source.binary and syntax_for(output) is ONNX_TEXT:
        with source.naming_errors():
            model, comments = taken(model)
    saved = save_model(model, source, output, comments, args.short_names)
    for note in sentences(notes | saved.notes):
        complain(note, "warning")
    nodes = sum(len(placed.graph.nodes) for placed in graphs_of(model))
    print(plain(f"Wrote {output} ({counted(nodes, 'node')}{summary})"))
    if saved.weights:
        print(plain(f"Its weights are in {saved.weights} ({counted(saved.external, 'tensor')})"))
    return 0

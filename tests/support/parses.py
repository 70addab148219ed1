"""Compares parses."""


def outline(parsed):
    """All that a parse gives, as plain data. It fails on a span that leaves the text."""
    spans = [problem.span for problem in parsed.problems] + [p.fix[1].span for p in parsed.problems if p.fix]
    spans += [directive.span for directive in parsed.directives]
    items = []
    for body in (model.graph for model in parsed.models):
        spans += [body.span, body.name_span, body.body_span]
        for block in (body.inputs, body.outputs, body.values, body.nodes):
            for item, start in zip(block, block.starts, strict=True):
                layout = parsed.layout(item, start)
                parts = [
                    *layout.outputs,
                    *layout.inputs,
                    layout.op,
                    layout.operands,
                    layout.type,
                    layout.data,
                ]
                parts += [span for field in layout.attributes for span in field[1:]]
                spans += [span.shifted(start) for span in parts if span]
                items.append((start, repr(item), getattr(item, "lowering", None)))
    assert all(0 <= span.start <= span.end <= len(parsed.text) for span in spans if span)
    return parsed.problems, spans, items

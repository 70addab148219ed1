"""Shapes of matrix products."""

import re
from collections import Counter

from nanlint_server.ir import dims
from nanlint_server.ir.dims import Dim, Shape
from nanlint_server.ops.shapes.registry import Draft, differ, joint_shape, shape_rule, stretches_to
from nanlint_server.ops.use import Use

_TERM = r"[A-Za-z]*(?:\.\.\.)?[A-Za-z]*"
_EQUATION = re.compile(rf"((?>{_TERM})(?:,(?>{_TERM}))*)(?:->({_TERM}))?")


def _check_inner(use: Use, left: Dim, right: Dim, second: int = 1) -> None:
    if differ(left, right):
        message = f"{use.shaped(0)} and {use.shaped(second)} cannot be multiplied"
        raise use.mismatch(f"{message}: the inner sizes are {left} and {right}", second)


@shape_rule("MatMul", "MatMulInteger", "QLinearMatMul")
def matmul(use: Use) -> Draft:
    second = 3 if use.op == "QLinearMatMul" else 1
    a, b = use.ranked(0, 1), use.ranked(second, 1)
    if a is None or b is None:
        return None
    _check_inner(use, a[-1], b[-min(len(b), 2)], second)
    batch = joint_shape([a[:-2], b[:-2]])
    if batch is None:
        raise use.mismatch(
            f"the batch axes of {use.shaped(0)} and {use.shaped(second)} do not broadcast", second
        )
    return batch + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


@shape_rule("Gemm")
def gemm(use: Use) -> Draft:
    if use.version >= 29 and any(len(fact.shape or ()) != 2 for fact in use.operands[:2]):
        return None
    a, b, bias = use.ranked(0, 2, 2), use.ranked(1, 2, 2), use[2].shape
    a, b = (a[::-1] if a and use.get("transA") else a), (b[::-1] if b and use.get("transB") else b)
    if a and b:
        _check_inner(use, a[1], b[0])
    shape = (a[0] if a else None, b[1] if b else None)
    if bias is not None and not stretches_to(bias, shape):
        raise use.mismatch(f"{use.shaped(2)} does not broadcast to the product {dims.shape_text(shape)}", 2)
    return shape


@shape_rule("Einsum")
def einsum(use: Use) -> Draft:
    found = _EQUATION.fullmatch(use.get("equation").replace(" ", ""))
    if not found:
        raise use.bad_attribute("equation", "this is not an equation such as `bij,bjk->bik`")
    terms = found[1].split(",")
    if len(terms) != len(use.operands):
        raise use.bad_attribute("equation", f"it has {len(terms)} terms for {len(use.operands)} operands")
    sizes: dict[str, Dim] = {}
    batches: list[Shape] = [()]
    for index, term in enumerate(terms):
        head, dots, tail = term.partition("...")
        shape = use.ranked(index, len(head + tail), None if dots else len(head))
        if shape is None:
            return None
        batches.append(shape[len(head) : len(shape) - len(tail)])
        for letter, size in zip(
            head + tail, shape[: len(head)] + shape[len(shape) - len(tail) :], strict=True
        ):
            joint = dims.broadcast(sizes.get(letter, 1), size)
            if joint is None:
                raise use.mismatch(f"`{letter}` is both {sizes[letter]} and {size}", index)
            sizes[letter] = joint
    once = sorted(letter for letter, count in Counter(found[1]).items() if count == 1 and letter in sizes)
    head, dots, tail = ("..." + "".join(once) if found[2] is None else found[2]).partition("...")
    if not set(head + tail) <= sizes.keys():
        raise use.bad_attribute("equation", "the result names a letter that no operand has")
    batch = joint_shape(batches) if dots else ()
    return None if batch is None else (*map(sizes.get, head), *batch, *map(sizes.get, tail))

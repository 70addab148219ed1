"""The pattern of ops that rearrange elements without looking at them."""

from nanlint_server.ops.common.bounds import clean_from_clean
from nanlint_server.ops.common.gradients import moved_gradient
from nanlint_server.ops.common.known_booleans import moved_booleans
from nanlint_server.ops.common.moves import moved_bounds, moved_flow
from nanlint_server.ops.common.sizes import moved_sizes
from nanlint_server.ops.common.zeros import moved_zeros
from nanlint_server.ops.entry import Move, Role
from nanlint_server.ops.registry import define

MOVING = define(
    move=Move(),
    roles={0: Role.COPIED},
    bounds=moved_bounds,
    flow=moved_flow,
    clean=clean_from_clean,
    sizes=moved_sizes,
    float_sizes=True,
    zeros=moved_zeros,
    booleans=moved_booleans,
    gradient=moved_gradient,
)

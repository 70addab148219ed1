"""`Log(0)` after a product of a real model is reported once. `benchmarks/planted.py` tries every product."""

import pytest
from support.files import HEALTHY_MODELS, shared
from support.planting import Planter

SHIPPED = ["minilm_fused", "minilm_int4", "minilm_qdq", "smollm2_genai_int4", "smollm2_merged"]


@pytest.mark.parametrize(
    "name", [*(f"models/{name}" for name in HEALTHY_MODELS), *(f"shipped/{name}" for name in SHIPPED)]
)
def test_a_planted_fault_gets_one_error_or_warning(name):
    planter = Planter(shared(f"{name}.onnxtxt").read_text("utf-8"))
    products = list(planter.products)
    assert products
    for node in products[:8] + products[-2:]:
        assert [finding.value for finding in planter.faults(node)] == ["planted"], node.value

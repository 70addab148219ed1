"""The name of each op in RLX's opset 1, and the one that a misspelt name was meant to be."""

import re
from collections.abc import Iterable

_NAMES = """
Activation ActivationBackward AdaLayerNorm AdaLayerNormBackward ArgMax ArgMin ArgSort Attention
AttentionBackward AttentionBackwardAll AxialRope2d BatchElementwiseRegion BatchNormInference
BatchNormInferenceBackwardBeta BatchNormInferenceBackwardGamma BatchNormInferenceBackwardInput
BatchedDenseSolve BiMap Binary Cast Cholesky Clamp Compare ComplexNormSq ComplexNormSqBackward Concat
Conjugate Constant Conv Conv2dBackwardInput Conv2dBackwardWeight Conv3d Conv3dBackwardInput
Conv3dBackwardWeight ConvTranspose2d ConvTranspose3d CumMax CumProd Cumsum CumsumBackward Custom CustomFn
DenseSolve DequantGroupedMatMul DequantGroupedMatMulMlx DequantMatMul DequantMoEWeights Dequantize Det
DotGeneral DoubleSingle DynamicUpdateSlice Eigh EighBackward EighBatch EighBatchBackward ElementwiseRegion
Expand FakeQuantize FakeQuantizeBackward FakeQuantizeLSQ FakeQuantizeLSQBackwardScale FakeQuantizeLSQBackwardX
Fft FftButterflyStage FftQ Fma FusedAttentionBlock FusedConvBiasAct FusedMatMulBiasAct FusedMatMulResidual
FusedResidualLN FusedResidualRmsNorm FusedSwiGLU FusedTransformerLayer GatedDeltaNet GatedDeltaNetBackward
GatedResidual GatedResidualBackward Gather GatherBackward GatherElements GatherNd GaussianSplatPrepare
GaussianSplatRasterize GaussianSplatRender GaussianSplatRenderBackward GroupNorm GroupNormBackwardBeta
GroupNormBackwardGamma GroupNormBackwardInput GroupedMatMul Gru Histogram If Im2Col Input Interpolate3d
KvAppend LayerNorm LayerNorm2d LayerNormBackwardGamma LayerNormBackwardInput LogDet LogEig LogEigBackward
LogMel LogMelBackward LoraMatMul Lstm Mamba2 MatMul MaxPool2dBackward MaxPool3dBackward Narrow Pad Param
PartitionedConv Pool QConv2d QMatMul Qr Quantize ReEig ReEigBackward Reduce ReluBackward Reshape
ResizeNearest2x Reverse RmsNorm RmsNormBackwardBeta RmsNormBackwardGamma RmsNormBackwardInput RngNormal
RngUniform Rnn Roll Rope RopeBackward RoundToFormat Sample ScaledDequantize ScaledGroupedMatMul ScaledMatMul
ScaledQuantScale ScaledQuantize Scan ScanBackward ScanBackwardXs ScatterAdd ScatterElements ScatterNd
SelectiveScan Slice Softmax SoftmaxCrossEntropy SoftmaxCrossEntropyBackward SoftmaxCrossEntropyWithLogits Sort
SpdBatchNorm SpdBatchNormBackwardG SpdBatchNormBackwardX SpdExpMap SpdExpMapBackward SpdKarcherMean
SpdKarcherMeanWeighted SpdLogMap SpdLogMapBackward SpdMatrixFnBatch SpdMatrixFnBatchBackward
SpdParallelTransport SpdParallelTransportBackward SplineActivation SplineActivationBackwardCoeff
SplineActivationBackwardX StopGradient Svd SynthMatMul SynthMatMulBackward SynthReconstruct Tile TopK
TransformRegion Transpose TriangularSolve Trilu WelchPeaks Where While
"""
OP_NAMES = frozenset(_NAMES.split())

_RANK_SUFFIX = re.compile(r"[123]d$")
_DIGITS = re.compile(r"\d")


def folded(name: str) -> str:
    return name.replace("_", "").lower()


def near_miss(word: str, names: Iterable[str]) -> str | None:
    """The name that is a slip or two away.

    RLX keeps adding ops, so this is stricter than a guess at a name that is known to be wrong. A digit
    is never a slip: `ConvTranspose1d` would be another op.
    """
    typed, candidates = folded(word), []
    for name in names:
        real = folded(name)
        allowed = 0 if len(real) < 4 else 1 if len(real) < 8 else 2
        if _RANK_SUFFIX.sub("", typed) == real:
            candidates.append((int(typed != real), 0, name))
        elif abs(len(typed) - len(real)) <= allowed and _DIGITS.findall(typed) == _DIGITS.findall(real):
            candidates += [(slips, 1, name) for slips in range(allowed + 1) if _within(typed, real, slips)]
    return min(candidates)[-1] if candidates else None


def _within(a: str, b: str, slips: int) -> bool:
    """A slip adds, drops or changes a letter, or swaps two."""
    if a == b or not slips:
        return a == b
    same = next(
        (i for i, pair in enumerate(zip(a, b, strict=False)) if pair[0] != pair[1]), min(len(a), len(b))
    )
    a, b = a[same:], b[same:]
    rests = [(a[1:], b), (a, b[1:]), (a[1:], b[1:])] + [(a[2:], b[2:])] * (a[:2] == b[1::-1])
    return any(_within(*rest, slips - 1) for rest in rests)

"""Loads a SavedModel from anyone. Its graph is a program, whose ops can read and write files."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import saved_model_pb2

from tfa_ext._system import _paths

# Each computes on tensors or on the model's own variables, and reaches no file, host or Python.
_HARMLESS_OPS = """
    Abs Acos Acosh Add AddN AddV2 Angle ApproximateEqual Asin Asinh Atan Atan2 Atanh Betainc Ceil
    ClipByValue Complex ComplexAbs Conj Cos Cosh Digamma Div DivNoNan Erf Erfc Erfinv Exp Expm1
    Floor FloorDiv FloorMod Igamma Igammac Imag Inv IsFinite IsInf IsNan Lgamma Log Log1p Maximum
    Minimum Mod Mul MulNoNan Ndtri Neg NextAfter Polygamma Pow Real RealDiv Reciprocal Rint Round
    Rsqrt Sign Sin Sinh Sqrt Square SquaredDifference Sub Tan Tanh TruncateDiv TruncateMod Xdivy
    Xlog1py Xlogy

    BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterEqual Invert LeftShift Less LessEqual
    LogicalAnd LogicalNot LogicalOr NotEqual PopulationCount RightShift Select SelectV2 Where

    All Any ArgMax ArgMin Bincount Bucketize Cumprod Cumsum CumulativeLogsumexp DenseBincount
    EuclideanNorm InTopKV2 L2Loss LowerBound Max Mean Min Prod SegmentMax SegmentMean SegmentMin
    SegmentSum Sum TopKV2 Unique UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd
    UnsortedSegmentSum UpperBound

    BatchMatMul BatchMatMulV2 BatchMatMulV3 Cholesky Cross Diag DiagPart Einsum FFT FFT2D IFFT
    IFFT2D IRFFT IRFFT2D LogMatrixDeterminant MatMul MatrixBandPart MatrixDeterminant
    MatrixDiagPartV3 MatrixDiagV3 MatrixInverse MatrixSetDiagV3 MatrixSolve MatrixTriangularSolve
    Qr RFFT RFFT2D Svd

    AvgPool AvgPool3D BiasAdd Conv2D Conv2DBackpropInput Conv3D CudnnRNN CudnnRNNV3
    DepthwiseConv2dNative Elu ExtractImagePatches FusedBatchNormV3 LRN LeakyRelu LogSoftmax MaxPool
    MaxPool3D Relu Relu6 ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor Selu Sigmoid
    Softmax SoftmaxCrossEntropyWithLogits Softplus Softsign SparseSoftmaxCrossEntropyWithLogits

    BatchToSpaceND Bitcast BroadcastArgs BroadcastTo Cast ConcatV2 ConjugateTranspose Const
    DepthToSpace DynamicPartition DynamicStitch ExpandDims Fill GatherNd GatherV2 InvertPermutation
    LinSpace ListDiff MirrorPad OneHot OnesLike Pack Pad PadV2 Range Rank Reshape ReverseSequence
    ReverseV2 Roll ScatterNd Shape ShapeN Size Slice SpaceToBatchND SpaceToDepth Split SplitV
    Squeeze StridedSlice TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub
    TensorScatterUpdate Tile Transpose Unpack ZerosLike

    Multinomial RandomGamma RandomShuffle RandomStandardNormal RandomUniform RandomUniformInt
    RngReadAndSkip StatelessMultinomial StatelessRandomGammaV3 StatelessRandomGetKeyCounter
    StatelessRandomNormalV2 StatelessRandomUniformFullIntV2 StatelessRandomUniformIntV2
    StatelessRandomUniformV2 StatelessTruncatedNormalV2 TruncatedNormal

    Assert Case CheckNumerics EnsureShape Identity IdentityN If NoOp PartitionedCall
    PlaceholderWithDefault PreventGradient Snapshot StatefulPartitionedCall StatelessCase
    StatelessIf StatelessWhile StopGradient While

    AssignAddVariableOp AssignSubVariableOp AssignVariableOp DisableCopyOnRead EmptyTensorList
    OptionalFromValue OptionalGetValue OptionalNone ReadVariableOp ResourceGather ResourceGatherNd
    TensorListFromTensor TensorListGetItem TensorListLength TensorListPopBack TensorListPushBack
    TensorListReserve TensorListSetItem TensorListStack VariableShape
"""
_HARMLESS = frozenset(_HARMLESS_OPS.split())


def load_harmless(folder: str | os.PathLike[str], way_out: str) -> Any:
    """`tf.saved_model.load`, if all that it could run is on the list. `way_out` ends a refusal."""
    path = Path(folder, "saved_model.pb")
    try:
        graphs = saved_model_pb2.SavedModel.FromString(path.read_bytes()).meta_graphs
    except DecodeError as error:
        raise ValueError(f"{path} is damaged: {error}.") from error
    # TensorFlow loads any other kind by running parts of its main graph.
    if len(graphs) != 1 or not graphs[0].HasField("object_graph_def"):
        raise ValueError(f"{folder} is no SavedModel of TensorFlow 2, so it is not safe. {way_out}")
    ops = {node.op for function in _callable(graphs[0]) for node in function.node_def}
    if unknown := sorted(ops - _HARMLESS):
        raise ValueError(
            f"The export {folder} holds ops that are not known to be harmless, and might touch "
            f"files or run code: {', '.join(map(ascii, unknown))}. {way_out}"
        )
    return tf.saved_model.load(str(_paths.literal(Path(folder))))


def _callable(graph: Any) -> Iterator[Any]:
    """The functions that an object or another function names, in whatever field.

    That leaves out the two that save and restore every model's variables for TensorFlow 1. Only
    the main graph names those, and the loader never runs it.
    """
    functions = graph.graph_def.library.function
    texts = [function.SerializeToString() for function in functions]
    texts.append(graph.object_graph_def.SerializeToString())
    for place, function in enumerate(functions):
        name = function.signature.name.encode()
        if any(name in text for other, text in enumerate(texts) if other != place):
            yield function

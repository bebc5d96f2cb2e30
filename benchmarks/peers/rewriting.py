"""The forms in which ONNX Runtime's quantiser and optimisers write a file again.

Each is a function of the source's path, the target's, and some inputs to calibrate on.
"""

import tempfile
from functools import partial
from pathlib import Path

import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self._samples = iter(samples)

    def get_next(self):
        return next(self._samples, None)


def _static(source, target, samples, **settings):
    quantization.quantize_static(source, target, _Samples(samples), **settings)


def _dynamic(source, target, samples, **settings):
    quantization.quantize_dynamic(source, target, **settings)


def _as_ultralytics(source, target, samples):
    from ultralytics.utils.export.onnx import onnx_int8_quantize

    ((name, _),) = samples[0].items()
    onnx_int8_quantize(source, target, samples, lambda sample: sample[name], name)


def _in_blocks(source, target, samples, **settings):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(onnx.load(source), block_size=32, **settings)
    quantiser.process()
    onnx.save(quantiser.model.model, target)


def _as_bitsandbytes(source, target, samples, quant_type):
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    quantiser = MatMulBnb4Quantizer(onnx.load(source), quant_type, 64)
    quantiser.process()
    onnx.save(quantiser.model.model, target)


def _extended(source, target, samples):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = str(target), 4
    onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def _as_transformer(source, target, samples, model_type):
    from onnxruntime.transformers.optimizer import optimize_model

    model = optimize_model(str(source), model_type, opt_level=0).model
    # The optimiser may leave its own domain undeclared, and the quantiser then refuses the file.
    if all(each.domain != "com.microsoft" for each in model.opset_import):
        model.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(model, target)


def _in_turn(first, second, source, target, samples):
    with tempfile.TemporaryDirectory() as scratch:
        first(source, between := Path(scratch, "between.onnx"), samples)
        second(between, target, samples)


# Without VNNI, ONNX Runtime's sums of products with int8 weights saturate, unless the weights have only seven bits.
_SIGNED = {"weight_type": QuantType.QInt8, "reduce_range": True, "per_channel": True}
# A dead channel would get so small a scale that its bias fills an int32, and ONNX Runtime's sum would wrap around.
_WITHOUT_OVERFLOW = {**_SIGNED, "extra_options": {"MinimumRealRange": 1e-4}}
_UNSIGNED = {"weight_type": QuantType.QUInt8}
_operators = partial(_static, quant_format=QuantFormat.QOperator)
_typed = partial(_dynamic, **_SIGNED, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})

QUANTISED = {
    "dynamic": partial(_dynamic, **_UNSIGNED),
    "dynamic_signed": partial(_dynamic, **_SIGNED, extra_options={"MatMulConstBOnly": False}),
    "dynamic_extended": partial(_in_turn, _typed, _extended),
    "qoperator": partial(_operators, **_UNSIGNED, activation_type=QuantType.QUInt8),
    "qoperator_signed": partial(_operators, **_WITHOUT_OVERFLOW, activation_type=QuantType.QInt8),
    "qdq": partial(_static, per_channel=True),
    "qdq_unsigned": partial(_static, **_UNSIGNED, activation_type=QuantType.QUInt8),
    "qdq_extended": partial(
        _in_turn, partial(_static, **_WITHOUT_OVERFLOW, activation_type=QuantType.QUInt8), _extended
    ),
    "qdq_16": partial(
        _static,
        weight_type=QuantType.QInt16,
        activation_type=QuantType.QUInt16,
        extra_options={"UseQDQContribOps": True},
    ),
    "qdq_4": partial(_static, weight_type=QuantType.QInt4, per_channel=True, extra_options={"UseQDQContribOps": True}),
}
OTHERS = {
    "int8": _as_ultralytics,
    "blocks": partial(_in_blocks, op_types_to_quantize=("MatMul", "Gather")),
    "blocks_qdq": partial(_in_blocks, is_symmetric=True, quant_format=QuantFormat.QDQ),
    "fp4": partial(_as_bitsandbytes, quant_type=0),
    "nf4": partial(_as_bitsandbytes, quant_type=1),
    "extended": _extended,
    **{f"as_{kind}": partial(_as_transformer, model_type=kind) for kind in ("bert", "swin", "vit")},
    "as_bert_dynamic": partial(_in_turn, partial(_as_transformer, model_type="bert"), _typed),
}
FORMS = QUANTISED | OTHERS

"""A BERT's layers with 8-bit matrix products, on ONNX Runtime, for CPUs that lack bfloat16.

Each token has its own scale and each text runs alone, so a text's vectors depend on no other text.
The graph is built from the weights at every start. That takes about a second, and leaves no file
to lock, to go stale or to be damaged.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from spanloop.model.device import one_thread
from spanloop.model.units import Floats

# From its import on, ONNX Runtime would report to Microsoft and keep an id in the home folder.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

# Part of the vector cache's keys: change it with anything that changes the vectors.
VERSION = "int8-1"
# Ordinary text, to learn which of a layer's inputs run large.
PROBE = (
    "患者，男，62岁，因反复胸痛3天入院，CT示肺炎。 A 54-year-old woman developed acute renal failure "
    "(p < 0.05) after treatment with methotrexate, and recovered."
)
_BERTS = {"bert", "camembert", "electra", "ernie", "roberta", "xlm-roberta"}
# AVX2 adds two products in 16 bits, which weights beyond 64 could overflow.
_WEIGHT_STEPS = 64
_GELU_FLOOR, _GELU_ZERO = 0.17, 12  # a GELU is never below -0.17, so few steps need be negative
_FUSED = {"BiasGelu", "MatMulIntegerToFloat", "MultiHeadAttention"}
# As a share of the states' spread. The default encoders stay under half of it.
_WORST_ERROR = 0.25


class _Graph:
    def __init__(self, seen: dict[nn.Module, Tensor]) -> None:
        self.proto = helper.make_graph([], "layers", [_declare("states")], [])
        self._seen = seen  # [tokens, inputs] for each dense layer, from the probe

    def add(self, operator: str, *inputs: str | Tensor | float, **attributes: Any) -> str:
        """Add a node, and return its output's name. Inputs that are not names become constants."""
        output, names = f"n{len(self.proto.node)}", []
        for place, value in enumerate(inputs):
            names.append(value if isinstance(value, str) else f"{output}.{place}")
            if not isinstance(value, str):
                array = torch.as_tensor(value).detach().contiguous().numpy()
                self.proto.initializer.append(numpy_helper.from_array(array, names[-1]))
        domain = "com.microsoft" if operator in _FUSED else ""
        self.proto.node.append(helper.make_node(operator, names, [output], domain=domain, **attributes))
        return output

    def dense(self, states: str, *linears: nn.Linear, after_gelu: bool = False) -> list[tuple[str, Tensor]]:
        """For layers that read the same states: each one's product, and the bias that it still lacks."""
        seen = self._seen[linears[0]]
        mean = seen.mean(0)
        if after_gelu:
            centre, spread, zero = torch.zeros_like(mean), torch.ones_like(mean), _GELU_ZERO
            peak = self.add("ReduceMax", states, axes=[2], keepdims=0)
            step = self.add("Max", self.add("Div", peak, 255.0 - zero), _GELU_FLOOR / zero)
        else:
            # A few inputs are far larger than the rest, in RoBERTa above all, and would leave the rest
            # few steps. The weights take over half of that excess (SmoothQuant, Xiao et al. 2023).
            deviation = seen.std(0) + 1e-6
            centre, spread, zero = mean, (deviation / deviation.median()).clamp(min=1).sqrt(), 128
            states = self.add("Mul", self.add("Sub", states, centre), 1 / spread)
            peak = self.add("ReduceMax", self.add("Abs", states), axes=[2], keepdims=0)
            step = self.add("Max", self.add("Div", peak, 127.0), 1e-9)
        zero_point, steps = (
            torch.tensor(zero, dtype=torch.uint8),
            self.add("Squeeze", step, torch.tensor([0])),
        )
        zero_points = self.add("Expand", zero_point, self.add("Shape", steps))
        whole = self.add("QuantizeLinear", states, steps, zero_points, axis=1)
        step = self.add("Unsqueeze", step, torch.tensor([2]))
        results = []
        for linear in linears:
            weight = linear.weight * spread
            scale = torch.maximum(weight.amax(1), -weight.amin(1)).clamp(min=1e-9) / _WEIGHT_STEPS
            weight.div_(scale[:, None]).round_()
            # The average input gives exactly what it gave before the rounding.
            bias = linear(mean) - scale * (weight @ ((mean - centre) / spread))
            product = self.add("MatMulIntegerToFloat", whole, weight.to(torch.int8).T, 1.0, scale, zero_point)
            results.append((self.add("Mul", product, step), bias))
        return results

    def _residual(self, states: str, skipped: str, block: Any, *, after_gelu: bool = False) -> str:
        ((product, bias),) = self.dense(states, block.dense, after_gelu=after_gelu)
        total, norm = self.add("Add", self.add("Add", product, bias), skipped), block.LayerNorm
        return self.add("LayerNormalization", total, norm.weight, norm.bias, epsilon=norm.eps)

    def layer(self, states: str, layer: Any) -> str:
        heads = layer.attention.self
        products, biases = zip(*self.dense(states, heads.query, heads.key, heads.value), strict=True)
        mixed = self.add(
            "MultiHeadAttention", *products, torch.cat(biases), num_heads=heads.num_attention_heads
        )
        states = self._residual(mixed, states, layer.attention.output)
        (wide,) = self.dense(states, layer.intermediate.dense)
        return self._residual(self.add("BiasGelu", *wide), states, layer.output, after_gelu=True)


def _declare(name: str) -> Any:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, "tokens", None])


class Int8Layers:
    def __init__(self, layers: nn.ModuleList, seen: dict[nn.Module, Tensor], first: int) -> None:
        graph, names = _Graph(seen), ["states"]
        for layer in layers:
            names.append(graph.layer(names[-1], layer))
        graph.proto.output.extend(_declare(name) for name in names[first:])
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        self._model = helper.make_model(graph.proto, opset_imports=opsets, ir_version=8).SerializeToString()
        self._sessions: dict[int, onnxruntime.InferenceSession] = {}

    def _session(self, threads: int) -> onnxruntime.InferenceSession:
        if threads not in self._sessions:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = threads
            options.enable_mem_pattern = False  # it would keep a plan for each length of text
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            # Threads stay awake between the steps of one text, but take no core once it is done.
            options.add_session_config_entry("session.force_spinning_stop", "1")
            self._sessions[threads] = onnxruntime.InferenceSession(
                self._model, options, ["CPUExecutionProvider"]
            )
        return self._sessions[threads]

    def __call__(self, embedded: Tensor, lengths: Sequence[int]) -> list[Tensor]:
        """[texts, tokens, hidden] after `first` layers and after each later one, from the embeddings."""
        inputs, threads = embedded.numpy(), torch.get_num_threads()
        # Whole texts keep the cores busier than the parts of one product do, if there are enough of them.
        at_once = threads if 2 * len(lengths) > threads else 1
        session = self._session(threads // at_once)
        outputs: Floats = np.zeros((len(session.get_outputs()), *inputs.shape), dtype=np.float32)

        def run(row: int) -> None:
            place = np.s_[row : row + 1, : lengths[row]]
            for output, states in zip(outputs, session.run(None, {"states": inputs[place]}), strict=True):
                output[place] = states

        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(run, range(len(lengths))))
        return list(torch.from_numpy(outputs))


@torch.no_grad()
def quantise(
    config: Any, layers: nn.ModuleList, probe: Callable[[], Sequence[Tensor]], first: int
) -> Int8Layers | None:
    """None for another architecture, or if 8 bits would blur the states.

    `probe` runs the float32 layers on `PROBE`, unpadded, and returns the embeddings and each layer's states.
    """
    if config.model_type not in _BERTS or config.hidden_act != "gelu" or config.is_decoder:
        return None
    seen: dict[nn.Module, Tensor] = {}

    def note(linear: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        seen[linear] = inputs[0][0, 1:-1]  # the first and last token are no text, and unlike any other

    # Sums differ with the number of threads, and every process must round the weights alike.
    with one_thread():
        with ExitStack() as hooks:
            for module in layers.modules():
                if isinstance(module, nn.Linear):
                    hooks.enter_context(module.register_forward_pre_hook(note))
            embedded, *_, expected = probe()
        quantised = Int8Layers(layers, seen, first)
        error = quantised(embedded, [embedded.shape[1]])[-1] - expected
    return quantised if (error / expected.std(1)).square().mean().sqrt() < _WORST_ERROR else None

"""ai-edge-quantizer's static int8. It runs in an environment of its own: PROGRAM IN SAMPLES OUT"""

import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from ai_edge_quantizer import qtyping, quantizer, recipe


def main(model: str, samples: str, out: str) -> None:
    ((signature, names),) = Interpreter(model).get_signature_list().items()
    arrays = dict(np.load(samples))
    rows = zip(*(arrays[name] for name in names["inputs"]), strict=True)
    calls = [{name: x[None] for name, x in zip(names["inputs"], row, strict=True)} for row in rows]
    peer = quantizer.Quantizer(model, recipe.static_wi8_ai8())
    # Float inputs and outputs, as our file has, so that both pay for the conversions.
    for end in (qtyping.TFLOperationName.INPUT, qtyping.TFLOperationName.OUTPUT):
        peer.update_quantization_recipe(".*", end, algorithm_key="no_quantize")
    Path(out).write_bytes(peer.quantize(peer.calibrate({signature: calls})).quantized_model)


if __name__ == "__main__":
    main(*sys.argv[1:])

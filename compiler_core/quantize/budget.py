"""Measures candidates against the float model."""

from collections.abc import Callable

from compiler_core.ir import Module
from compiler_core.quantize.accuracy import Output, Score
from compiler_core.quantize.trials import Bench, Data, Loaded
from compiler_core.settings.quantization import QuantizationSettings
from compiler_core.verify.running import Kernels, Tensors

Scores = dict[Output, Score]
# Which of a signature's samples to run.
Choice = Callable[[Data], list[int]]


class Budget:
    def __init__(self, bench: Bench, settings: QuantizationSettings, typical: bool) -> None:
        self.bench, self.settings = bench, settings
        self.outputs: list[Output] = []
        with bench.loaded(bench.original.clone()) as model:
            for signature in bench.original.signatures:
                # In the same sequences as later, for the sake of models with state.
                results = self._run(model, signature.key, lambda data: data.tuning)
                results |= self._run(model, signature.key, lambda data: data.held_back)
                for name, value in signature.output_values.items():
                    expected = {index: outputs[name] for index, outputs in results.items()}
                    self.outputs.append(
                        Output(signature.key, name, value, expected, settings, typical)
                    )
                if not _has_state(bench.original):
                    self._put_loudest_first(signature.key)

    def _put_loudest_first(self, signature: str) -> None:
        """A detector's scores are near 0 on most photos, so a few of them hold all the signal.
        Trials run only the first samples, which must then be those."""
        shares = [
            found
            for output in self.outputs
            if output.signature == signature and (found := output.uneven_shares())
        ]
        if shares:
            data = self.bench.data[signature]
            for indices in (data.tuning, data.held_back):
                indices.sort(key=lambda index: -sum(each[index] for each in shares))

    def noise(self, module: Module, tuning: int, held_back: int = 0) -> float:
        """One figure by which to compare candidates, from so many samples of each kind."""
        with self.bench.loaded(module) as model:
            scores = self._score(
                model, lambda data: data.tuning[:tuning], lambda data: data.held_back[:held_back]
            )
        return sum(score.noise for score in scores.values())

    def is_comfortable(self, module: Module) -> bool:
        """Whether it meets the aim."""
        return all(output.is_comfortable(score) for output, score in self._on_all(module).items())

    def meets_floor(self, module: Module) -> bool:
        return not any(output.shortfall(score) for output, score in self._on_all(module).items())

    def judge(self, module: Module) -> dict[Kernels, Scores]:
        """On the samples that calibration never saw, under both sets of kernels."""
        with self.bench.loaded(module) as model:
            return {
                kernels: self._score(model, lambda data: data.held_back, kernels=kernels)
                for kernels in Kernels
            }

    def _on_all(self, module: Module) -> Scores:
        with self.bench.loaded(module) as model:
            return self._score(model, lambda data: data.tuning, lambda data: data.held_back)

    def _score(self, model: Loaded, *choices: Choice, kernels: Kernels = Kernels.XNNPACK) -> Scores:
        results: dict[str, dict[int, Tensors]] = {key: {} for key in self.bench.data}
        for key, found in results.items():
            for choice in choices:
                found |= self._run(model, key, choice, kernels)
        return {
            output: output.score({i: r[output.name] for i, r in results[output.signature].items()})
            for output in self.outputs
        }

    def _run(
        self, model: Loaded, signature: str, choice: Choice, kernels: Kernels = Kernels.XNNPACK
    ) -> dict[int, Tensors]:
        data = self.bench.data[signature]
        runs = model.stream(signature, data.read(choice(data)), kernels)
        return {index: run.outputs for index, run in zip(choice(data), runs, strict=True)}


def _has_state(module: Module) -> bool:
    return any(n.op.has_effects or any(x.is_variable for x in n.inputs) for n in module.nodes())


def shortfalls(verdict: dict[Kernels, Scores]) -> list[str]:
    """One for each output that is below its floor under any kernels."""
    found = {
        output: reason
        for scores in verdict.values()
        for output, score in scores.items()
        if (reason := output.shortfall(score))
    }
    return list(found.values())

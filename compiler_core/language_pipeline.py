"""import → optimize → verify → quantize → chat → report, for a language model."""

from pathlib import Path

from compiler_core.compilation import Compilation
from compiler_core.devices.old_runtimes.quantized_forms import refuse_late_mode
from compiler_core.importers.huggingface.loader import LanguageModel
from compiler_core.language.conversation import Conversation
from compiler_core.language.examination import Examination
from compiler_core.language.quantization import Quantizer
from compiler_core.language.weights import in_float32, optimized_without_weights, with_weights
from compiler_core.settings.gates import check_gates


def compile_language_model(job: Compilation, source: LanguageModel, text: Path | None) -> None:
    """Its float file may not fit in memory, so it is only written if it is the result."""
    settings, matrices = job.settings, source.decoder.matrices
    with job.stage("import"):
        refuse_late_mode(settings.min_runtime, settings.quantization.mode)
        account = job.report.language_model = source.describe(settings.language_model)
        exam = Examination(source, settings, text, job.scratch)
        conversation = Conversation(exam)
    with job.stage("optimize"):
        module, history = optimized_without_weights(
            source.module, matrices, settings.passes, job.log
        )
        job.record_rewrites(history)
    if settings.quantization.mode == "none":
        with job.stage("emit"):
            program = job.fit(with_weights(module, lambda name: in_float32(matrices[name])))
        with job.stage("verify"):
            job.report.verification = exam.prove_file(program.path)
    else:
        with job.stage("verify"):
            job.report.verification = exam.prove_in_pieces(module)
        with job.stage("quantize"):
            quantizer = Quantizer(exam, module, job.capabilities, job.log, account)
            program, job.report.quantization = quantizer.run(job.fit)
    with job.stage("chat"):
        account.answers = conversation.ask(program.path)
        job.write_outputs(program.module, program, conversation.chat)
        job.check_outputs(source.reference, None)
    with job.stage("report"):
        deployment = job.describe_deployment(program, is_language_model=True)
        deployment.latency = exam.latency if settings.measure_latency else None
        job.report.gates = check_gates(settings.gates, program.figures, deployment)

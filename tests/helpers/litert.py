"""Reads and runs TFLite files as a user would, with none of our code."""

from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


def interpreter(path, xnnpack=False):
    resolver = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return Interpreter(model_content=path.read_bytes(), experimental_op_resolver_type=resolver)


def run(path, inputs, signature=None, xnnpack=False):
    return interpreter(path, xnnpack).get_signature_runner(signature)(**inputs)


def tables(path):
    return schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)


def versions(path):
    """(operator name, version) for each operator, in order."""
    model = tables(path)
    codes = [
        model.operatorCodes[op.opcodeIndex] for g in model.subgraphs for op in g.operators or []
    ]
    return [
        (NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)], code.version) for code in codes
    ]


def operators(path):
    return [name for name, _ in versions(path)]

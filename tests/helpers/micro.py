"""Runs modules in TFLite Micro, all in one child process."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from compiler_core import ops
from compiler_core.backends.tflite.legalize import legalize
from compiler_core.backends.tflite.writer import write_tflite
from compiler_core.devices.microcontroller.device import Microcontroller
from compiler_core.devices.microcontroller.runner import MicroRunner, TfliteMicro
from compiler_core.ir import Builder, Graph
from compiler_core.reporting.passlog import PassLog
from tests.helpers.nets import Net

micro = cache(TfliteMicro)
ON_MICRO = {"device": "microcontroller"}


def fitted(module):
    legalize(copy := module.clone(), PassLog(), Microcontroller())
    return copy


def run_on_micro(module, inputs):
    """The module must be legal already."""
    with tempfile.TemporaryDirectory() as folder:
        write_tflite(module, path := Path(folder, "model.tflite"))
        return MicroRunner(micro(), module, path, None).run("main", [inputs])[0].outputs


def running_sum():
    """It gives twice the sum of [10, 20] and all its inputs so far."""
    net, first = Net(), Builder(Graph("first values"))
    first.node(ops.AssignVariable(), [first(ops.VarHandle("sum")), np.float32([10, 20])])
    net.node(ops.CallOnce(first.graph), [])
    x, handle = net.input(2), net(ops.VarHandle("sum"))
    total = net(ops.Add(), net(ops.ReadVariable(x.type), handle), x)
    net.node(ops.AssignVariable(), [handle, total])
    return net.module(net(ops.Abs(), net(ops.Mul(), total, 2)))

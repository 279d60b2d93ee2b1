// A stand-in for TFLite Micro's header of this name, with the real one's methods. They only count:
// the kernels come from the wheel's resolver, which has them all.
#pragma once

#include "tensorflow/lite/micro/micro_interpreter.h"

namespace tflite {

class PythonOpsResolver : public micro::MicroOpResolver {
 public:
  PythonOpsResolver();
  alignas(16) unsigned char opaque[65536];
};

template <unsigned kCapacity>
class MicroMutableOpResolver : public PythonOpsResolver {
 public:
#define ADD(name) \
  TfLiteStatus Add##name() { return ++count_ <= kCapacity ? kTfLiteOk : kTfLiteError; }
  ADD(Abs) ADD(Add) ADD(AddN) ADD(ArgMax) ADD(ArgMin) ADD(AssignVariable) ADD(AveragePool2D)
  ADD(BatchMatMul) ADD(BatchToSpaceNd) ADD(BroadcastArgs) ADD(BroadcastTo) ADD(CallOnce) ADD(Cast)
  ADD(Ceil) ADD(Concatenation) ADD(Conv2D) ADD(Cos) ADD(CumSum) ADD(DepthToSpace)
  ADD(DepthwiseConv2D) ADD(Dequantize) ADD(Div) ADD(DynamicUpdateSlice) ADD(Elu)
  ADD(EmbeddingLookup) ADD(Equal) ADD(Exp) ADD(ExpandDims) ADD(Fill) ADD(Floor) ADD(FloorDiv)
  ADD(FloorMod) ADD(FullyConnected) ADD(Gather) ADD(GatherNd) ADD(Greater) ADD(GreaterEqual)
  ADD(HardSwish) ADD(If) ADD(L2Normalization) ADD(L2Pool2D) ADD(LeakyRelu) ADD(Less)
  ADD(LessEqual) ADD(Log) ADD(LogicalAnd) ADD(LogicalNot) ADD(LogicalOr) ADD(Logistic)
  ADD(LogSoftmax) ADD(Maximum) ADD(MaxPool2D) ADD(Mean) ADD(Minimum) ADD(MirrorPad) ADD(Mul)
  ADD(Neg) ADD(NotEqual) ADD(Pack) ADD(Pad) ADD(PadV2) ADD(Prelu) ADD(Quantize) ADD(ReadVariable)
  ADD(ReduceAll) ADD(ReduceMax) ADD(ReduceMin) ADD(Relu) ADD(Relu6) ADD(Reshape)
  ADD(ResizeBilinear) ADD(ResizeNearestNeighbor) ADD(ReverseV2) ADD(Round) ADD(Rsqrt)
  ADD(SelectV2) ADD(Shape) ADD(Sin) ADD(Slice) ADD(Softmax) ADD(SpaceToBatchNd) ADD(SpaceToDepth)
  ADD(Split) ADD(SplitV) ADD(Sqrt) ADD(Square) ADD(SquaredDifference) ADD(Squeeze)
  ADD(StridedSlice) ADD(Sub) ADD(Sum) ADD(Svdf) ADD(Tanh) ADD(Transpose) ADD(TransposeConv)
  ADD(UnidirectionalSequenceLSTM) ADD(Unpack) ADD(VarHandle) ADD(While) ADD(ZerosLike)
#undef ADD

 private:
  unsigned count_ = 0;
};

}  // namespace tflite

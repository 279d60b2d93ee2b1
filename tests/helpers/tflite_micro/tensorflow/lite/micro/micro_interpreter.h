// A stand-in for TFLite Micro's header of this name. The wheel has no headers, but its library
// exports these functions. The classes are opaque, and larger than the real ones.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tensorflow/lite/schema/schema_generated.h"

enum TfLiteStatus { kTfLiteOk, kTfLiteError };

// As with TF_LITE_STATIC_MEMORY.
struct TfLiteTensor {
  void *quantization[3];
  union {
    void *data;
  } data;
};

namespace tflite {
namespace micro {

class MicroOpResolver {};
class MicroProfilerInterface;
enum class MemoryPlannerType { kGreedy };

class MicroAllocator {
 public:
  static MicroAllocator *Create(uint8_t *arena, size_t size,
                                MemoryPlannerType planner = MemoryPlannerType::kGreedy);
};

class MicroResourceVariables {
 public:
  static MicroResourceVariables *Create(MicroAllocator *allocator, int count);
};

class MicroInterpreter {
 public:
  MicroInterpreter(const Model *, const MicroOpResolver &, uint8_t *arena, size_t size,
                   MicroResourceVariables * = nullptr, MicroProfilerInterface * = nullptr,
                   bool preserve_all_tensors = false);
  MicroInterpreter(const Model *, const MicroOpResolver &, MicroAllocator *,
                   MicroResourceVariables * = nullptr, MicroProfilerInterface * = nullptr);
  TfLiteStatus AllocateTensors();
  TfLiteStatus Invoke();
  TfLiteTensor *input(size_t index);
  TfLiteTensor *output(size_t index);

  alignas(16) unsigned char opaque[4096];
};

}  // namespace micro

using micro::MicroAllocator;
using micro::MicroInterpreter;
using micro::MicroResourceVariables;
}  // namespace tflite

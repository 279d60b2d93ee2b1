// A stand-in for TFLite Micro's header of this name.
#pragma once

namespace tflite {
struct Model;
inline const Model *GetModel(const void *file) {
  const auto *bytes = static_cast<const unsigned char *>(file);
  return reinterpret_cast<const Model *>(bytes + *static_cast<const unsigned *>(file));
}
}  // namespace tflite

// A stand-in for TFLite Micro's header of this name.
#include "tensorflow/lite/micro/micro_interpreter.h"

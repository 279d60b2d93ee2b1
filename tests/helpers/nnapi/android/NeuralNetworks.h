/* A stand-in for the NDK's header: the part of NNAPI that bundles use, with its API levels. */
#ifndef STAND_IN_NEURAL_NETWORKS_H
#define STAND_IN_NEURAL_NETWORKS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __ANDROID__
#define SINCE(level) __attribute__((availability(android, strict, introduced = level)))
#else
#define SINCE(level)
#endif

enum {
    ANEURALNETWORKS_FLOAT32 = 0,
    ANEURALNETWORKS_INT32 = 1,
    ANEURALNETWORKS_TENSOR_FLOAT32 = 3,
    ANEURALNETWORKS_TENSOR_INT32 = 4,
    ANEURALNETWORKS_TENSOR_QUANT8_ASYMM = 5,
    ANEURALNETWORKS_BOOL SINCE(29) = 6,
    ANEURALNETWORKS_TENSOR_BOOL8 SINCE(29) = 9,
    ANEURALNETWORKS_TENSOR_QUANT8_SYMM_PER_CHANNEL SINCE(29) = 11,
    ANEURALNETWORKS_TENSOR_QUANT8_ASYMM_SIGNED SINCE(30) = 14,
};

enum {
    ANEURALNETWORKS_ADD = 0,
    ANEURALNETWORKS_AVERAGE_POOL_2D = 1,
    ANEURALNETWORKS_CONCATENATION = 2,
    ANEURALNETWORKS_CONV_2D = 3,
    ANEURALNETWORKS_DEPTHWISE_CONV_2D = 4,
    ANEURALNETWORKS_DEPTH_TO_SPACE = 5,
    ANEURALNETWORKS_DEQUANTIZE = 6,
    ANEURALNETWORKS_FLOOR = 8,
    ANEURALNETWORKS_FULLY_CONNECTED = 9,
    ANEURALNETWORKS_L2_NORMALIZATION = 11,
    ANEURALNETWORKS_LOCAL_RESPONSE_NORMALIZATION = 13,
    ANEURALNETWORKS_LOGISTIC = 14,
    ANEURALNETWORKS_MAX_POOL_2D = 17,
    ANEURALNETWORKS_MUL = 18,
    ANEURALNETWORKS_RELU = 19,
    ANEURALNETWORKS_RELU1 = 20,
    ANEURALNETWORKS_RELU6 = 21,
    ANEURALNETWORKS_RESHAPE = 22,
    ANEURALNETWORKS_RESIZE_BILINEAR = 23,
    ANEURALNETWORKS_SOFTMAX = 25,
    ANEURALNETWORKS_SPACE_TO_DEPTH = 26,
    ANEURALNETWORKS_TANH = 28,
    ANEURALNETWORKS_BATCH_TO_SPACE_ND SINCE(28) = 29,
    ANEURALNETWORKS_DIV SINCE(28) = 30,
    ANEURALNETWORKS_MEAN SINCE(28) = 31,
    ANEURALNETWORKS_PAD SINCE(28) = 32,
    ANEURALNETWORKS_SPACE_TO_BATCH_ND SINCE(28) = 33,
    ANEURALNETWORKS_STRIDED_SLICE SINCE(28) = 35,
    ANEURALNETWORKS_SUB SINCE(28) = 36,
    ANEURALNETWORKS_TRANSPOSE SINCE(28) = 37,
    ANEURALNETWORKS_ABS SINCE(29) = 38,
    ANEURALNETWORKS_ARGMAX SINCE(29) = 39,
    ANEURALNETWORKS_ARGMIN SINCE(29) = 40,
    ANEURALNETWORKS_CAST SINCE(29) = 45,
    ANEURALNETWORKS_EQUAL SINCE(29) = 48,
    ANEURALNETWORKS_EXP SINCE(29) = 49,
    ANEURALNETWORKS_GATHER SINCE(29) = 51,
    ANEURALNETWORKS_GREATER SINCE(29) = 53,
    ANEURALNETWORKS_GREATER_EQUAL SINCE(29) = 54,
    ANEURALNETWORKS_GROUPED_CONV_2D SINCE(29) = 55,
    ANEURALNETWORKS_LESS SINCE(29) = 58,
    ANEURALNETWORKS_LESS_EQUAL SINCE(29) = 59,
    ANEURALNETWORKS_LOG SINCE(29) = 60,
    ANEURALNETWORKS_LOGICAL_AND SINCE(29) = 61,
    ANEURALNETWORKS_LOGICAL_NOT SINCE(29) = 62,
    ANEURALNETWORKS_LOGICAL_OR SINCE(29) = 63,
    ANEURALNETWORKS_LOG_SOFTMAX SINCE(29) = 64,
    ANEURALNETWORKS_MAXIMUM SINCE(29) = 65,
    ANEURALNETWORKS_MINIMUM SINCE(29) = 66,
    ANEURALNETWORKS_NEG SINCE(29) = 67,
    ANEURALNETWORKS_NOT_EQUAL SINCE(29) = 68,
    ANEURALNETWORKS_PAD_V2 SINCE(29) = 69,
    ANEURALNETWORKS_POW SINCE(29) = 70,
    ANEURALNETWORKS_PRELU SINCE(29) = 71,
    ANEURALNETWORKS_QUANTIZE SINCE(29) = 72,
    ANEURALNETWORKS_REDUCE_ALL SINCE(29) = 75,
    ANEURALNETWORKS_REDUCE_ANY SINCE(29) = 76,
    ANEURALNETWORKS_REDUCE_MAX SINCE(29) = 77,
    ANEURALNETWORKS_REDUCE_MIN SINCE(29) = 78,
    ANEURALNETWORKS_REDUCE_PROD SINCE(29) = 79,
    ANEURALNETWORKS_REDUCE_SUM SINCE(29) = 80,
    ANEURALNETWORKS_RSQRT SINCE(29) = 83,
    ANEURALNETWORKS_SELECT SINCE(29) = 84,
    ANEURALNETWORKS_SIN SINCE(29) = 85,
    ANEURALNETWORKS_SLICE SINCE(29) = 86,
    ANEURALNETWORKS_SPLIT SINCE(29) = 87,
    ANEURALNETWORKS_SQRT SINCE(29) = 88,
    ANEURALNETWORKS_TILE SINCE(29) = 89,
    ANEURALNETWORKS_TRANSPOSE_CONV_2D SINCE(29) = 91,
    ANEURALNETWORKS_RESIZE_NEAREST_NEIGHBOR SINCE(29) = 94,
    ANEURALNETWORKS_ELU SINCE(30) = 98,
    ANEURALNETWORKS_HARD_SWISH SINCE(30) = 99,
};

enum {
    ANEURALNETWORKS_FUSED_NONE = 0,
    ANEURALNETWORKS_FUSED_RELU = 1,
    ANEURALNETWORKS_FUSED_RELU1 = 2,
    ANEURALNETWORKS_FUSED_RELU6 = 3,
};

enum {
    ANEURALNETWORKS_NO_ERROR = 0,
    ANEURALNETWORKS_OUT_OF_MEMORY = 1,
    ANEURALNETWORKS_UNEXPECTED_NULL = 3,
    ANEURALNETWORKS_BAD_DATA = 4,
    ANEURALNETWORKS_OP_FAILED = 5,
    ANEURALNETWORKS_BAD_STATE = 6,
};

enum { ANEURALNETWORKS_MAX_SIZE_OF_IMMEDIATELY_COPIED_VALUES = 128 };

typedef struct ANeuralNetworksMemory ANeuralNetworksMemory;
typedef struct ANeuralNetworksModel ANeuralNetworksModel;
typedef struct ANeuralNetworksCompilation ANeuralNetworksCompilation;
typedef struct ANeuralNetworksExecution ANeuralNetworksExecution;
typedef struct ANeuralNetworksEvent ANeuralNetworksEvent;

typedef struct {
    int32_t type;
    uint32_t dimensionCount;
    const uint32_t *dimensions;
    float scale;
    int32_t zeroPoint;
} ANeuralNetworksOperandType;

typedef struct {
    uint32_t channelDim;
    uint32_t scaleCount;
    const float *scales;
} ANeuralNetworksSymmPerChannelQuantParams;

int ANeuralNetworksMemory_createFromFd(size_t, int, int, size_t, ANeuralNetworksMemory **);
void ANeuralNetworksMemory_free(ANeuralNetworksMemory *);

int ANeuralNetworksModel_create(ANeuralNetworksModel **);
int ANeuralNetworksModel_addOperand(ANeuralNetworksModel *, const ANeuralNetworksOperandType *);
int ANeuralNetworksModel_setOperandValue(ANeuralNetworksModel *, int32_t, const void *, size_t);
int ANeuralNetworksModel_setOperandValueFromMemory(ANeuralNetworksModel *, int32_t,
                                                   const ANeuralNetworksMemory *, size_t, size_t);
int ANeuralNetworksModel_setOperandSymmPerChannelQuantParams(
    ANeuralNetworksModel *, int32_t, const ANeuralNetworksSymmPerChannelQuantParams *) SINCE(29);
int ANeuralNetworksModel_addOperation(ANeuralNetworksModel *, int32_t, uint32_t, const uint32_t *,
                                      uint32_t, const uint32_t *);
int ANeuralNetworksModel_identifyInputsAndOutputs(ANeuralNetworksModel *, uint32_t,
                                                  const uint32_t *, uint32_t, const uint32_t *);
int ANeuralNetworksModel_relaxComputationFloat32toFloat16(ANeuralNetworksModel *, bool) SINCE(28);
int ANeuralNetworksModel_finish(ANeuralNetworksModel *);
void ANeuralNetworksModel_free(ANeuralNetworksModel *);

int ANeuralNetworksCompilation_create(ANeuralNetworksModel *, ANeuralNetworksCompilation **);
int ANeuralNetworksCompilation_finish(ANeuralNetworksCompilation *);
void ANeuralNetworksCompilation_free(ANeuralNetworksCompilation *);

int ANeuralNetworksExecution_create(ANeuralNetworksCompilation *, ANeuralNetworksExecution **);
int ANeuralNetworksExecution_setInput(ANeuralNetworksExecution *, int32_t,
                                      const ANeuralNetworksOperandType *, const void *, size_t);
int ANeuralNetworksExecution_setOutput(ANeuralNetworksExecution *, int32_t,
                                       const ANeuralNetworksOperandType *, void *, size_t);
int ANeuralNetworksExecution_compute(ANeuralNetworksExecution *) SINCE(29);
int ANeuralNetworksExecution_startCompute(ANeuralNetworksExecution *, ANeuralNetworksEvent **);
void ANeuralNetworksExecution_free(ANeuralNetworksExecution *);

int ANeuralNetworksEvent_wait(ANeuralNetworksEvent *);
void ANeuralNetworksEvent_free(ANeuralNetworksEvent *);

#endif

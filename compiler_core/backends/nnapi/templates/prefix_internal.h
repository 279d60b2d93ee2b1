/* The layout of the tables in prefix_tables.c, and what the other files share. Not for apps. */
#ifndef PREFIX_INTERNAL_H
#define PREFIX_INTERNAL_H

#include <android/NeuralNetworks.h>
#include <stdbool.h>

#include "prefix_nnapi.h"

#define TRY(call)                     \
    do {                              \
        const int status_ = (call);   \
        if (status_) return status_;  \
    } while (0)

enum { ID_BYTES = 32, MAX_HOST_RANK = 8 };

typedef struct {
    uint32_t count;
    const uint32_t *items;
} List;

typedef struct {
    int32_t type;
    uint32_t rank, dims[4];
    float scale;
    int32_t zero_point;
    /* A constant has `bytes`. They are at `offset` in the weights or, if that is 0, in `scalar`. */
    size_t bytes, offset;
    union {
        int32_t int32;
        float float32;
        uint8_t bool8;
    } scalar;
    /* Per-channel scales are in the weights too. */
    size_t scales_offset;
    uint32_t channel_dim;
} Operand;

typedef struct {
    int32_t code;
    List inputs, outputs;
} Operation;

typedef struct {
    const Operand *operands;
    uint32_t operand_count;
    const Operation *operations;
    uint32_t operation_count;
    List inputs, outputs; /* Operands. */
    bool relax_float16;
} Subnet;

typedef enum { IN_INPUT, IN_OUTPUT, IN_WEIGHTS, IN_ARENA } Home;

/* A tensor that passes between steps. */
typedef struct {
    Home home;
    size_t at; /* The index of an input or output; else a byte offset. */
    size_t bytes;
    prefix_net_type type;
    float scale;
    int32_t zero_point;
} Buffer;

typedef enum {
    KERNEL_COPY, KERNEL_MAP, KERNEL_REDUCE, KERNEL_SCAN, KERNEL_GATHER, KERNEL_SCATTER, KERNEL_TOP_K
} Kernel;

typedef enum {
    FUNCTION_IDENTITY, FUNCTION_QUANTIZE, FUNCTION_DEQUANTIZE, FUNCTION_SELECT,
    FUNCTION_ABS, FUNCTION_NEG, FUNCTION_SIGN, FUNCTION_NOT,
    FUNCTION_CEIL, FUNCTION_FLOOR, FUNCTION_ROUND,
    FUNCTION_COS, FUNCTION_SIN, FUNCTION_EXP, FUNCTION_LOG, FUNCTION_SQRT, FUNCTION_RSQRT,
    FUNCTION_ADD, FUNCTION_SUB, FUNCTION_MUL, FUNCTION_DIV, FUNCTION_FLOOR_DIV, FUNCTION_FLOOR_MOD,
    FUNCTION_POW, FUNCTION_ATAN2, FUNCTION_MAXIMUM, FUNCTION_MINIMUM,
    FUNCTION_EQUAL, FUNCTION_NOT_EQUAL, FUNCTION_LESS, FUNCTION_LESS_EQUAL,
    FUNCTION_GREATER, FUNCTION_GREATER_EQUAL
} Function;

/* Element [i, j, ...] of a walk is at start + i * strides[0] + j * strides[1] + ... */
typedef struct {
    int64_t start, strides[MAX_HOST_RANK];
} View;

typedef struct {
    Kernel kernel;
    Function function;
    int32_t activation; /* An ANEURALNETWORKS_FUSED_ code. */
    uint32_t rank;
    int64_t dims[MAX_HOST_RANK];
    View inputs[3], output;
} HostCall;

/* A subnet or a host call, and its buffers. */
typedef struct {
    const Subnet *subnet;
    const HostCall *call;
    List reads, writes;
} Step;

typedef struct {
    const prefix_net_tensor *inputs, *outputs;
    size_t input_count, output_count;
    const Buffer *buffers;
    const Step *steps;
    size_t buffer_count, step_count, arena_bytes, weights_bytes;
    uint8_t weights_id[ID_BYTES]; /* How weights.bin begins. */
    uint32_t weights_crc32;
} Program;

extern const Program prefix_net_program;

typedef struct {
    const uint8_t *bytes;
    /* The same bytes, from `memory_offset` on, in a form that drivers share. May be NULL. */
    ANeuralNetworksMemory *memory;
    size_t memory_offset;
} Weights;

/* A buffer during one call. */
typedef struct {
    const Buffer *buffer;
    uint8_t *data;
} Tensor;

/* The caller frees *model and *compilation, also on failure. */
int prefix_net_compile_subnet(const Subnet *subnet, const Weights *weights,
                              ANeuralNetworksModel **model,
                              ANeuralNetworksCompilation **compilation);
/* `tensors` is indexed like the program's buffers. */
int prefix_net_run_subnet(const Step *step, ANeuralNetworksCompilation *compilation,
                          const Tensor *tensors);
int prefix_net_run_on_host(const Step *step, const Tensor *tensors);

#endif

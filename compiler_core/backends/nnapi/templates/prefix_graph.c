/* Builds, compiles and runs one NNAPI model from its tables. It needs no C library. */
#include "prefix_internal.h"

static int add_operand(ANeuralNetworksModel *model, int32_t index, const Operand *operand,
                       const Weights *weights) {
    const ANeuralNetworksOperandType type = {
        .type = operand->type,
        .dimensionCount = operand->rank,
        .dimensions = operand->rank ? operand->dims : NULL,
        .scale = operand->scale,
        .zeroPoint = operand->zero_point,
    };
    TRY(ANeuralNetworksModel_addOperand(model, &type));
#if PREFIX_API_LEVEL >= 29
    if (operand->scales_offset) {
        const ANeuralNetworksSymmPerChannelQuantParams channels = {
            .channelDim = operand->channel_dim,
            .scaleCount = operand->dims[operand->channel_dim],
            .scales = (const float *)(const void *)(weights->bytes + operand->scales_offset),
        };
        TRY(ANeuralNetworksModel_setOperandSymmPerChannelQuantParams(model, index, &channels));
    }
#endif
    if (!operand->bytes) return ANEURALNETWORKS_NO_ERROR;
    if (!operand->offset) {
        return ANeuralNetworksModel_setOperandValue(model, index, &operand->scalar, operand->bytes);
    }
    if (weights->memory && operand->bytes > ANEURALNETWORKS_MAX_SIZE_OF_IMMEDIATELY_COPIED_VALUES) {
        return ANeuralNetworksModel_setOperandValueFromMemory(
            model, index, weights->memory, weights->memory_offset + operand->offset,
            operand->bytes);
    }
    /* NNAPI copies a small value, and keeps the pointer to a large one: the weights outlive it. */
    return ANeuralNetworksModel_setOperandValue(model, index, weights->bytes + operand->offset,
                                                operand->bytes);
}

int prefix_net_compile_subnet(const Subnet *subnet, const Weights *weights,
                              ANeuralNetworksModel **model,
                              ANeuralNetworksCompilation **compilation) {
    TRY(ANeuralNetworksModel_create(model));
    for (uint32_t i = 0; i < subnet->operand_count; i++) {
        TRY(add_operand(*model, (int32_t)i, &subnet->operands[i], weights));
    }
    for (uint32_t i = 0; i < subnet->operation_count; i++) {
        const Operation *operation = &subnet->operations[i];
        TRY(ANeuralNetworksModel_addOperation(*model, operation->code, operation->inputs.count,
                                              operation->inputs.items, operation->outputs.count,
                                              operation->outputs.items));
    }
    TRY(ANeuralNetworksModel_identifyInputsAndOutputs(*model, subnet->inputs.count,
                                                      subnet->inputs.items, subnet->outputs.count,
                                                      subnet->outputs.items));
#if PREFIX_API_LEVEL >= 28
    if (subnet->relax_float16) {
        TRY(ANeuralNetworksModel_relaxComputationFloat32toFloat16(*model, true));
    }
#endif
    TRY(ANeuralNetworksModel_finish(*model));
    TRY(ANeuralNetworksCompilation_create(*model, compilation));
    return ANeuralNetworksCompilation_finish(*compilation);
}

static int compute(ANeuralNetworksExecution *execution, const Step *step, const Tensor *tensors) {
    for (uint32_t i = 0; i < step->reads.count; i++) {
        const Tensor *x = &tensors[step->reads.items[i]];
        TRY(ANeuralNetworksExecution_setInput(execution, (int32_t)i, NULL, x->data,
                                              x->buffer->bytes));
    }
    for (uint32_t i = 0; i < step->writes.count; i++) {
        const Tensor *y = &tensors[step->writes.items[i]];
        TRY(ANeuralNetworksExecution_setOutput(execution, (int32_t)i, NULL, y->data,
                                               y->buffer->bytes));
    }
#if PREFIX_API_LEVEL >= 29
    return ANeuralNetworksExecution_compute(execution);
#else
    ANeuralNetworksEvent *event = NULL;
    TRY(ANeuralNetworksExecution_startCompute(execution, &event));
    const int status = ANeuralNetworksEvent_wait(event);
    ANeuralNetworksEvent_free(event);
    return status;
#endif
}

int prefix_net_run_subnet(const Step *step, ANeuralNetworksCompilation *compilation,
                          const Tensor *tensors) {
    /* An execution computes only once. */
    ANeuralNetworksExecution *execution = NULL;
    TRY(ANeuralNetworksExecution_create(compilation, &execution));
    const int status = compute(execution, step, tensors);
    ANeuralNetworksExecution_free(execution);
    return status;
}

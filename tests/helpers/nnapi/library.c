/* A thin libneuralnetworks.so. It keeps NNAPI's rules on state and memory, and at each compute it
 * sends the model to the evaluator, over the descriptor in NNAPI_EVALUATOR_FD.
 * With NNAPI_FAIL_AT=N, the Nth call that can fail does. */
#define _POSIX_C_SOURCE 200809L
#include <android/NeuralNetworks.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define EXPECT(condition, code) if (!(condition)) return ANEURALNETWORKS_##code
#define MAY_FAIL EXPECT(!is_time_to_fail(), OUT_OF_MEMORY)
#define WHILE_BUILDING MAY_FAIL; EXPECT(!model->is_finished, BAD_STATE)

typedef struct { uint32_t count, *items; } Words;
typedef struct { uint8_t *data; size_t bytes; } Bytes;

typedef struct {
    ANeuralNetworksOperandType type;
    Words dims, scales;
    uint32_t channel_dim;
    Bytes value;
    bool is_copied;
    const ANeuralNetworksMemory *memory;
} Operand;

struct ANeuralNetworksMemory { Bytes mapping; };
struct ANeuralNetworksModel {
    Operand *operands;
    uint32_t operand_count, is_relaxed, is_finished;
    Words operations, inputs, outputs;
};
struct ANeuralNetworksCompilation { ANeuralNetworksModel *model; bool is_finished; };
struct ANeuralNetworksExecution { ANeuralNetworksCompilation *compilation; Bytes *buffers; bool has_run; };
struct ANeuralNetworksEvent { int status; };

static bool is_time_to_fail(void) {
    static int calls;
    return getenv("NNAPI_FAIL_AT") && ++calls == atoi(getenv("NNAPI_FAIL_AT"));
}

static void append(Words *words, const void *items, uint32_t count) {
    if (!count) return;
    words->items = realloc(words->items, 4 * (words->count + count));
    memcpy(words->items + words->count, items, 4 * count);
    words->count += count;
}

static size_t element_bytes(const Operand *operand) { return operand->type.type <= 4 ? 4 : 1; }

static bool fits(const Operand *operand, const void *data, size_t bytes) {
    size_t size = element_bytes(operand);
    for (uint32_t i = 0; i < operand->dims.count; i++) size *= operand->dims.items[i];
    return data && size == bytes && (uintptr_t)data % element_bytes(operand) == 0;
}

int ANeuralNetworksMemory_createFromFd(size_t size, int protect, int fd, size_t offset,
                                       ANeuralNetworksMemory **memory) {
    MAY_FAIL;
    void *data = mmap(NULL, size, protect, MAP_SHARED, fd, (off_t)offset);
    EXPECT(data != MAP_FAILED, BAD_DATA);
    *memory = malloc(sizeof **memory);
    (*memory)->mapping = (Bytes){data, size};
    return 0;
}

void ANeuralNetworksMemory_free(ANeuralNetworksMemory *memory) {
    if (memory) munmap(memory->mapping.data, memory->mapping.bytes);
    free(memory);
}

int ANeuralNetworksModel_create(ANeuralNetworksModel **model) {
    MAY_FAIL;
    *model = calloc(1, sizeof **model);
    return 0;
}

int ANeuralNetworksModel_addOperand(ANeuralNetworksModel *model,
                                    const ANeuralNetworksOperandType *type) {
    WHILE_BUILDING;
    EXPECT(!type->dimensionCount == !type->dimensions, BAD_DATA);
    const uint32_t at = model->operand_count++;
    if (at % 1024 == 0) model->operands = realloc(model->operands, (at + 1024) * sizeof(Operand));
    model->operands[at] = (Operand){.type = *type};
    append(&model->operands[at].dims, type->dimensions, type->dimensionCount);
    return 0;
}

int ANeuralNetworksModel_setOperandValue(ANeuralNetworksModel *model, int32_t index,
                                         const void *data, size_t bytes) {
    WHILE_BUILDING;
    EXPECT((uint32_t)index < model->operand_count, BAD_DATA);
    Operand *operand = &model->operands[index];
    operand->is_copied = bytes <= ANEURALNETWORKS_MAX_SIZE_OF_IMMEDIATELY_COPIED_VALUES;
    void *kept = operand->is_copied ? memcpy(malloc(bytes), data, bytes) : (void *)data;
    operand->value = (Bytes){kept, bytes};
    EXPECT(fits(operand, kept, bytes), BAD_DATA);
    return 0;
}

int ANeuralNetworksModel_setOperandValueFromMemory(ANeuralNetworksModel *model, int32_t index,
                                                   const ANeuralNetworksMemory *memory,
                                                   size_t offset, size_t bytes) {
    WHILE_BUILDING;
    EXPECT((uint32_t)index < model->operand_count, BAD_DATA);
    EXPECT(offset + bytes <= memory->mapping.bytes, BAD_DATA);
    Operand *operand = &model->operands[index];
    operand->value = (Bytes){memory->mapping.data + offset, bytes};
    operand->memory = memory;
    EXPECT(fits(operand, operand->value.data, bytes), BAD_DATA);
    return 0;
}

int ANeuralNetworksModel_setOperandSymmPerChannelQuantParams(
    ANeuralNetworksModel *model, int32_t index,
    const ANeuralNetworksSymmPerChannelQuantParams *channels) {
    WHILE_BUILDING;
    EXPECT((uint32_t)index < model->operand_count, BAD_DATA);
    model->operands[index].channel_dim = channels->channelDim;
    append(&model->operands[index].scales, channels->scales, channels->scaleCount);
    return 0;
}

int ANeuralNetworksModel_addOperation(ANeuralNetworksModel *model, int32_t code, uint32_t reads,
                                      const uint32_t *inputs, uint32_t writes,
                                      const uint32_t *outputs) {
    WHILE_BUILDING;
    append(&model->operations, (uint32_t[]){(uint32_t)code, reads, writes}, 3);
    append(&model->operations, inputs, reads);
    append(&model->operations, outputs, writes);
    return 0;
}

int ANeuralNetworksModel_identifyInputsAndOutputs(ANeuralNetworksModel *model, uint32_t reads,
                                                  const uint32_t *inputs, uint32_t writes,
                                                  const uint32_t *outputs) {
    WHILE_BUILDING;
    append(&model->inputs, inputs, reads);
    append(&model->outputs, outputs, writes);
    return 0;
}

int ANeuralNetworksModel_relaxComputationFloat32toFloat16(ANeuralNetworksModel *model, bool allow) {
    WHILE_BUILDING;
    model->is_relaxed = allow;
    return 0;
}

int ANeuralNetworksModel_finish(ANeuralNetworksModel *model) {
    WHILE_BUILDING;
    model->is_finished = true;
    return 0;
}

void ANeuralNetworksModel_free(ANeuralNetworksModel *model) {
    if (!model) return;
    for (Operand *o = model->operands; o && o < model->operands + model->operand_count; o++) {
        /* AddressSanitizer objects here if the memory did not outlive the model. */
        if (o->memory && !o->memory->mapping.data) abort();
        if (o->is_copied) free(o->value.data);
        free(o->dims.items);
        free(o->scales.items);
    }
    free(model->operands);
    free(model->operations.items);
    free(model->inputs.items);
    free(model->outputs.items);
    free(model);
}

int ANeuralNetworksCompilation_create(ANeuralNetworksModel *model,
                                      ANeuralNetworksCompilation **compilation) {
    MAY_FAIL;
    EXPECT(model->is_finished, BAD_STATE);
    *compilation = calloc(1, sizeof **compilation);
    (*compilation)->model = model;
    return 0;
}

int ANeuralNetworksCompilation_finish(ANeuralNetworksCompilation *compilation) {
    MAY_FAIL;
    EXPECT(!compilation->is_finished, BAD_STATE);
    compilation->is_finished = true;
    return 0;
}

void ANeuralNetworksCompilation_free(ANeuralNetworksCompilation *compilation) { free(compilation); }

int ANeuralNetworksExecution_create(ANeuralNetworksCompilation *compilation,
                                    ANeuralNetworksExecution **execution) {
    MAY_FAIL;
    EXPECT(compilation->is_finished, BAD_STATE);
    *execution = calloc(1, sizeof **execution);
    (*execution)->compilation = compilation;
    (*execution)->buffers = calloc(compilation->model->operand_count, sizeof(Bytes));
    return 0;
}

static int bind(ANeuralNetworksExecution *execution, Words list, int32_t index, const void *data,
                size_t bytes) {
    MAY_FAIL;
    EXPECT((uint32_t)index < list.count, BAD_DATA);
    EXPECT(fits(&execution->compilation->model->operands[list.items[index]], data, bytes), BAD_DATA);
    execution->buffers[list.items[index]] = (Bytes){(uint8_t *)data, bytes};
    return 0;
}

int ANeuralNetworksExecution_setInput(ANeuralNetworksExecution *execution, int32_t index,
                                      const ANeuralNetworksOperandType *type, const void *data,
                                      size_t bytes) {
    EXPECT(!type, BAD_DATA);
    return bind(execution, execution->compilation->model->inputs, index, data, bytes);
}

int ANeuralNetworksExecution_setOutput(ANeuralNetworksExecution *execution, int32_t index,
                                       const ANeuralNetworksOperandType *type, void *data,
                                       size_t bytes) {
    EXPECT(!type, BAD_DATA);
    return bind(execution, execution->compilation->model->outputs, index, data, bytes);
}

static void transfer(bool sends, void *data, size_t bytes) {
    const int fd = atoi(getenv("NNAPI_EVALUATOR_FD"));
    for (uint8_t *at = data; bytes;) {
        const ssize_t moved = sends ? write(fd, at, bytes) : read(fd, at, bytes);
        if (moved <= 0) abort();
        at += moved;
        bytes -= (size_t)moved;
    }
}

static void send_block(const void *data, size_t bytes) {
    transfer(true, &(uint32_t){(uint32_t)bytes}, 4);
    transfer(true, (void *)data, bytes);
}

static void send_words(Words words) { send_block(words.items, 4 * words.count); }

int ANeuralNetworksExecution_compute(ANeuralNetworksExecution *execution) {
    MAY_FAIL;
    EXPECT(!execution->has_run, BAD_STATE);
    execution->has_run = true;
    const ANeuralNetworksModel *model = execution->compilation->model;
    send_block((uint32_t[]){model->operand_count, model->is_relaxed}, 8);
    for (const Operand *o = model->operands; o < model->operands + model->operand_count; o++) {
        send_block((int32_t[]){o->type.type, o->type.zeroPoint, (int32_t)o->channel_dim}, 12);
        send_block(&o->type.scale, 4);
        send_words(o->dims);
        send_words(o->scales);
        /* Read only now, as on Android: a large value that has changed or gone shows here. */
        send_block(o->value.data, o->value.bytes);
    }
    send_words(model->operations);
    send_words(model->inputs);
    send_words(model->outputs);
    for (uint32_t i = 0; i < model->inputs.count; i++) {
        const Bytes input = execution->buffers[model->inputs.items[i]];
        send_block(input.data, input.bytes);
    }
    int32_t status;
    transfer(false, &status, 4);
    for (uint32_t i = 0; !status && i < model->outputs.count; i++) {
        const Bytes output = execution->buffers[model->outputs.items[i]];
        transfer(false, output.data, output.bytes);
    }
    return status;
}

int ANeuralNetworksExecution_startCompute(ANeuralNetworksExecution *execution,
                                          ANeuralNetworksEvent **event) {
    MAY_FAIL;
    *event = malloc(sizeof **event);
    (*event)->status = ANeuralNetworksExecution_compute(execution);
    return 0;
}

void ANeuralNetworksExecution_free(ANeuralNetworksExecution *execution) {
    if (execution) free(execution->buffers);
    free(execution);
}

int ANeuralNetworksEvent_wait(ANeuralNetworksEvent *event) { return event->status; }

void ANeuralNetworksEvent_free(ANeuralNetworksEvent *event) { free(event); }

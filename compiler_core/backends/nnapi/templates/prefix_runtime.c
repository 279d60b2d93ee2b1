/* The functions of prefix_nnapi.h: maps and checks the weights, and runs the steps in order. */
#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L
#endif
#ifndef _FILE_OFFSET_BITS
#define _FILE_OFFSET_BITS 64
#endif

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "prefix_internal.h"

typedef struct {
    ANeuralNetworksModel *model;
    ANeuralNetworksCompilation *compilation;
} Compiled;

struct prefix_net {
    void *mapping;
    size_t mapping_bytes;
    uint8_t *aligned_copy;
    Weights weights;
    uint8_t *arena;
    Tensor *tensors;    /* One for each buffer. */
    Compiled *compiled; /* One for each step. */
};

static const Program *const program = &prefix_net_program;

const prefix_net_tensor *prefix_net_input(size_t index) {
    return index < program->input_count ? &program->inputs[index] : NULL;
}

const prefix_net_tensor *prefix_net_output(size_t index) {
    return index < program->output_count ? &program->outputs[index] : NULL;
}

static uint32_t crc32_of(const uint8_t *bytes, size_t count) {
    uint32_t table[256], crc = UINT32_MAX;
    for (uint32_t i = 0; i < 256; i++) {
        table[i] = i;
        for (int bit = 0; bit < 8; bit++) table[i] = table[i] >> 1 ^ (table[i] & 1) * 0xEDB88320u;
    }
    for (size_t i = 0; i < count; i++) crc = table[(crc ^ bytes[i]) & 0xFF] ^ crc >> 8;
    return ~crc;
}

static int map_weights(prefix_net *net, int fd, int64_t offset, int64_t length) {
    struct stat file;
    const long page = sysconf(_SC_PAGESIZE);
    if (page <= 0 || fstat(fd, &file)) return PREFIX_NET_UNREADABLE_WEIGHTS;
    if ((uint64_t)length != program->weights_bytes) return PREFIX_NET_WRONG_WEIGHTS;
    /* Reading a mapping past the end of its file would kill the process. */
    if (S_ISREG(file.st_mode) && file.st_size - length < offset) return PREFIX_NET_WRONG_WEIGHTS;

    /* Mappings start at a page, and an asset in an APK need not. */
    const size_t lead = (size_t)(offset % page), bytes = program->weights_bytes;
    const int64_t start = offset - (int64_t)lead;
    void *mapping = mmap(NULL, lead + bytes, PROT_READ, MAP_SHARED, fd, (off_t)start);
    if (mapping == MAP_FAILED) return PREFIX_NET_UNREADABLE_WEIGHTS;
    net->mapping = mapping;
    net->mapping_bytes = lead + bytes;
    const uint8_t *weights = net->weights.bytes = (const uint8_t *)mapping + lead;
    if (memcmp(weights, program->weights_id, ID_BYTES) ||
        crc32_of(weights + ID_BYTES, bytes - ID_BYTES) != program->weights_crc32) {
        return PREFIX_NET_WRONG_WEIGHTS;
    }
    if (lead % sizeof(float) == 0 && (uint64_t)start <= SIZE_MAX) {
        net->weights.memory_offset = lead;
        return ANeuralNetworksMemory_createFromFd(lead + bytes, PROT_READ, fd, (size_t)start,
                                                  &net->weights.memory);
    }
    /* Drivers cannot read misaligned floats. zipalign spares an APK's assets this copy. */
    if (!(net->aligned_copy = malloc(bytes))) return PREFIX_NET_NO_MEMORY;
    net->weights.bytes = memcpy(net->aligned_copy, weights, bytes);
    return PREFIX_NET_OK;
}

static int build(prefix_net *net, int fd, int64_t offset, int64_t length) {
    TRY(map_weights(net, fd, offset, length));
    /* One more of each, since no bytes may give no pointer. */
    net->arena = malloc(program->arena_bytes + 1);
    net->tensors = calloc(program->buffer_count + 1, sizeof *net->tensors);
    net->compiled = calloc(program->step_count + 1, sizeof *net->compiled);
    if (!net->arena || !net->tensors || !net->compiled) return PREFIX_NET_NO_MEMORY;
    for (size_t i = 0; i < program->step_count; i++) {
        if (!program->steps[i].subnet) continue;
        TRY(prefix_net_compile_subnet(program->steps[i].subnet, &net->weights,
                                      &net->compiled[i].model, &net->compiled[i].compilation));
    }
    return PREFIX_NET_OK;
}

int prefix_net_create(int fd, int64_t offset, int64_t length, prefix_net **net) {
    if (!net) return PREFIX_NET_BAD_ARGUMENT;
    *net = NULL;
    if (offset < 0 || length < 0) return PREFIX_NET_BAD_ARGUMENT;
    prefix_net *made = calloc(1, sizeof *made);
    if (!made) return PREFIX_NET_NO_MEMORY;
    const int status = build(made, fd, offset, length);
    if (status) {
        prefix_net_destroy(made);
    } else {
        *net = made;
    }
    return status;
}

/* No step writes to an input or to the weights, so they can shed their const. */
static uint8_t *locate(const prefix_net *net, const Buffer *buffer, const void *const inputs[],
                       void *const outputs[]) {
    switch (buffer->home) {
    case IN_INPUT: return inputs ? (uint8_t *)(uintptr_t)inputs[buffer->at] : NULL;
    case IN_OUTPUT: return outputs ? outputs[buffer->at] : NULL;
    case IN_WEIGHTS: return (uint8_t *)(uintptr_t)(net->weights.bytes + buffer->at);
    default: return net->arena + buffer->at;
    }
}

int prefix_net_invoke(prefix_net *net, const void *const inputs[], void *const outputs[]) {
    if (!net) return PREFIX_NET_BAD_ARGUMENT;
    for (size_t i = 0; i < program->buffer_count; i++) {
        const Buffer *buffer = net->tensors[i].buffer = &program->buffers[i];
        net->tensors[i].data = locate(net, buffer, inputs, outputs);
        if (!net->tensors[i].data && buffer->bytes) return PREFIX_NET_BAD_ARGUMENT;
    }
    for (size_t i = 0; i < program->step_count; i++) {
        const Step *step = &program->steps[i];
        TRY(step->subnet ? prefix_net_run_subnet(step, net->compiled[i].compilation, net->tensors)
                         : prefix_net_run_on_host(step, net->tensors));
    }
    return PREFIX_NET_OK;
}

void prefix_net_destroy(prefix_net *net) {
    if (!net) return;
    for (size_t i = 0; net->compiled && i < program->step_count; i++) {
        ANeuralNetworksCompilation_free(net->compiled[i].compilation);
        ANeuralNetworksModel_free(net->compiled[i].model);
    }
    /* Only now: the models read the weights for as long as they live. */
    ANeuralNetworksMemory_free(net->weights.memory);
    if (net->mapping) munmap(net->mapping, net->mapping_bytes);
    free(net->aligned_copy);
    free(net->compiled);
    free(net->tensors);
    free(net->arena);
    free(net);
}

const char *prefix_net_status_text(int status) {
    switch (status) {
    case PREFIX_NET_OK: return "no error";
    case PREFIX_NET_BAD_ARGUMENT: return "a pointer is NULL, or an offset or length is negative";
    case PREFIX_NET_NO_MEMORY: return "out of memory";
    case PREFIX_NET_UNREADABLE_WEIGHTS: return "the weights cannot be mapped from this descriptor";
    case PREFIX_NET_WRONG_WEIGHTS: return "the weights are damaged, or belong to another network";
    case PREFIX_NET_BAD_INPUT: return "an index is out of range, or an integer result is undefined";
    case ANEURALNETWORKS_OUT_OF_MEMORY: return "NNAPI is out of memory";
    case ANEURALNETWORKS_BAD_DATA: return "NNAPI refused the network; check the API level";
    case ANEURALNETWORKS_OP_FAILED: return "an NNAPI operation failed; logcat says which";
    default: return "NNAPI failed; logcat says why";
    }
}

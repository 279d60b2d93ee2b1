/* Runs the network once on raw tensor files: PROGRAM weights.bin INPUT... OUTPUT... */
#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L
#endif

#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "prefix_nnapi.h"

enum { TENSOR_COUNT = PREFIX_INPUT_COUNT + PREFIX_OUTPUT_COUNT };

static const prefix_net_tensor *tensor_at(int index) {
    return index < PREFIX_INPUT_COUNT ? prefix_net_input((size_t)index)
                                      : prefix_net_output((size_t)(index - PREFIX_INPUT_COUNT));
}

static void explain(const char *program) {
    fprintf(stderr, "usage: %s weights.bin INPUT... OUTPUT...\n", program);
    for (int i = 0; i < TENSOR_COUNT; i++) {
        fprintf(stderr, "  %s %s: %zu bytes\n", i < PREFIX_INPUT_COUNT ? "input" : "output",
                tensor_at(i)->name, tensor_at(i)->bytes);
    }
}

static bool failed_on(const char *path) {
    perror(path);
    return false;
}

static bool succeeded(int status, const char *what) {
    if (status) fprintf(stderr, "%s: %s (%d)\n", what, prefix_net_status_text(status), status);
    return !status;
}

static bool read_tensor(const char *path, void *data, size_t bytes) {
    FILE *file = fopen(path, "rb");
    if (!file) return failed_on(path);
    const bool fits = fread(data, 1, bytes, file) == bytes && fgetc(file) == EOF;
    fclose(file);
    if (!fits) fprintf(stderr, "%s: this input needs exactly %zu bytes\n", path, bytes);
    return fits;
}

static bool write_tensor(const char *path, const void *data, size_t bytes) {
    FILE *file = fopen(path, "wb");
    if (!file) return failed_on(path);
    const bool is_whole = fwrite(data, 1, bytes, file) == bytes;
    return (!fclose(file) && is_whole) || failed_on(path);
}

static bool create(const char *path, prefix_net **net) {
    struct stat file;
    const int fd = open(path, O_RDONLY);
    if (fd < 0) return failed_on(path);
    const bool ok = fstat(fd, &file) ? failed_on(path)
                                     : succeeded(prefix_net_create(fd, 0, file.st_size, net), path);
    close(fd);
    return ok;
}

int main(int argc, char **argv) {
    if (argc != 2 + TENSOR_COUNT) {
        explain(argv[0]);
        return 2;
    }
    char **paths = argv + 2;
    void *buffers[TENSOR_COUNT] = {NULL};
    prefix_net *net = NULL;

    bool ok = create(argv[1], &net);
    for (int i = 0; ok && i < TENSOR_COUNT; i++) {
        ok = (buffers[i] = malloc(tensor_at(i)->bytes + 1)) || failed_on(paths[i]);
    }
    for (int i = 0; ok && i < PREFIX_INPUT_COUNT; i++) {
        ok = read_tensor(paths[i], buffers[i], tensor_at(i)->bytes);
    }
    ok = ok && succeeded(prefix_net_invoke(net, (const void *const *)buffers,
                                           buffers + PREFIX_INPUT_COUNT), "invoke");
    for (int i = PREFIX_INPUT_COUNT; ok && i < TENSOR_COUNT; i++) {
        ok = write_tensor(paths[i], buffers[i], tensor_at(i)->bytes);
    }

    prefix_net_destroy(net);
    for (int i = 0; i < TENSOR_COUNT; i++) free(buffers[i]);
    return ok ? 0 : 1;
}

/* Runs the compiled model `net` once, from standard input to standard output.
 * Usage: pipe INPUTS BYTES...  with the size of each input, and then of each output. */
#include <stdio.h>
#include <stdlib.h>

#include "net.h"

int main(int argc, char **argv) {
    int inputs = atoi(argv[1]), count = argc - 2;
    char **sizes = argv + 2;
    void *tensors[count];
    for (int i = 0; i < count; i++) {
        size_t bytes = atol(sizes[i]);
        tensors[i] = malloc(bytes + 1);
        if (i < inputs && fread(tensors[i], 1, bytes, stdin) != bytes) return 9;
    }
    net_model *model;
    int status = net_create(&model);
    if (status) return fprintf(stderr, "create: %s\n", net_last_error()), status;
    status = net_run_list(model, tensors, NULL);
    if (status) return fprintf(stderr, "run: %s\n", net_last_error()), status;
    for (int i = inputs; i < count; i++) fwrite(tensors[i], 1, atol(sizes[i]), stdout);
    net_destroy(model);
}

/* Calls the compiled model `net` for as long as standard input has more. Its tensors are of floats.
 *
 * A tensor is its rank, twelve dims and its elements. Each call reads one for each input. It writes
 * its status and how often it allocated, and then its outputs or 512 bytes of its error. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "allocations.h"
#include "net.h"

static size_t count_of(const net_tensor *x) {
    size_t count = 1;
    for (int axis = 0; axis < x->rank; axis++) count *= x->dims[axis];
    return count;
}

/* Its memory ends where its elements do, for the sanitizers to watch. */
static int read_tensor(net_tensor *x) {
    int64_t rank;
    if (!fread(&rank, sizeof rank, 1, stdin) || !fread(x->dims, sizeof x->dims, 1, stdin)) return 0;
    x->rank = rank;
    x->data = count_of(x) ? malloc(count_of(x) * sizeof(float)) : NULL;
    return !x->data || fread(x->data, sizeof(float), count_of(x), stdin) == count_of(x);
}

static void write_tensor(const net_tensor *y) {
    fwrite(&(int64_t){y->rank}, sizeof(int64_t), 1, stdout);
    fwrite(y->dims, sizeof y->dims, 1, stdout);
    fwrite(y->data, sizeof(float), count_of(y), stdout);
}

int main(void) {
    net_model *model;
    if (net_create(&model)) return fprintf(stderr, "%s\n", net_last_error()), 1;
    for (net_tensor inputs[NET_INPUTS], outputs[NET_OUTPUTS]; read_tensor(&inputs[0]);) {
        for (int i = 1; i < NET_INPUTS; i++) read_tensor(&inputs[i]);
        int before = made, status = net_call(model, inputs, outputs);
        fwrite((int64_t[]){status, made - before}, sizeof(int64_t), 2, stdout);
        char error[512] = "";
        if (status) fwrite(strncpy(error, net_last_error(), 511), sizeof error, 1, stdout);
        for (int i = 0; i < NET_OUTPUTS && !status; i++) write_tensor(&outputs[i]);
        for (int i = 0; i < NET_INPUTS; i++) free(inputs[i].data);
    }
    net_destroy(model);
}

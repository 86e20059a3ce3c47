/* Reads lines of text, of any width, with a compiled OCR recogniser: read_line LINE.pgm...
 *
 * Each picture is a binary PGM or PPM of one line, which `convert line.png line.pgm` makes. */
#include <stdio.h>
#include <stdlib.h>

#include "ocr.h"

static const char *const CHARACTERS[] = {
    "", /* the blank, which parts repeated characters */
#include "characters.inc"
    " ",
};

static const int LEAST[] = OCR_X_LEAST, MOST[] = OCR_X_MOST; /* 1, 3, height, width */

typedef struct {
    int width, height, channels;
    unsigned char *pixels;
} picture;

static void stop(const char *why) {
    fprintf(stderr, "read_line: %s\n", why);
    exit(1);
}

static int read_number(FILE *file) {
    int number = 0, first;
    while (fscanf(file, " ") == 0 && (first = getc(file)) == '#')
        if (fscanf(file, "%*[^\n]") == EOF) break;
    if (feof(file) || ungetc(first, file) == EOF || fscanf(file, "%5d", &number) != 1) return 0;
    return number;
}

static picture read_picture(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) stop("cannot open the picture");
    int kind = getc(file) == 'P' ? getc(file) : 0;
    picture p = {.channels = kind == '5' ? 1 : kind == '6' ? 3 : 0};
    p.width = read_number(file);
    p.height = read_number(file);
    if (!p.channels || p.width < 1 || p.height < 1 || read_number(file) != 255 || getc(file) == EOF)
        stop("the picture must be a binary PGM or PPM of 8 bits");
    size_t bytes = (size_t)p.width * p.height * p.channels;
    p.pixels = malloc(bytes);
    if (!p.pixels || fread(p.pixels, 1, bytes, file) != bytes) stop("cannot read the pixels");
    fclose(file);
    return p;
}

/* The mean of the pixels under a box, whose sides need not be whole. */
static float mean(const picture *p, int channel, float left, float top, float across, float down) {
    enum { SAMPLES = 4 };
    float sum = 0;
    for (int i = 0; i < SAMPLES * SAMPLES; i++) {
        size_t x = left + across * (i % SAMPLES + 0.5f) / SAMPLES;
        size_t y = top + down * (i / SAMPLES + 0.5f) / SAMPLES;
        if (x >= (size_t)p->width) x = p->width - 1;
        sum += p->pixels[(y * p->width + x) * p->channels + channel % p->channels];
    }
    return sum / (SAMPLES * SAMPLES);
}

/* The picture at the model's height, as blue, green and red from -1 to 1. */
static ocr_tensor scaled(const picture *p) {
    int height = LEAST[2];
    float down = (float)p->height / height;
    int width = p->width / down < LEAST[3] ? LEAST[3] : p->width / down;
    if (width > MOST[3]) stop("the line is too long for its height");
    float across = (float)p->width / width, *x = malloc(sizeof(float) * 3 * height * width);
    if (!x) stop("no memory for the line");
    for (int c = 0; c < 3; c++)
        for (int row = 0; row < height; row++)
            for (int column = 0; column < width; column++)
                x[(c * height + row) * width + column] =
                    mean(p, 2 - c, column * across, row * down, across, down) / 127.5f - 1;
    return (ocr_tensor){x, 4, {1, 3, height, width}};
}

/* The likeliest character at each position, with repeats merged. */
static void print_text(const ocr_tensor *y) {
    const float *scores = y->data;
    int positions = y->dims[1], characters = y->dims[2];
    for (int position = 0, last = 0; position < positions; position++, scores += characters) {
        int best = 0;
        for (int i = 1; i < characters; i++)
            if (scores[i] > scores[best]) best = i;
        if (best != last) fputs(CHARACTERS[best], stdout);
        last = best;
    }
    putchar('\n');
}

int main(int argc, char **argv) {
    if (argc < 2) stop("name one or more pictures");
    ocr_model *model;
    if (ocr_create(&model)) stop(ocr_last_error());
    for (int i = 1; i < argc; i++) {
        picture line = read_picture(argv[i]);
        ocr_tensor x = scaled(&line), scores;
        if (ocr_call(model, &x, &scores)) stop(ocr_last_error());
        print_text(&scores);
        free(x.data);
        free(line.pixels);
    }
    ocr_destroy(model);
}

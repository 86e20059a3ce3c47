/* Reads one line of text from a picture, with a compiled OCR recogniser: read_line LINE.pgm
 *
 * The picture is a binary PGM or PPM, which `convert line.png line.pgm` makes. */
#include <stdio.h>
#include <stdlib.h>

#include "ocr.h"

static const char *const CHARACTERS[] = {
    "", /* the blank, which parts repeated characters */
#include "characters.inc"
    " ",
};

static const int INPUT[] = OCR_X_SHAPE;             /* 1, 3, height, width */
static const int OUTPUT[] = OCR_FETCH_NAME_0_SHAPE; /* 1, positions, characters */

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

/* The model takes blue, green and red from -1 to 1, and zeros to the right of the line. */
static void fit(const picture *p, float *x) {
    int height = INPUT[2], width = INPUT[3];
    float down = (float)p->height / height, across = (float)p->width / width;
    if (across < down) across = down;
    for (int c = 0; c < 3; c++)
        for (int row = 0; row < height; row++)
            for (int column = 0; column < width && column * across < p->width; column++)
                x[(c * height + row) * width + column] =
                    mean(p, 2 - c, column * across, row * down, across, down) / 127.5f - 1;
}

/* The likeliest character at each position, with repeats merged. */
static void print_text(const float *scores) {
    for (int position = 0, last = 0; position < OUTPUT[1]; position++, scores += OUTPUT[2]) {
        int best = 0;
        for (int i = 1; i < OUTPUT[2]; i++)
            if (scores[i] > scores[best]) best = i;
        if (best != last) fputs(CHARACTERS[best], stdout);
        last = best;
    }
    putchar('\n');
}

int main(int argc, char **argv) {
    static float x[OCR_X_COUNT], scores[OCR_FETCH_NAME_0_COUNT];
    if (argc != 2) stop("name one picture");
    picture line = read_picture(argv[1]);
    fit(&line, x);
    free(line.pixels);

    ocr_model *model;
    if (ocr_create(&model) || ocr_run(model, x, scores)) stop(ocr_last_error());
    ocr_destroy(model);
    print_text(scores);
}

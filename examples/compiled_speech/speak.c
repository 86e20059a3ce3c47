/* Speaks phonemes of any length with a compiled Piper voice: speak OUT.wav [SEED] < PHONEMES
 *
 * The phonemes are IPA in UTF-8, which `espeak-ng -q --ipa TEXT` prints. With no seed, each run
 * sounds a little different. */
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <wchar.h>

#include "settings.h"
#include "voice.h"

static const struct {
    wint_t character;
    int id;
} KNOWN[] = {PHONEMES};

static const int MOST[] = VOICE_INPUT_MOST; /* 1, ids */

typedef struct {
    voice_model *model;
    FILE *file;
    int64_t samples;
    int64_t *ids, count; /* of the sentence so far */
} speaker;

static void stop(const char *why) {
    fprintf(stderr, "speak: %s\n", why);
    exit(1);
}

/* -1 if the voice does not know it. */
static int id_of(wint_t character) {
    for (size_t i = 0; i < sizeof KNOWN / sizeof *KNOWN; i++)
        if (KNOWN[i].character == character) return KNOWN[i].id;
    return -1;
}

/* A sentence starts with ^ and ends with $, and _ follows all but that. */
static void add(speaker *s, wint_t character) {
    s->ids[s->count++] = id_of(character);
    if (character != '$') s->ids[s->count++] = id_of('_');
}

/* One channel of 16 bits. */
static void write_header(const speaker *s) {
    uint32_t bytes = 2 * s->samples;
    struct {
        char riff[4];
        uint32_t size;
        char wave[4], fmt[4];
        uint32_t format_size;
        uint16_t encoding, channels;
        uint32_t rate, byte_rate;
        uint16_t frame_bytes, bits;
        char data[4];
        uint32_t bytes;
    } header = {"RIFF", 36 + bytes, "WAVE", "fmt ", 16, 1, 1, RATE, 2 * RATE, 2, 16, "data", bytes};
    if (fseek(s->file, 0, SEEK_SET)) stop("cannot seek in the WAV file");
    fwrite(&header, sizeof header, 1, s->file);
}

static void say_sentence(speaker *s) {
    if (!s->count) return;
    add(s, '$');
    float scales[] = {SCALES};
    voice_tensor inputs[] = {{s->ids, 2, {1, s->count}}, {&s->count, 1, {1}}, {scales, 1, {3}}};
    voice_tensor sound;
    if (voice_call(s->model, inputs, &sound)) stop(voice_last_error());
    int64_t length = 1;
    for (int axis = 0; axis < sound.rank; axis++) length *= sound.dims[axis];
    if ((s->samples += length) > INT32_MAX - 18) stop("a WAV file cannot hold so much");
    for (const float *x = sound.data; length--; x++)
        fwrite(&(int16_t){lrintf(32767 * fmaxf(-1, fminf(*x, 1)))}, 2, 1, s->file);
    s->count = 0;
}

/* A sentence that is too long for the model is cut at a space if it can be, and else anywhere. */
static void take(speaker *s, wint_t character) {
    if (character == '\r') return;
    if (character == '\n' || (character == ' ' && (!s->count || s->count > MOST[1] / 2)))
        return say_sentence(s);
    if (id_of(character) < 0 || character == '$') {
        fprintf(stderr, "speak: the voice has no phoneme U+%04X\n", (unsigned)character);
        return;
    }
    if (!s->count) add(s, '^');
    add(s, character);
    if (wcschr(L".!?", character) || s->count + 3 > MOST[1]) say_sentence(s);
}

int main(int argc, char **argv) {
    if (argc < 2 || argc > 3) stop("usage: speak OUT.wav [SEED] < PHONEMES");
    if (!setlocale(LC_CTYPE, "C.UTF-8")) stop("the locale C.UTF-8 is missing");
    speaker s = {.file = fopen(argv[1], "wb"), .ids = malloc(MOST[1] * sizeof *s.ids)};
    if (!s.file || !s.ids) stop("cannot open the WAV file");
    if (voice_create(&s.model)) stop(voice_last_error());
    if (argc == 3) voice_seed(s.model, strtoull(argv[2], NULL, 10));
    write_header(&s);
    for (wint_t character; (character = getwchar()) != WEOF;) take(&s, character);
    if (!feof(stdin)) stop("the phonemes are not UTF-8");
    say_sentence(&s);
    write_header(&s);
    if (ferror(s.file) || fclose(s.file)) stop("cannot write the WAV file");
    printf("%s: %.1f seconds\n", argv[1], (double)s.samples / RATE);
    voice_destroy(s.model);
    free(s.ids);
}

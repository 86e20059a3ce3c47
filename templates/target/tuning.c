/* A tuning file reads, with spaces and letter case free:
 *
 *     drupe-tuning 1
 *     cpu NAME                                          (again for each CPU)
 *     KEY: vectors 4, pixels 96, channels 256           # a comment
 *     end
 */
#include "target/tuning.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "target/target.h"

enum { LONGEST_LINE = 1024, LARGEST_FILE = 16 << 20 };

typedef struct {
    uint64_t key; /* a hash: a collision costs only speed, as every blocking is right */
    tuning choice;
} entry;

typedef struct {
    entry *entries;
    size_t count;
} table;

static table in_use;

typedef struct {
    char chars[LONGEST_LINE];
    bool too_long;
} squeezed;

/* Text in lower case, without its spaces and its comment. */
static squeezed squeeze(const char *from, size_t length) {
    squeezed line = {0};
    size_t kept = 0;
    for (size_t i = 0; i < length && from[i] != '#' && !line.too_long; i++) {
        if (from[i] == ' ' || from[i] == '\t') continue;
        if (i + 1 < length && !memcmp(from + i, "\xc2\xa0", 2)) i++; /* a no-break space */
        else if (kept == LONGEST_LINE - 1) line.too_long = true;
        else line.chars[kept++] = from[i] >= 'A' && from[i] <= 'Z' ? from[i] - 'A' + 'a' : from[i];
    }
    return line;
}

static uint64_t hash(const char *from, size_t length) {
    uint64_t sum = 0xcbf29ce484222325; /* FNV-1a */
    for (size_t i = 0; i < length; i++) sum = (sum ^ (unsigned char)from[i]) * 0x100000001b3;
    return sum;
}

/* Moves past `word` if it comes next. */
static bool skip(const char **at, const char *word) {
    bool found = !strncmp(*at, word, strlen(word));
    if (found) *at += strlen(word);
    return found;
}

static bool read_number(const char **at, const char *name, int64_t most, int64_t *number) {
    if (!skip(at, name)) return false;
    size_t digits = strspn(*at, "0123456789");
    *number = strtoll(*at, NULL, 10);
    *at += digits;
    skip(at, ",");
    return digits && *number <= most;
}

static drupe_status read_entry(const char *line, size_t number, entry *read) {
    const char *at = line, *colon = strrchr(line, ':');
    REQUIRE(colon && (skip(&at, "portable") || skip(&at, "avx2") || skip(&at, "avx512")),
            "line %zu: expected 'cpu NAME', 'end', or an instruction set, a primitive and a colon",
            number);
    read->key = hash(line, colon - line);
    tuning *choice = &read->choice;
    at = colon + 1;
    REQUIRE(read_number(&at, "vectors", TUNING_VECTORS, &choice->vectors) &&
                read_number(&at, "pixels", TUNING_PIXELS, &choice->pixels) &&
                read_number(&at, "channels", TUNING_CHANNELS, &choice->channels) && !*at &&
                choice->channels % TUNING_CHANNEL_STEP == 0,
            "line %zu: expected 'vectors V, pixels P, channels C' after the colon, with V up to "
            "%d, P up to %d, and C a multiple of %d up to %d",
            number, TUNING_VECTORS, TUNING_PIXELS, TUNING_CHANNEL_STEP, TUNING_CHANNELS);
    return DRUPE_OK;
}

/* `found` has room for an entry for each colon. */
static drupe_status parse(const char *at, const char *cpu, table *found) {
    const squeezed own = squeeze(cpu, strlen(cpu));
    enum { HEAD, NO_CPU, OTHER_CPU, OWN_CPU, END } place = HEAD;
    bool has_own_cpu = false;
    size_t number = 0;
    skip(&at, "\xef\xbb\xbf"); /* a byte order mark */
    while (*at) {
        size_t length = strcspn(at, "\r\n");
        const squeezed line = squeeze(at, length);
        const char *rest = line.chars;
        at += length, number++;
        if (!skip(&at, "\r\n") && *at) at++;
        if (!*rest) continue;

        REQUIRE(!line.too_long, "line %zu: it is too long", number);
        REQUIRE(place != END, "line %zu: it comes after 'end'", number);
        if (place == HEAD) {
            REQUIRE(skip(&rest, "drupe-tuning"), "line %zu: expected 'drupe-tuning 1', in UTF-8",
                    number);
            REQUIRE(!strcmp(rest, "1"), "line %zu: only version 1 of the format is known", number);
            place = NO_CPU;
        } else if (skip(&rest, "cpu")) {
            place = strcmp(rest, own.chars) ? OTHER_CPU : OWN_CPU;
            has_own_cpu |= place == OWN_CPU;
        } else if (!strcmp(rest, "end")) {
            place = END;
        } else {
            REQUIRE(place != NO_CPU, "line %zu: expected 'cpu NAME'", number);
            TRY(read_entry(rest, number, &found->entries[found->count]));
            found->count += place == OWN_CPU;
        }
    }
    REQUIRE(place == END, "line %zu: the text stops with no 'end'", number ? number : 1);
    if (!has_own_cpu) return fail(DRUPE_UNSUPPORTED, "it was tuned on another CPU than %s", cpu);
    return DRUPE_OK;
}

static drupe_status use_tuning(const char *content, const char *cpu) {
    table fresh = {0};
    if (content) {
        size_t room = 1;
        for (const char *at = content; *at; at++) room += *at == ':';
        fresh.entries = calloc(room, sizeof(entry));
        if (!fresh.entries) return fail(DRUPE_OUT_OF_MEMORY, "no memory for %zu tunings", room);
        drupe_status status = parse(content, cpu, &fresh);
        if (status != DRUPE_OK) {
            free(fresh.entries);
            return status;
        }
    }
    free(in_use.entries);
    in_use = fresh;
    return DRUPE_OK;
}

static drupe_status use_file(FILE *file, char *content, const char *cpu) {
    size_t length = fread(content, 1, LARGEST_FILE + 1, file);
    REQUIRE(!ferror(file), "%s", strerror(errno));
    REQUIRE(length <= LARGEST_FILE, "it is larger than %d MiB", LARGEST_FILE >> 20);
    /* A NUL would hide what follows it; this spoils its line instead. */
    for (size_t i = 0; i < length; i++)
        if (!content[i]) content[i] = '\x7f';
    content[length] = 0;
    return use_tuning(content, cpu);
}

void load_tuning(const char *cpu) {
    use_tuning(NULL, cpu);
    const char *path = getenv("DRUPE_TUNING");
    if (!path || !*path) return;
    FILE *file = fopen(path, "rbe");
    char *content = file ? malloc(LARGEST_FILE + 1) : NULL; /* only the pages read are mapped */
    const char *trouble = !content                                   ? strerror(errno)
                          : use_file(file, content, cpu) != DRUPE_OK ? drupe_last_error()
                                                                     : NULL;
    if (trouble) fprintf(stderr, "drupe: DRUPE_TUNING %s: %s; the defaults apply\n", path, trouble);
    free(content);
    if (file) fclose(file);
}

drupe_status drupe_set_tuning(const char *content) {
    return use_tuning(content, this_target()->cpu);
}

bool has_tunings(void) { return in_use.count; }

tuning find_tuning(const char *key) {
    const squeezed line = squeeze(key, strlen(key));
    const uint64_t wanted = hash(line.chars, strlen(line.chars));
    for (size_t i = in_use.count; i-- > 0;) /* the last line wins */
        if (in_use.entries[i].key == wanted) return in_use.entries[i].choice;
    return (tuning){0};
}

/* Format tags: reading them, and finding the tag of a layout. */
#include <inttypes.h>
#include <string.h>

#include "tensor/fixed.h"
#include "tensor/winograd.h"

static const char LETTERS[] = "abcdefghijkl";

/* Other names for the axes, in logical order. An alias is a tag written in one of these. */
static const char *const ALPHABETS[] = {
    "x",    "nc",    "ncw",    "nchw", "ncdhw", "oi",   "oiw",   "oihw", "oidhw", "goi",
    "goiw", "goihw", "goidhw", "tn",   "tnc",   "ldnc", "ldigo", "ldio", "ldgo",
};

/* <ctype.h> would depend on the host's locale. */
static bool is_digit(char c) { return c >= '0' && c <= '9'; }
static bool is_capital(char c) { return c >= 'A' && c <= 'Z'; }

static int axis_of(const char *alphabet, int ndims, char letter) {
    const char *found = memchr(alphabet, is_capital(letter) ? letter - 'A' + 'a' : letter, ndims);
    return found ? (int)(found - alphabet) : -1;
}

/* Whether the tag starts with each of the alphabet's first `ndims` letters once. */
static bool permutes(const char *tag, const char *alphabet, int ndims) {
    unsigned seen = 0;
    for (int i = 0; i < ndims; i++) {
        int axis = axis_of(alphabet, ndims, tag[i]);
        if (axis < 0 || seen >> axis & 1) return false;
        seen |= 1u << axis;
    }
    return true;
}

static const char *alphabet_of(const char *tag, size_t length) {
    if (length == 0 || length > DRUPE_MAX_DIMS) return NULL;
    if (permutes(tag, LETTERS, (int)length)) return LETTERS;
    for (size_t i = 0; i < sizeof ALPHABETS / sizeof *ALPHABETS; i++)
        if (strlen(ALPHABETS[i]) == length && permutes(tag, ALPHABETS[i], (int)length))
            return ALPHABETS[i];
    return NULL;
}

#define BAD_TAG "%s: format '%.60s' "

drupe_status parse_tag(const char *tag, const char *name, drupe_md *md, int *order) {
    size_t length = strcspn(tag, "0123456789");
    const char *alphabet = alphabet_of(tag, length);
    REQUIRE(alphabet,
            BAD_TAG "is unknown. Use 'any', letters such as 'acdb' or 'aBcd8b', or an alias such "
                    "as 'nchw', 'nhwc', 'nChw8c', 'oihw', 'hwio', 'tnc' or 'ldigo'",
            name, tag);
    REQUIRE((int)length == md->ndims, BAD_TAG "has %d axes, but dims has %d", name, tag,
            (int)length, md->ndims);

    unsigned blocked = 0;
    md->block_count = 0;
    for (const char *next = tag + length; *next; next++) {
        int64_t size = 0;
        while (is_digit(*next) && size <= MAX_EXTENT) size = size * 10 + (*next++ - '0');
        REQUIRE(size >= 1 && size <= MAX_EXTENT, BAD_TAG "needs a size of 1 to 2^40 for each block",
                name, tag);
        int axis = is_capital(*next) ? -1 : axis_of(alphabet, md->ndims, *next);
        REQUIRE(axis >= 0, BAD_TAG "needs the small letter of an axis after %" PRId64, name, tag,
                size);
        REQUIRE(md->block_count < DRUPE_MAX_DIMS, BAD_TAG "has too many blocks; the limit is %d",
                name, tag, DRUPE_MAX_DIMS);
        md->blocks[md->block_count].axis = axis;
        md->blocks[md->block_count++].size = size;
        blocked |= 1u << axis;
    }
    for (int i = 0; i < md->ndims; i++) {
        order[i] = axis_of(alphabet, md->ndims, tag[i]);
        REQUIRE(is_capital(tag[i]) == (blocked >> order[i] & 1),
                BAD_TAG "has '%c' in the wrong case: the axes with a block are capitals and the "
                        "others small, as in 'nchw' and 'nChw8c'",
                name, tag, tag[i]);
    }
    return DRUPE_OK;
}

/* Whether the layout is dense tiles in that order of axes. */
static bool has_order(const drupe_md *md, const int *order) {
    drupe_md dense = *md;
    return md_lay_out(&dense, "a tensor", order) == DRUPE_OK && md_equal(md, &dense);
}

/* Axes of size 1 fit anywhere, so the two usual orders are tried before that of the strides. */
static bool find_order(const drupe_md *md, int *order) {
    int last = md->ndims - 1;
    for (int i = 0; i <= last; i++) order[i] = i;
    if (has_order(md, order)) return true;
    for (int i = 1; i <= last; i++) order[i] = i == last ? 1 : i + 1;
    if (has_order(md, order)) return true;
    for (int axis = 0; axis <= last; axis++) {
        int i = axis;
        for (; i > 0 && md->strides[order[i - 1]] < md->strides[axis]; i--) order[i] = order[i - 1];
        order[i] = axis;
    }
    return has_order(md, order);
}

static void write_tag(const drupe_md *md, const int *order, text *out) {
    unsigned blocked = 0;
    for (int b = 0; b < md->block_count; b++) blocked |= 1u << md->blocks[b].axis;
    for (int i = 0; i < md->ndims; i++)
        text_add(out, "%c", (blocked >> order[i] & 1 ? 'A' : 'a') + order[i]);
    for (int b = 0; b < md->block_count; b++)
        text_add(out, "%" PRId64 "%c", md->blocks[b].size, LETTERS[md->blocks[b].axis]);
}

/* Returns false, with nothing written, for strides that no tag gives. */
static bool write_format(const drupe_md *md, text *out) {
    int order[DRUPE_MAX_DIMS];
    if (md->kind == MD_ANY) text_add(out, "any");
    else if (md->kind == MD_WINOGRAD) winograd_format(md->winograd, out);
    else if (md->kind == MD_FIXED) fixed_format(md->fixed, out);
    else if (md->tag[0] && md_matches(md, md->tag)) text_add(out, "%s", md->tag);
    else if (find_order(md, order)) write_tag(md, order, out);
    else return false;
    return true;
}

void md_format(const drupe_md *md, text *out) {
    if (!write_format(md, out)) text_add(out, "strided");
}

static void write_tuple(const int64_t *values, int count, text *out) {
    for (int i = 0; i < count; i++) text_add(out, "%s%" PRId64, i ? ", " : "(", values[i]);
    text_add(out, count == 1 ? ",)" : ")");
}

void md_describe(const drupe_md *md, text *out) {
    text_add(out, "%s ", dtype_name(md->dtype));
    write_tuple(md->dims, md->ndims, out);
    text_add(out, " ");
    if (write_format(md, out)) return;
    text_add(out, "with strides ");
    write_tuple(md->strides, md->ndims, out);
}

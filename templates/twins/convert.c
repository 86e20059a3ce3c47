/* The portable twin of the conversions. */
#include "base/elements.h"
#include "target/kernels.h"

void convert_twin(const convert_args *a, int lanes, int from, int to) {
    (void)lanes;
    int zero_point = from == DRUPE_I8 || from == DRUPE_U8 ? a->zero_point : 0;
    for (int64_t r = 0; r < a->rows; r++) {
        const char *source = (const char *)a->from + r * a->from_row;
        void *target = (char *)a->to + r * a->to_row;
        for (int64_t j = 0; j < a->length; j++) {
            float value = read_element(source, j, from);
            if (to == CONVERT_SHIFTED) ((uint8_t *)target)[j] = (uint8_t)(value + 128);
            else if (to == CONVERT_I16) ((int16_t *)target)[j] = (int16_t)(value - zero_point);
            else write_element(target, j, to, zero_point ? value - zero_point : value);
        }
    }
}

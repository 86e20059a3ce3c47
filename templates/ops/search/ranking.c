#include "ops/search/ranking.h"

enum { FEW = 40 }; /* up to so many, an insertion sort beats the radix sort */

void sort_ranked(ranked *list, ranked *spare, int64_t count) {
    if (count <= FEW) {
        for (int64_t i = 1; i < count; i++) insert_ranked(list, i, list[i]);
        return;
    }
    uint64_t varying = 0;
    for (int64_t i = 1; i < count; i++) varying |= list[i].key ^ list[0].key;
    ranked *from = list, *to = spare;
    for (int shift = 0; shift < 64; shift += 8) {
        if (!(varying >> shift & 255)) continue;
        int64_t places[256] = {0};
        for (int64_t i = 0; i < count; i++) places[from[i].key >> shift & 255]++;
        for (int64_t byte = 0, total = 0; byte < 256; byte++) {
            int64_t here = places[byte];
            places[byte] = total, total += here;
        }
        for (int64_t i = 0; i < count; i++) to[places[from[i].key >> shift & 255]++] = from[i];
        ranked *sorted = to;
        to = from, from = sorted;
    }
    if (from != list) memcpy(list, from, count * sizeof *list);
}

/* Blockings that `drupe tune` measured, to use in place of the planner's. */
#pragma once
#include "base/base.h"

/* Limits, which keep scratch bounded whatever a file says. */
enum { TUNING_VECTORS = 4, TUNING_PIXELS = 2048, TUNING_CHANNELS = 2048, TUNING_CHANNEL_STEP = 16 };

/* 0 leaves a choice to the planner. */
typedef struct {
    int64_t vectors, pixels, channels;
} tuning;

static inline bool is_tuned(tuning choice) {
    return choice.vectors || choice.pixels || choice.channels;
}

bool has_tunings(void);

/* By drupe_tuning_key's text. */
tuning find_tuning(const char *key);

/* Reads the file that DRUPE_TUNING names. What is wrong with it is printed, and stops nothing. */
void load_tuning(const char *cpu);

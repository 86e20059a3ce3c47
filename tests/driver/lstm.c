#include "harness.h"
void test_lstm(void) {}

/* Measures how long the calling thread was ready to run while something else had its core. */
#pragma once

/* Ends one interval of measurement and starts the next. It takes two system calls. */
void preemption_sample(void);

/* The seconds that have not been reported yet. It samples if the interval is long enough. */
double preemption_report(double now);

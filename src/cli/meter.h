/* Shows the progress of long work on standard error.
 *
 * A message is "step" or "step: detail". A terminal gets one line for each step, which is rewritten as the
 * detail changes; a log gets each step, and its detail now and then. */
#pragma once

#include "base/progress.h"

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    int64_t started_us, shown_us;
    char *message; /* the last one; NULL while nothing has been shown */
    bool in_place;
} Meter;

Meter meter_start(void);
void meter_show(Meter *meter, const char *message);
/* It borrows the meter. */
Progress meter_progress(Meter *meter);
/* Ends the line. The meter can be used again. */
void meter_clear(Meter *meter);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Meter, meter_clear)

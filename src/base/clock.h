/* Clocks, and times and durations as text. */
#pragma once

#include "base/error.h"

#include <stdint.h>

#define MS_PER_SECOND INT64_C(1000)
#define MS_PER_MINUTE (60 * MS_PER_SECOND)
#define MS_PER_HOUR (60 * MS_PER_MINUTE)
#define MS_PER_DAY (24 * MS_PER_HOUR)
#define US_PER_MS INT64_C(1000)
#define US_PER_SECOND INT64_C(1000000)

/* For deadlines and intervals. */
int64_t clock_monotonic_us(void);
/* Like the monotonic clock, but it also counts time that the host spent asleep. For leases. */
int64_t clock_boot_us(void);
/* Since the Unix epoch. For what is stored or shown. */
int64_t clock_wall_us(void);

typedef struct {
    char text[40];
} TimeText;

/* RFC 3339 in UTC, with microseconds. */
TimeText time_format(int64_t wall_us);

/* A decimal number and one of s, m, h, d, up to 100 years. Fails with INVALID. */
bool duration_parse(const char *text, int64_t *duration_ms, GError **error);
/* In the largest unit that divides it: "90s", "6h", "0.25s". */
TimeText duration_format(int64_t duration_ms);

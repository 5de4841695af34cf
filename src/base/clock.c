#include "base/clock.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>

#define DURATION_MAX_MS (36500 * MS_PER_DAY)

static const struct {
    char suffix;
    int64_t ms;
} units[] = { { 'd', MS_PER_DAY }, { 'h', MS_PER_HOUR }, { 'm', MS_PER_MINUTE }, { 's', MS_PER_SECOND } };

static int64_t read_us(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * US_PER_SECOND + now.tv_nsec / 1000;
}

int64_t clock_monotonic_us(void)
{
    return read_us(CLOCK_MONOTONIC);
}

int64_t clock_boot_us(void)
{
    return read_us(CLOCK_BOOTTIME);
}

int64_t clock_wall_us(void)
{
    return read_us(CLOCK_REALTIME);
}

TimeText time_format(int64_t wall_us)
{
    /* A guest can report any time; RFC 3339 has four digits for the year. */
    const int64_t last_us = INT64_C(253402300799) * US_PER_SECOND;
    wall_us = CLAMP(wall_us, 0, last_us);

    time_t seconds = wall_us / US_PER_SECOND;
    struct tm parts;
    gmtime_r(&seconds, &parts);
    TimeText out;
    size_t used = strftime(out.text, sizeof out.text, "%Y-%m-%dT%H:%M:%S", &parts);
    g_snprintf(out.text + used, sizeof out.text - used, ".%06dZ", (int)(wall_us % US_PER_SECOND));
    return out;
}

bool duration_parse(const char *text, int64_t *duration_ms, GError **error)
{
    size_t whole = strspn(text, "0123456789");
    size_t fraction = text[whole] == '.' ? strspn(text + whole + 1, "0123456789") : 0;
    const char *suffix = text + whole + (fraction ? fraction + 1 : 0);

    for (size_t i = 0; whole && i < G_N_ELEMENTS(units); i++) {
        if (suffix[0] != units[i].suffix || suffix[1])
            continue;
        double ms = g_ascii_strtod(text, NULL) * (double)units[i].ms;
        if (ms > (double)DURATION_MAX_MS)
            return fail(error, BERTH_ERROR_INVALID, "\"%.40s\" is longer than the limit of 36500d", text);
        /* Zero often means "off", so a tiny duration must not round to it. */
        *duration_ms = ms > 0 && ms < 1 ? 1 : (int64_t)(ms + 0.001);
        return true;
    }
    return fail(error, BERTH_ERROR_INVALID,
                "\"%.40s\" is not a duration; write a number and one of s, m, h, d, such as 90s or 1.5h",
                text);
}

TimeText duration_format(int64_t duration_ms)
{
    TimeText out;
    for (size_t i = 0; duration_ms && i < G_N_ELEMENTS(units); i++) {
        if (duration_ms % units[i].ms == 0) {
            g_snprintf(out.text, sizeof out.text, "%" PRId64 "%c", duration_ms / units[i].ms,
                       units[i].suffix);
            return out;
        }
    }
    g_snprintf(out.text, sizeof out.text, "%.15gs", (double)duration_ms / MS_PER_SECOND);
    return out;
}

#include "cli/meter.h"

#include "base/clock.h"
#include "base/text.h"
#include "cli/terminal.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define LOG_INTERVAL_US (10 * US_PER_SECOND)
#define ERASE_TO_END "\033[K"

Meter meter_start(void)
{
    return (Meter){
        .started_us = clock_monotonic_us(),
        .in_place = isatty(STDERR_FILENO) && g_strcmp0(g_getenv("TERM"), "dumb") != 0,
    };
}

static size_t step_length(const char *message)
{
    const char *detail = g_strrstr(message, ": ");
    return detail ? (size_t)(detail - message) : strlen(message);
}

static bool same_step(const char *a, const char *b)
{
    return step_length(a) == step_length(b) && memcmp(a, b, step_length(a)) == 0;
}

void meter_show(Meter *meter, const char *message)
{
    int64_t now_us = clock_monotonic_us();
    bool new_step = !meter->message || !same_step(meter->message, message);
    bool new_second =
        (now_us - meter->started_us) / US_PER_SECOND != (meter->shown_us - meter->started_us) / US_PER_SECOND;
    bool due = meter->in_place ? new_second || g_strcmp0(meter->message, message) != 0
                               : now_us - meter->shown_us >= LOG_INTERVAL_US;
    if (!new_step && !due)
        return;
    if (new_step)
        meter_clear(meter);
    g_free(meter->message);
    meter->message = g_strdup(message);
    meter->shown_us = now_us;

    int seconds = (int)((now_us - meter->started_us) / US_PER_SECOND);
    g_autofree char *printable = text_printable(message);
    g_autofree char *line = g_strdup_printf("[%d:%02d] %s", seconds / 60, seconds % 60, printable);
    if (!meter->in_place) {
        fprintf(stderr, "%s\n", line);
        return;
    }
    /* A line that wraps cannot be rewritten. */
    g_autofree char *fitted = g_utf8_substring(line, 0, MIN(g_utf8_strlen(line, -1), window_size().cols - 1));
    fprintf(stderr, "\r%s" ERASE_TO_END, fitted);
}

static void report(void *data, const char *message)
{
    meter_show(data, message);
}

Progress meter_progress(Meter *meter)
{
    return (Progress){ .report = report, .data = meter };
}

void meter_clear(Meter *meter)
{
    if (meter->in_place && meter->message)
        fputc('\n', stderr);
    g_clear_pointer(&meter->message, g_free);
}

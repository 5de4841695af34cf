#include "base/log.h"

#include "base/io.h"
#include "base/text.h"

#include <string.h>
#include <unistd.h>

static _Atomic LogLevel threshold = LOG_LEVEL_INFO;

void log_set_level(LogLevel level)
{
    threshold = level;
}

void log_write(LogLevel level, const char *format, ...)
{
    static const char *const names[] = { "debug", "info", "warning", "error" };
    if (level < threshold)
        return;

    va_list args;
    va_start(args, format);
    g_autofree char *raw = g_strdup_vprintf(format, args);
    va_end(args);

    g_autofree char *message = text_printable(raw);
    g_autofree char *line =
        g_strdup_printf("%s %-7s %s\n", time_format(clock_wall_us()).text, names[level], message);
    io_write_all(ctx_background(), STDERR_FILENO, line, strlen(line), NULL);
}

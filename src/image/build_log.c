#include "image/build_log.h"

#include <glib.h>
#include <string.h>

#define STEP_PREFIX "step: "
#define REPORTS_PER_COUNT 5

static char *count_package(const BuildLog *log, uint64_t *count, const char *activity)
{
    if (*count >= log->packages)
        return NULL;
    uint64_t done = ++*count;
    if (done * REPORTS_PER_COUNT / log->packages == (done - 1) * REPORTS_PER_COUNT / log->packages)
        return NULL;
    return g_strdup_printf("%s packages: %" G_GUINT64_FORMAT " of %" G_GUINT64_FORMAT, activity, done,
                           log->packages);
}

char *build_log_read(BuildLog *log, const char *line)
{
    static const char upgraded[] = " upgraded, ";

    if (g_str_has_prefix(line, STEP_PREFIX)) {
        *log = (BuildLog){ 0 };
        return g_strdup(line + strlen(STEP_PREFIX));
    }
    if (g_str_has_prefix(line, "I: extracting archives"))
        return g_strdup("installing Debian's essential packages");
    if (g_str_has_prefix(line, "I: installing remaining packages"))
        log->counting = true;
    if (!log->counting)
        return NULL;

    /* "0 upgraded, 412 newly installed, ..." */
    if (g_ascii_isdigit(*line) && strstr(line, upgraded))
        log->packages = (uint32_t)g_ascii_strtoull(strstr(line, upgraded) + strlen(upgraded), NULL, 10);
    if (g_str_has_prefix(line, "Get:"))
        return count_package(log, &log->fetched, "downloading");
    if (g_str_has_prefix(line, "Unpacking "))
        return count_package(log, &log->unpacked, "unpacking");
    if (g_str_has_prefix(line, "Setting up "))
        return count_package(log, &log->configured, "configuring");
    return NULL;
}

/* An image's or a registry's own words, made fit for an error's message. */
#pragma once

#include "base/text.h"

#define QUOTE_SOURCE_BYTES 200

typedef struct {
    char text[4 * QUOTE_SOURCE_BYTES + 8];
} Quote;

/* Printable, cut short, and in double quotes. Use it as `quote(name).text`. */
static inline Quote quote(const char *text)
{
    g_autofree char *start = g_strndup(text, QUOTE_SOURCE_BYTES);
    g_autofree char *shown = text_printable(start);
    Quote quoted;
    g_snprintf(quoted.text, sizeof quoted.text, "\"%s%s\"", shown, g_str_equal(start, text) ? "" : "...");
    return quoted;
}

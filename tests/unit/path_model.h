/* An origin that reads a path as loosely as any does, for the tests of path rules. */
#pragma once

#include "gateway/request_path.h"

#include <string.h>

/* It decodes up to `layers` times, takes "\" for "/", drops what follows a ";", and resolves dot segments. */
static inline char *path_model_resolve(const char *path, int layers)
{
    g_autofree char *text = g_strdup(path);
    for (char *decoded; layers-- > 0 && (decoded = g_uri_unescape_string(text, NULL));) {
        g_free(text);
        text = decoded;
    }
    g_auto(GStrv) segments = g_strsplit_set(text, "/\\", -1);
    GString *resolved = g_string_new(NULL);
    for (char **segment = segments; *segment; segment++) {
        *strchrnul(*segment, ';') = '\0';
        if (strcmp(*segment, "..") == 0 && resolved->len > 0)
            g_string_truncate(resolved, (size_t)(strrchr(resolved->str, '/') - resolved->str));
        else if (**segment && strcmp(*segment, ".") != 0)
            g_string_append_printf(resolved, "/%s", *segment);
    }
    return g_string_free(g_string_append_c(resolved, '/'), FALSE);
}

/* Whether the rules put it within "/a/b". If they do, so must the origin. */
static inline bool path_model_check(const char *path)
{
    if (!request_path_check(path, NULL) || request_path_match("/a/b", path) != PATH_WITHIN)
        return false;
    for (int layers = 1; layers <= 3; layers++) {
        g_autofree char *resolved = path_model_resolve(path, layers);
        g_assert_true(g_str_has_prefix(resolved, "/a/b/"));
    }
    return true;
}

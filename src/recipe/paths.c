#include "recipe/paths.h"

#include <fnmatch.h>
#include <string.h>

char *path_clean(const char *directory, const char *path)
{
    g_autofree char *whole = g_strconcat(*path == '/' ? "" : directory, "/", path, NULL);
    GString *clean = g_string_new(NULL);
    for (const char *part = whole; *(part += strspn(part, "/"));) {
        size_t size = strcspn(part, "/");
        if (size == 2 && g_str_has_prefix(part, "..")) {
            const char *slash = strrchr(clean->str, '/');
            g_string_truncate(clean, slash ? (size_t)(slash - clean->str) : 0);
        } else if (size != 1 || *part != '.') {
            g_string_append_len(g_string_append(clean, clean->len ? "/" : ""), part, (gssize)size);
        }
        part += size;
    }
    return g_string_free(clean, FALSE);
}

char *path_join(const char *first, const char *second)
{
    return g_strconcat(first, *first && *second ? "/" : "", second, NULL);
}

bool pattern_has_wildcard(const char *pattern)
{
    return strpbrk(pattern, "*?[") != NULL;
}

bool pattern_matches_part(const char *pattern, const char *name)
{
    return g_str_equal(pattern, name) || fnmatch(pattern, name, 0) == 0;
}

static char *take_part(const char **path)
{
    size_t size = strcspn(*path, "/");
    char *part = g_strndup(*path, size);
    *path += size + ((*path)[size] == '/');
    return part;
}

const char *pattern_match(const char *pattern, const char *path)
{
    while (*pattern) {
        if (!*path)
            return NULL;
        g_autofree char *wanted = take_part(&pattern), *name = take_part(&path);
        if (!pattern_matches_part(wanted, name))
            return NULL;
    }
    return path;
}

#include "gateway/request_path.h"

#include "http/url.h"

#include <string.h>

static bool is_escape(const char *text)
{
    return text[0] == '%' && g_ascii_isxdigit(text[1]) && g_ascii_isxdigit(text[2]);
}

/* Some servers drop what follows a ";", and spaces at the end. */
static bool is_dot_segment(const char *segment)
{
    size_t size = strcspn(segment, "/;?#");
    return segment[0] == '.' && strspn(segment, ". ") >= size && strncmp(segment, "...", 3) != 0;
}

static const char *find_fault(const char *decoded)
{
    if (decoded[0] != '/')
        return "does not start with \"/\"";
    /* Overlong forms of "." and "/" have fooled servers. */
    if (!g_utf8_validate(decoded, -1, NULL))
        return "is not UTF-8";
    for (const char *c = decoded; *c; c++) {
        if (is_escape(c) || (c[0] == '%' && g_ascii_tolower(c[1]) == 'u' && g_ascii_isxdigit(c[2])))
            return "is percent-encoded twice";
        if (*c == '\\' || g_ascii_iscntrl(*c))
            return "holds a backslash or a control character";
        if (*c == '/' && is_dot_segment(c + 1))
            return "holds a \".\" or \"..\" segment";
    }
    return NULL;
}

bool request_path_check(const char *path, GError **error)
{
    g_autofree char *decoded = url_decode(path, strlen(path), error);
    if (!decoded)
        return false;
    const char *fault = find_fault(decoded);
    return !fault || fail(error, BERTH_ERROR_INVALID, "the path %s", fault);
}

/* Takes one character. An escaped slash that does not count as a slash gives a value that no byte has. */
static int take(const char **text, bool slashes_decode)
{
    const char *at = *text;
    if (!is_escape(at))
        return *at ? (uint8_t) * (*text)++ : 0;
    *text += 3;
    int c = g_ascii_xdigit_value(at[1]) * 16 + g_ascii_xdigit_value(at[2]);
    return c == '/' && !slashes_decode ? 256 : c;
}

static bool is_within(const char *prefix, const char *path, bool slashes_decode)
{
    while (*prefix && strcmp(prefix, "/") != 0)
        if (take(&prefix, slashes_decode) != take(&path, slashes_decode))
            return false;
    return !*path || take(&path, slashes_decode) == '/';
}

PathMatch request_path_match(const char *prefix, const char *path)
{
    if (!prefix)
        return PATH_WITHIN;
    bool raw = is_within(prefix, path, false), decoded = is_within(prefix, path, true);
    return raw != decoded ? PATH_UNCLEAR : raw ? PATH_WITHIN : PATH_OUTSIDE;
}

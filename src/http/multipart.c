#include "http/multipart.h"

#include <string.h>

#define BUFFER_BYTES (64 * 1024UL)
#define BOUNDARY_MAX_BYTES 200

struct Multipart {
    ByteSource body;
    char *delimiter; /* a line break, two hyphens and the boundary */
    char *name, *filename;
    size_t skipped_bytes;
    size_t start, end;
    char buffer[BUFFER_BYTES];
};

/* Steps over a value, and returns it. Browsers escape nothing with a backslash, so one is taken as an escape
 * only before a quote or another. They write a quote and line breaks as a URL would. */
static char *take_value(const char **at)
{
    if (**at != '"') {
        size_t size = strcspn(*at, "; \t");
        *at += size;
        return g_strndup(*at - size, size);
    }
    GString *value = g_string_new(NULL);
    for ((*at)++; **at && **at != '"'; (*at)++) {
        if (**at == '\\' && ((*at)[1] == '\\' || (*at)[1] == '"'))
            (*at)++;
        g_string_append_c(value, **at);
    }
    g_string_replace(value, "%22", "\"", 0);
    g_string_replace(value, "%0A", "\n", 0);
    g_string_replace(value, "%0D", "\r", 0);
    return g_string_free(value, FALSE);
}

/* From `type; name=value; name="value"`. NULL if it is absent. */
static char *find_parameter(const char *header, const char *wanted)
{
    for (const char *at = strchr(header, ';'); at; at = strchr(at, ';')) {
        at += 1 + strspn(at + 1, " \t");
        size_t size = strcspn(at, "=;");
        if (at[size] != '=')
            continue;
        bool is_wanted = size == strlen(wanted) && g_ascii_strncasecmp(at, wanted, size) == 0;
        at += size + 1;
        g_autofree char *value = take_value(&at);
        if (is_wanted)
            return g_steal_pointer(&value);
    }
    return NULL;
}

Multipart *multipart_new(const char *content_type, ByteSource body, GError **error)
{
    g_autofree char *boundary = find_parameter(content_type, "boundary");
    if (!boundary || !*boundary || strlen(boundary) > BOUNDARY_MAX_BYTES)
        return fail_null(error, BERTH_ERROR_INVALID, "a multipart Content-Type needs a boundary");
    Multipart *multipart = g_new0(Multipart, 1);
    multipart->body = body;
    multipart->delimiter = g_strconcat("\r\n--", boundary, NULL);
    /* So that the first delimiter looks like the others. */
    multipart->end = g_strlcpy(multipart->buffer, "\r\n", BUFFER_BYTES);
    return multipart;
}

void multipart_free(Multipart *multipart)
{
    g_free(multipart->delimiter);
    g_free(multipart->name);
    g_free(multipart->filename);
    g_free(multipart);
}

static bool read_more(Multipart *multipart, const Ctx *ctx, GError **error)
{
    multipart->end -= multipart->start;
    memmove(multipart->buffer, multipart->buffer + multipart->start, multipart->end);
    multipart->start = 0;
    ssize_t got = multipart->body.read(multipart->body.data, ctx, multipart->buffer + multipart->end,
                                       BUFFER_BYTES - multipart->end, error);
    multipart->end += (size_t)MAX(got, 0);
    return got > 0 ||
           (got == 0 && fail(error, BERTH_ERROR_INVALID, "the multipart body ends before its last boundary"));
}

/* How many bytes at `start` are sure to be contents; 0 at a delimiter; or -1. */
static ssize_t find_contents(Multipart *multipart, const Ctx *ctx, GError **error)
{
    size_t delimiter_size = strlen(multipart->delimiter);
    for (;;) {
        const char *held = multipart->buffer + multipart->start;
        size_t size = multipart->end - multipart->start;
        const char *found = memmem(held, size, multipart->delimiter, delimiter_size);
        if (found || size >= delimiter_size)
            return found ? found - held : (ssize_t)(size - delimiter_size + 1);
        if (!read_more(multipart, ctx, error))
            return -1;
    }
}

static ssize_t read_contents(void *data, const Ctx *ctx, void *buffer, size_t capacity, GError **error)
{
    Multipart *multipart = data;
    ssize_t size = find_contents(multipart, ctx, error);
    if (size <= 0)
        return size;
    size = MIN(size, (ssize_t)capacity);
    memcpy(buffer, multipart->buffer + multipart->start, (size_t)size);
    multipart->start += (size_t)size;
    return size;
}

static bool count_skipped(Multipart *multipart, size_t size, GError **error)
{
    multipart->skipped_bytes += size;
    return multipart->skipped_bytes <= MULTIPART_SKIPPED_MAX_BYTES ||
           fail(error, BERTH_ERROR_TOO_LARGE, "the multipart body has over %lu bytes that are not files",
                MULTIPART_SKIPPED_MAX_BYTES);
}

static bool pass_delimiter(Multipart *multipart, const Ctx *ctx, GError **error)
{
    ssize_t size;
    while ((size = find_contents(multipart, ctx, error)) > 0) {
        multipart->start += (size_t)size;
        if (!count_skipped(multipart, (size_t)size, error))
            return false;
    }
    if (size == 0)
        multipart->start += strlen(multipart->delimiter);
    return size == 0;
}

static bool parse_head(Multipart *multipart, const char *text, size_t size, GError **error)
{
    static const char wanted[] = "Content-Disposition:";
    g_autofree char *head = g_strndup(text, size);
    g_auto(GStrv) lines = g_strsplit(head, "\r\n", -1);
    for (char **line = lines; *line && strlen(head) == size; line++) {
        if (g_ascii_strncasecmp(*line, wanted, strlen(wanted)) != 0)
            continue;
        multipart->name = find_parameter(*line, "name");
        multipart->filename = find_parameter(*line, "filename");
        break;
    }
    return multipart->name ||
           fail(error, BERTH_ERROR_INVALID, "a part has no Content-Disposition with a name");
}

/* Leaves no name if that was the last delimiter. */
static bool read_head(Multipart *multipart, const Ctx *ctx, GError **error)
{
    do {
        const char *held = multipart->buffer + multipart->start;
        size_t size = MIN(multipart->end - multipart->start, MULTIPART_HEAD_MAX_BYTES);
        if (size >= 2 && memcmp(held, "--", 2) == 0)
            return true;
        const char *blank = memmem(held, size, "\r\n\r\n", 4);
        if (blank) {
            multipart->start += (size_t)(blank + 4 - held);
            return parse_head(multipart, held, (size_t)(blank - held), error);
        }
        if (size == MULTIPART_HEAD_MAX_BYTES)
            return fail(error, BERTH_ERROR_TOO_LARGE, "a part's headers are over %lu bytes",
                        MULTIPART_HEAD_MAX_BYTES);
    } while (read_more(multipart, ctx, error));
    return false;
}

bool multipart_next(Multipart *multipart, const Ctx *ctx, Part *part, GError **error)
{
    g_clear_pointer(&multipart->name, g_free);
    g_clear_pointer(&multipart->filename, g_free);
    if (!pass_delimiter(multipart, ctx, error) || !read_head(multipart, ctx, error))
        return false;
    *part = (Part){ multipart->name, multipart->filename, { read_contents, multipart } };
    return true;
}

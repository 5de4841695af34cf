#include "gateway/byte_range.h"

#include "gateway/scrubber.h"

#include <inttypes.h>
#include <string.h>

#define MARGIN_BYTES ((int64_t)SCRUB_HELD_MAX_BYTES)
#define DIGITS_MAX 18

static bool take_text(const char **at, const char *text)
{
    bool found = g_ascii_strncasecmp(*at, text, strlen(text)) == 0;
    *at += found ? strlen(text) : 0;
    return found;
}

static bool take_number(const char **at, int64_t *number)
{
    size_t digits = strspn(*at, G_CSET_DIGITS);
    if (digits == 0 || digits > DIGITS_MAX)
        return false;
    *number = g_ascii_strtoll(*at, NULL, 10);
    *at += digits;
    return true;
}

bool byte_range_parse(const char *text, ByteRange *range)
{
    *range = (ByteRange){ .last = INT64_MAX };
    if (!take_text(&text, "bytes="))
        return false;
    range->is_suffix = !take_number(&text, &range->first);
    if (!take_text(&text, "-"))
        return false;
    bool has_last = take_number(&text, &range->last);
    return !*text && (range->is_suffix ? has_last : range->first <= range->last);
}

char *byte_range_widen(const ByteRange *range)
{
    if (range->is_suffix)
        return g_strdup_printf("bytes=-%" PRId64, range->last + MARGIN_BYTES);
    int64_t first = MAX(range->first - MARGIN_BYTES, 0);
    return range->last == INT64_MAX
               ? g_strdup_printf("bytes=%" PRId64 "-", first)
               : g_strdup_printf("bytes=%" PRId64 "-%" PRId64, first, range->last + MARGIN_BYTES);
}

bool byte_range_cut(const ByteRange *range, const char *content_range, RangeCut *cut, GError **error)
{
    const char *at = content_range;
    int64_t start, end, total;
    if (!at || !take_text(&at, "bytes ") || !take_number(&at, &start) || !take_text(&at, "-") ||
        !take_number(&at, &end) || !take_text(&at, "/") || !take_number(&at, &total) || *at || start > end ||
        end >= total)
        return fail(error, BERTH_ERROR_PROTOCOL,
                    "the server's Content-Range is not one range of a known size");

    int64_t first = range->is_suffix ? MAX(total - range->last, 0) : range->first;
    int64_t last = range->is_suffix ? total - 1 : MIN(range->last, total - 1);
    if (first > last) {
        g_snprintf(cut->content_range, sizeof cut->content_range, "bytes */%" PRId64, total);
        return true;
    }
    /* A server may send less than it was asked for, and then so does the gateway. */
    if (end < total - 1)
        last = MIN(last, end - MARGIN_BYTES);
    if (start > MAX(first - MARGIN_BYTES, 0) || first > last)
        return fail(error, BERTH_ERROR_PROTOCOL, "the server sent another range than it was asked for");
    cut->skip = first - start;
    cut->size = last - first + 1;
    g_snprintf(cut->content_range, sizeof cut->content_range, "bytes %" PRId64 "-%" PRId64 "/%" PRId64, first,
               last, total);
    return true;
}

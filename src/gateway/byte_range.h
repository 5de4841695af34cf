/* A Range on a host whose responses are scrubbed. A guest could read an echoed secret in slices too short to
 * be recognised, so the origin is asked for a margin on both sides, which is scrubbed and then cut off. */
#pragma once

#include "base/error.h"

#include <stdint.h>

typedef struct {
    int64_t first, last; /* `last` is INT64_MAX for all the rest */
    bool is_suffix;      /* then it is the final `last` bytes */
} ByteRange;

/* Only one range of bytes. False for anything else, which a server is free to ignore. */
bool byte_range_parse(const char *text, ByteRange *range);
/* The Range to send. */
char *byte_range_widen(const ByteRange *range);

/* Starts zeroed. */
typedef struct {
    int64_t skip, size; /* of the body that came; a size of 0 means that the range lies past the end */
    char content_range[80];
} RangeCut;

/* From a 206's Content-Range, which may be NULL. Fails with PROTOCOL unless it has the margins. */
bool byte_range_cut(const ByteRange *range, const char *content_range, RangeCut *cut, GError **error);

/* What a chunk refers to, for those who walk all that a root reaches. */
#pragma once

#include "store/reader.h"

#define LINK_TO_PAGES (-1)
#define LINK_TO_MANIFEST (-2)

/* A guest can fill its pages with the very bytes of a record, and both are then one chunk. So having met a
 * chunk as pages is no reason to pass over it as a record. */
typedef struct {
    Key chunk;
    int level; /* in a tree, or one of the two above */
} Link;

/* Reads a record, and gives an array of the Links in it. */
GArray *link_follow(Reader *reader, const Ctx *ctx, const Link *link, GError **error);

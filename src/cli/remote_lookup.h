/* Listing a server's sandboxes or snapshots, and finding one by what a user typed. */
#pragma once

#include "cli/remote.h"

typedef struct {
    const char *noun, *plural;
    const char *id_prefix;
    const char *name_key; /* the member that holds the user's own word for one */
    const char *lister;   /* the command that lists them */
} LookupKind;

/* The items of all the pages of a list. `target` may have a query. */
json_t *lookup_list(Remote *remote, const Ctx *ctx, const char *target, GError **error);

/* The items that have this name. */
json_t *lookup_named(const LookupKind *kind, const json_t *items, const char *name);
/* The id of the item that has this name, or else an id that starts so. Fails with NOT_FOUND, or with CONFLICT
 * and the matches. */
char *lookup_one(const LookupKind *kind, const json_t *items, const char *reference, GError **error);

/* The usual spelling of a whole id; NULL if the text is none. */
char *lookup_whole_id(const char *prefix, const char *text);
/* A member of the server's answer. It goes into paths and onto the terminal, so it must be what it claims. */
char *lookup_take_id(const json_t *object, const char *key, const char *prefix, GError **error);

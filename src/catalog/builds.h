/* The builds table. A build that has ended never changes. */
#pragma once

#include "catalog/templates.h"

typedef enum {
    BUILD_WAITING, /* for its recipe, or for its turn */
    BUILD_BUILDING,
    BUILD_READY,
    BUILD_FAILED,
    BUILD_CANCELLED,
} BuildState;

/* Ends with NULL. */
extern const char *const build_state_names[];

typedef struct {
    Uuid id, org, template;
    char *template_name;
    BuildState state;
    Resources resources; /* until it is ready, 0 where the caller named none */
    char *digest;        /* these two once it is ready */
    GBytes *root;
    GBytes *sealed_failure; /* NULL unless it failed, and if its server died */
    int64_t created_us, ended_us;
} BuildRow;

void build_row_free(BuildRow *row);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(BuildRow, build_row_free)

bool build_row_insert(Txn *txn, const BuildRow *row, const char *node, GError **error);
/* `sealed_log` may be NULL. Fails with NOT_FOUND if its template has been deleted. */
bool build_row_update(Txn *txn, const BuildRow *row, GBytes *sealed_log, GError **error);
/* These two fail with NOT_FOUND. */
BuildRow *build_row_get(Txn *txn, const Uuid *org, const Uuid *id, GError **error);
BuildRow *build_row_with_digest(Txn *txn, const Uuid *template, const char *digest, GError **error);
/* Empty if it has none. */
GBytes *build_row_sealed_log(Txn *txn, const Uuid *org, const Uuid *id, GError **error);
/* Newest first: an array of BuildRow that frees its elements. `after` may be NULL. */
GPtrArray *build_rows_list(Txn *txn, const Uuid *template, const ListPosition *after, size_t limit,
                           GError **error);

/* Of those that have ended and have no tag, deletes all but the `keep` latest that are ready, and as many
 * others. */
bool build_rows_prune(Txn *txn, const Uuid *template, size_t keep, GError **error);
/* Fails those that this node left unfinished, and drops their holds. */
bool build_rows_abandon(Txn *txn, const char *node, GError **error);

/* A hold keeps a root from the collector while a build works with it. Fails with NOT_FOUND if the build has
 * been deleted. */
bool build_hold_add(Txn *txn, const BuildRow *build, GBytes *root, GError **error);
bool build_holds_drop(Txn *txn, const Uuid *build, GError **error);

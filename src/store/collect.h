/* Garbage collection and verification. Both run beside live work. */
#pragma once

#include "store/store.h"

/* A manifest that a row of the catalog refers to. */
typedef struct {
    Key key;
    char *name; /* for messages: "snapshot snap_..." */
    /* Its organization's key is not to be had, so `key` is zero and what it reaches is unknown. That may be
     * any chunk of its own organization or of the system's, so none of those is collected. */
    bool locked;
    Uuid org;
} StoreRoot;

/* Gives every root, as one transaction saw them, in an array of StoreRoot that clears its elements.
 *
 * This is what makes collection safe: a row may be given a root only by a writer's commit, or by a
 * transaction that sees that root in another row. */
typedef GArray *StoreRootsFunc(void *data, const Ctx *ctx, GError **error);

typedef struct {
    uint64_t chunks_removed, packs_removed;
    uint64_t packs_rewritten; /* which count as removed too */
    uint64_t freed_bytes, stored_bytes;
} CollectReport;

/* Forgets the chunks that no root reaches, and deletes the packs that are left empty or were never recorded.
 * A pack is rewritten without its dead chunks once they are a quarter of it, or have been dead for
 * `linger_ms`; small packs are merged. If a root cannot be walked, nothing is forgotten and the error names
 * it. A kill at any point loses nothing.
 *
 * Fails with CONFLICT while another runs, and with NO_SPACE if there is no room to rewrite a pack even after
 * the empty ones have gone. `report` then says what was done, but for `stored_bytes`. */
bool store_collect(Store *store, const Ctx *ctx, StoreRootsFunc *roots, void *data, int64_t linger_ms,
                   CollectReport *report, GError **error);

#define CHECK_PROBLEMS_MAX 1000

typedef struct {
    uint64_t roots, chunks, packs, bytes;
    uint64_t locked_roots; /* which were not checked, and do not count as roots */
    uint64_t problem_count;
    GPtrArray *problems; /* the first few: a line for each bad chunk or pack and each root that needs it */
} CheckReport;

void check_report_clear(CheckReport *report);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CheckReport, check_report_clear)

/* Reads and authenticates every chunk that a root reaches. Damage is reported, and is not a failure. */
bool store_check(Store *store, const Ctx *ctx, StoreRootsFunc *roots, void *data, CheckReport *report,
                 GError **error);

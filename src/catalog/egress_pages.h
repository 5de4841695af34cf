/* The egress_pages table: each sandbox's log of decisions, a sealed run of entries to a row. The rows outlive
 * their sandbox. */
#pragma once

#include "catalog/catalog.h"

typedef struct {
    Uuid org, sandbox;
    int64_t first, count; /* a sandbox's entries are numbered from 1 */
    /* The gateway that made them, and the least and the greatest of its own numbers for them. */
    Uuid machine;
    int64_t low_number, high_number;
    GBytes *sealed;
} EgressPageRow;

void egress_page_row_free(EgressPageRow *row);

/* Inserts it, or replaces the one with the same `first`. */
bool egress_page_row_put(Txn *txn, const EgressPageRow *row, GError **error);
/* These two give an array of EgressPageRow, oldest first, that frees its elements. The first has those with
 * entries beyond `after`. The second has the sandbox's last, and each of this machine's that spans one of the
 * `numbers`, a GArray of int64_t in rising order. */
GPtrArray *egress_page_rows_after(Txn *txn, const Uuid *org, const Uuid *sandbox, int64_t after, size_t limit,
                                  GError **error);
GPtrArray *egress_page_rows_to_amend(Txn *txn, const Uuid *sandbox, const Uuid *machine,
                                     const GArray *numbers, GError **error);
/* Deletes the sandbox's pages whose entries are all at or before `entry`. */
bool egress_page_rows_trim(Txn *txn, const Uuid *sandbox, int64_t entry, GError **error);
/* For when the sandbox is deleted: starts the time that the next call goes by. */
bool egress_page_rows_orphan(Txn *txn, const Uuid *sandbox, GError **error);
bool egress_page_rows_expire(Txn *txn, int64_t orphaned_before_us, GError **error);

/* The logs of an organization's sandboxes that were deleted at this time or before. */
typedef struct {
    Uuid org;
    int64_t orphaned_us;
} EgressExcess;

/* What must go for the logs of each organization's deleted sandboxes to fit in `max_bytes`. It reads them
 * all, so it is for a transaction that holds up no writer. The array frees its elements. */
GPtrArray *egress_page_rows_excess(Txn *txn, int64_t max_bytes, GError **error);
bool egress_page_rows_drop(Txn *txn, const EgressExcess *excess, GError **error);

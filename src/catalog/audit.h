/* The audit_entries and audit_heads tables: each organization's log, and where it begins and ends. The rows
 * outlive their organization. */
#pragma once

#include "base/crypto.h"
#include "catalog/catalog.h"

typedef struct {
    Uuid org;
    int64_t seq; /* from 1 */
    int64_t time_us;
    Uuid sandbox, key; /* to filter by; or nil */
    int64_t end_bytes; /* the size of all the log's entries so far, with this one */
    char *record;
    GBytes *sealed; /* or NULL */
    Digest mac;
} AuditRow;

void audit_row_free(AuditRow *row);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(AuditRow, audit_row_free)

typedef struct {
    Uuid org;
    int64_t trimmed_seq, trimmed_bytes; /* of the last entry that was dropped for its age, or for room */
    int64_t last_seq, last_bytes;
    Digest last_hash;
    Digest mac;
} AuditHead;

typedef struct {
    int64_t after, before; /* bounds on `seq` */
    int64_t since_us;
    Uuid sandbox, key; /* nil is any */
    bool newest_first;
    size_t limit;
} AuditFilter;

bool audit_rows_insert(Txn *txn, const GPtrArray *rows, GError **error);
/* An array of AuditRow that frees its elements. */
GPtrArray *audit_rows_list(Txn *txn, const Uuid *org, const AuditFilter *filter, GError **error);
/* 0 if there is none. */
bool audit_rows_last_seq(Txn *txn, const Uuid *org, int64_t *seq, GError **error);
/* Lowers *seq until every entry up to it is no later than `time_us`, or ends within `end_bytes`. */
bool audit_rows_limit_to_due(Txn *txn, const Uuid *org, int64_t time_us, int64_t end_bytes, int64_t *seq,
                             GError **error);
bool audit_rows_delete_through(Txn *txn, const Uuid *org, int64_t seq, GError **error);

/* Fills in the head of `head->org`. Leaves it as it is if there is none. */
bool audit_head_get(Txn *txn, AuditHead *head, GError **error);
bool audit_head_put(Txn *txn, const AuditHead *head, GError **error);
/* Those whose oldest entry is no later than this: an array of AuditHead that frees its elements. */
GPtrArray *audit_heads_due(Txn *txn, int64_t time_us, GError **error);
/* If the log is empty and its organization has been deleted. */
bool audit_head_drop_if_unused(Txn *txn, const Uuid *org, GError **error);

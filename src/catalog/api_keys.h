/* The api_keys table. A key that has been revoked or has expired keeps its row for a time, so that its id
 * still has a name. */
#pragma once

#include "base/crypto.h"
#include "catalog/catalog.h"

#define ID_API_KEY "key_"
#define API_KEY_NAME_MAX_BYTES 64
#define ORG_NAME_MAX_BYTES 63

/* Each may do all that those before it may. */
typedef enum {
    ROLE_NONE, /* no key has it */
    ROLE_READ_ONLY,
    ROLE_MEMBER,
    ROLE_ADMIN,    /* of one organization */
    ROLE_OPERATOR, /* of the installation */
} Role;

/* The names that are stored and shown: "read-only". It ends with NULL. */
extern const char *const role_names[];

/* Free one with g_free(). */
typedef struct {
    Uuid id, org;
    Digest hash; /* the SHA-256 of the key, which is not kept */
    Role role;
    char name[API_KEY_NAME_MAX_BYTES + 1];
    Uuid created_by; /* a key; nil for the server itself */
    int64_t created_us;
    int64_t expires_us, revoked_us; /* 0 is never */

    /* These two are its organization's. They are read with it, since every request needs them. */
    char org_name[ORG_NAME_MAX_BYTES + 1];
    int64_t requests_per_second; /* -1 is no limit */
} ApiKeyRow;

bool api_key_row_insert(Txn *txn, const ApiKeyRow *row, GError **error);
/* These two find one of any organization. */
ApiKeyRow *api_key_row_find(Txn *txn, const Digest *hash, GError **error);
ApiKeyRow *api_key_row_get(Txn *txn, const Uuid *id, GError **error);
bool api_key_row_revoke(Txn *txn, const Uuid *id, int64_t now_us, GError **error);
/* Newest first, in an array that frees its elements. */
GPtrArray *api_key_rows_list(Txn *txn, const Uuid *org, const ListPosition *after, size_t limit,
                             GError **error);

/* Of those that are neither revoked nor expired. */
bool api_key_rows_count_live(Txn *txn, const Uuid *org, int64_t now_us, int64_t *count, GError **error);
/* Of operators' keys that are not revoked and will never expire. */
bool api_key_rows_count_lasting_operators(Txn *txn, int64_t *count, GError **error);
/* Deletes those that are revoked or expired, but for the `kept` that ended last. */
bool api_key_rows_prune(Txn *txn, const Uuid *org, int64_t now_us, int64_t kept, GError **error);

/* The command_sessions table: commands that a client can attach to with a token. */
#pragma once

#include "base/crypto.h"
#include "catalog/catalog.h"

typedef enum {
    SESSION_PENDING,
    SESSION_OPEN,
    SESSION_CLOSED,
    SESSION_FAILED,
} SessionState;

/* The names that are stored and shown: "pending". It ends with NULL. */
extern const char *const session_state_names[];

typedef struct {
    Uuid id, org, sandbox;
    Uuid api_key; /* that obtained the token */
    Digest token_hash;
    SessionState state;
    GBytes *sealed_spec; /* NULL once it is known how the start went */
    int64_t created_us, updated_us, expires_us;
} SessionRow;

void session_row_free(SessionRow *row);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SessionRow, session_row_free)

/* Fails with NOT_FOUND if its sandbox has gone. */
bool session_row_insert(Txn *txn, const SessionRow *row, GError **error);
/* Writes the state, the spec, and the last two times. A missing row is no error. */
bool session_row_update(Txn *txn, const SessionRow *row, GError **error);
/* Of any organization: the token decides who may have it. */
SessionRow *session_row_get(Txn *txn, const Uuid *id, GError **error);

bool session_rows_count(Txn *txn, const Uuid *sandbox, int64_t *count, GError **error);
/* The sandbox's open sessions whose process was known to have started before this time, as an array of
 * SessionRow that frees its elements. */
GPtrArray *session_rows_started(Txn *txn, const Uuid *sandbox, int64_t before_us, GError **error);
/* Deletes the sandbox's oldest session that has ended or expired, and says how many that was: 0 or 1, or -1
 * on failure. */
int64_t session_rows_evict(Txn *txn, const Uuid *sandbox, int64_t now_us, GError **error);
/* Deletes up to `limit` that expired before this time, and says how many; -1 on failure. */
int64_t session_rows_expire(Txn *txn, int64_t before_us, size_t limit, GError **error);

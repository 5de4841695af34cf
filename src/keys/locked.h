/* Room for keys in memory that is never swapped out, dumped, or given to a child. Safe from any thread. */
#pragma once

#include "base/crypto.h"

/* Zeroed. Fails with PRECONDITION at the limit on locked memory. */
Key *locked_key_new(GError **error);
/* Wipes it. */
void locked_key_free(Key *key);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Key, locked_key_free)

/* The user's contexts: the servers that `berth login` has given a name and a key. They are in one file, for
 * the owner alone. */
#pragma once

#include "base/cleanup.h"
#include "base/error.h"

#define CONTEXT_VARIABLE "BERTH_CONTEXT"
/* Stands for the server of this host's data directory, and is not stored. */
#define CONTEXT_LOCAL "local"

typedef struct {
    json_t *contexts; /* by name, {"url", "token", "organization", "role"} */
    char *current;    /* or CONTEXT_LOCAL */
    int lock_fd;
} Keychain;

/* With no file it is empty. One that is opened `to_change` holds off other changes until it is freed. */
Keychain *keychain_open(bool to_change, GError **error);
bool keychain_save(const Keychain *keychain, GError **error);
void keychain_free(Keychain *keychain);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Keychain, keychain_free)

void keychain_set_current(Keychain *keychain, const char *name);
/* Borrowed. Fails with NOT_FOUND. */
json_t *keychain_find(const Keychain *keychain, const char *name, GError **error);

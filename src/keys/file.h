/* Key files. Each line is a key, as 64 hex digits. The first wraps, and any of them unwraps. */
#pragma once

#include "keys/provider.h"

#define KEY_FILE_KEYS_MAX 1000

/* Puts a new key first. Makes the file, with mode 0600, if it is missing and `may_create` is set. */
bool key_file_add(const char *path, bool may_create, GError **error);
/* Fails with NOT_FOUND, or with CORRUPT if it does not hold keys. */
bool key_file_check(const char *path, GError **error);
